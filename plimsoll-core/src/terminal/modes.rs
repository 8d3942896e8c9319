//! The modes that output may set in a terminal, and how to undo them.

use std::collections::BTreeSet;

/// Each with its prefix: insertion; cursor keys, reverse video, origin, wrapping, blinking and showing the
/// cursor; the alternate screen; mouse and focus reports; bracketed paste and synchronized output.
#[rustfmt::skip]
const ALLOWED: [(&str, u16); 19] = [
    ("", 4),
    ("?", 1), ("?", 5), ("?", 6), ("?", 7), ("?", 12), ("?", 25),
    ("?", 47), ("?", 1047), ("?", 1048), ("?", 1049),
    ("?", 1000), ("?", 1002), ("?", 1003), ("?", 1004), ("?", 1006), ("?", 1007),
    ("?", 2004), ("?", 2026),
];
const USUALLY_ON: [(&str, u16); 2] = [("?", 7), ("?", 25)];

/// What differs from a terminal's usual state.
#[derive(Default)]
pub(super) struct Modes {
    changed: BTreeSet<(&'static str, u16)>,
    /// Whether colours or the character set may have changed.
    pub(super) is_drawn_on: bool,
    pub(super) has_margins: bool,
    pub(super) has_cursor_shape: bool,
    pub(super) has_keypad: bool,
}

impl Modes {
    /// Returns whether output may set this mode.
    pub(super) fn set(&mut self, prefix: &'static str, number: u16, is_on: bool) -> bool {
        let mode = (prefix, number);
        if !ALLOWED.contains(&mode) {
            return false;
        }
        if is_on == USUALLY_ON.contains(&mode) {
            self.changed.remove(&mode);
        } else {
            self.changed.insert(mode);
        }
        true
    }

    pub(super) fn undo(self) -> String {
        let mut text = String::new();
        for mode in self.changed.iter().rev() {
            let action = if USUALLY_ON.contains(mode) { 'h' } else { 'l' };
            text += &format!("\x1b[{}{}{action}", mode.0, mode.1);
        }
        let others = [
            // Setting the margins moves the cursor, so it is saved around that.
            (self.has_margins, "\x1b7\x1b[r\x1b8"),
            (self.has_cursor_shape, "\x1b[ q"),
            (self.has_keypad, "\x1b>"),
            (self.is_drawn_on, "\x1b[m\x1b(B\x0f"),
        ];
        text.extend(others.iter().filter(|(is_set, _)| *is_set).map(|(_, undo)| *undo));
        text
    }
}
