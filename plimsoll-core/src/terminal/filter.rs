use std::fmt::{self, Write};

use vte::{Params, Parser, Perform};

use super::modes::Modes;
use crate::request::TerminalSize;

/// Lets through only what draws on the screen, so that a sandbox's output can go to a real terminal.
///
/// Text, colours, cursor movement, the alternate screen and mouse reports pass. All else is dropped: the
/// clipboard, the window's title and size, links, images, file transfer, clearing the scrollback, and every
/// query but that for the cursor's position, whose answer is only numbers.
///
/// ```
/// # use plimsoll_core::terminal::Filter;
/// let mut filter = Filter::new();
/// assert_eq!(filter.pass(b"\x1b[1mhello\x1b]52;c;eA==\x07"), "\x1b[1mhello");
/// print!("{}", filter.finish());
/// ```
#[derive(Default)]
pub struct Filter {
    parser: Parser,
    allowed: Allowed,
}

/// Writes each allowed sequence anew, so that no terminal can read it otherwise than the parser did.
#[derive(Default)]
struct Allowed {
    text: String,
    modes: Modes,
}

impl Filter {
    /// A filter for one command's output.
    pub fn new() -> Filter {
        Filter::default()
    }

    /// What is safe of the next piece of output. A piece may end within a character or a sequence.
    pub fn pass(&mut self, bytes: &[u8]) -> String {
        // When the parser completes a character from the last piece, it can skip the ones that follow in that call.
        let (end_of_character, rest) =
            bytes.split_at(bytes.iter().take_while(|byte| (0x80..0xc0).contains(*byte)).count());
        self.parser.advance(&mut self.allowed, end_of_character);
        self.parser.advance(&mut self.allowed, rest);
        std::mem::take(&mut self.allowed.text)
    }

    /// What to print last, to undo the modes that the output has left set.
    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.allowed.modes).undo()
    }
}

impl Allowed {
    fn write_csi(&mut self, prefix: &str, params: &[&[u16]], suffix: &str, action: char) {
        self.text += "\x1b[";
        self.text += prefix;
        // An omitted number is read as 0, and means the same.
        if params != [[0]] {
            for (index, param) in params.iter().enumerate() {
                for (part, number) in param.iter().enumerate() {
                    let separator = if part > 0 {
                        ":"
                    } else if index > 0 {
                        ";"
                    } else {
                        ""
                    };
                    write!(self.text, "{separator}{number}").expect("a String takes any text");
                }
            }
        }
        self.text += suffix;
        self.text.push(action);
    }
}

impl Perform for Allowed {
    fn print(&mut self, character: char) {
        if !character.is_control() {
            self.text.push(character);
        }
    }

    fn execute(&mut self, byte: u8) {
        // From the bell to shift-in. ENQ asks for the answerback, and CAN starts a ZMODEM transfer.
        if (0x07..=0x0f).contains(&byte) {
            self.modes.is_drawn_on |= byte == 0x0e;
            self.text.push(byte.into());
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], ignore: bool, action: char) {
        let params: Vec<&[u16]> = params.iter().collect();
        let first = params.first().map_or(0, |param| param[0]);
        match (intermediates, action) {
            _ if ignore => {}
            (b"", 'm') => {
                self.modes.is_drawn_on = true;
                self.write_csi("", &params, "", action);
            }
            (b"", 'H' | 'f' | 'r') => {
                self.modes.has_margins |= action == 'r';
                let numbers: Vec<_> = params.iter().take(2).map(|param| &param[..1]).collect();
                self.write_csi("", &numbers, "", action);
            }
            // No count need pass the size of a screen. With further numbers, some of these are other commands.
            (
                b"",
                '@'
                | 'A'..='G'
                | 'I'
                | 'K'..='M'
                | 'P'
                | 'S'
                | 'T'
                | 'X'
                | 'Z'
                | '`'
                | 'a'
                | 'b'
                | 'd'
                | 'e'
                | 'g',
            ) => {
                self.write_csi("", &[&[first.min(TerminalSize::MAX)]], "", action);
            }
            (b"", 'J') if first <= 2 => self.write_csi("", &[&[first]], "", action),
            (b"", 'n') if first == 6 => self.write_csi("", &[&[first]], "", action),
            (b"", 's' | 'u') => self.write_csi("", &[], "", action),
            (b"" | b"?", 'h' | 'l') => {
                let prefix = if intermediates.is_empty() { "" } else { "?" };
                for param in params {
                    if self.modes.set(prefix, param[0], action == 'h') {
                        self.write_csi(prefix, &[&param[..1]], "", action);
                    }
                }
            }
            (b" ", 'q') => {
                self.modes.has_cursor_shape = true;
                self.write_csi("", &[&[first]], " ", action);
            }
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], ignore: bool, byte: u8) {
        match (intermediates, byte) {
            _ if ignore => return,
            (b"", b'7' | b'8' | b'D' | b'E' | b'M') => {}
            (b"", b'=' | b'>') => self.modes.has_keypad = byte == b'=',
            (b"(" | b")", b'0' | b'B') => self.modes.is_drawn_on = true,
            // A full reset would also clear the scrollback, and the user's own modes.
            (b"", b'c') => {
                self.text += &std::mem::take(&mut self.modes).undo();
                return self.text += "\x1b[H\x1b[2J";
            }
            _ => return,
        }
        self.text.push('\x1b');
        self.text.extend(intermediates.iter().chain([&byte]).map(|byte| char::from(*byte)));
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Filter").finish_non_exhaustive()
    }
}
