//! What a command prints to its terminal, through the filter and onto a screen.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use plimsoll_core::TerminalSize;
use plimsoll_core::terminal::{Filter, Screen};
use regex_lite::Regex;

/// What may follow an escape character. It shares no code with the filter.
static HARMLESS: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"\[[0-9;:]*m",
        r"\[(\d+(;\d+)?)?[Hfr]",
        r"\[\d{0,4}[@A-GIK-MPSTXZ`abdeg]",
        r"\[([12]?J|6n|s|u|\d* q)",
        r"\[(?<mode>4|\?(1|5|6|7|12|25|47|104[789]|100[023467]|2004|2026))(?<action>[hl])",
        r"[78DEM=>]|[()][0B]",
    ];
    Regex::new(&format!("^(?:{})", forms.join("|"))).unwrap()
});

pub(crate) fn feed(bytes: &[u8]) -> bool {
    let passed = filter(bytes, usize::MAX);
    for size in [1, 2, 3, 7] {
        assert_eq!(filter(bytes, size), passed, "in pieces of {size}");
    }
    let is_harmless = |c: char| !c.is_control() || matches!(c, '\x07'..='\x0f' | '\x1b');
    assert!(passed.chars().all(is_harmless), "{passed:?}");
    let mut modes = BTreeMap::new();
    for sequence in passed.split('\x1b').skip(1) {
        let found = HARMLESS.captures(sequence).unwrap_or_else(|| panic!("{sequence:?} passed"));
        if let Some(mode) = found.name("mode") {
            modes.insert(mode.as_str(), &found["action"] == "h");
        }
    }
    for (mode, is_on) in modes {
        assert_eq!(is_on, ["?7", "?25"].contains(&mode), "mode {mode} was not undone");
    }
    draw(bytes);
    passed.contains('\x1b')
}

/// The last four bytes also give the screen's two sizes.
fn draw(bytes: &[u8]) {
    let numbers = bytes.last_chunk().unwrap_or(&[0; 4]).map(|byte| u16::from(byte % 12) + 1);
    let mut screen = Screen::new(TerminalSize::new(numbers[0], numbers[1])).unwrap();
    let (before, after) = bytes.split_at(bytes.len() / 2);
    screen.feed(before);
    screen.resize(TerminalSize::new(numbers[2], numbers[3])).unwrap();
    screen.feed(after);
    let text = screen.text();
    assert!(text.lines().count() <= numbers[3].into(), "{text:?}");
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
}

fn filter(bytes: &[u8], piece_bytes: usize) -> String {
    let mut filter = Filter::new();
    String::from_iter(bytes.chunks(piece_bytes).map(|piece| filter.pass(piece))) + &filter.finish()
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "\x1b[1;38:2::1:2:3mé界🙂e\u{301}\x1b[m\r\n\ta\x08\x07\x05\x18\u{9b}",
        "\x1b[?1049;1000;9h\x1b[?25l\x1b[4h\x1b[2;3r\x1b[9;9Hx\x1b[3b\x1b[2L\x1b[5 q\x1b=\x1b(0\x0eq",
        "\x1b]52;c;eA==\x07\x1b]0;title\x1b\\\x1bP$qm\x1b\\\x1b_Ga=q\x1b\\\x1b[21t\x1b[3J\x1b[c\x1b[6n",
        "\x1b7\x1b[99999S\x1b[1;2;3;4;5T\x1bM\x1b8\x1b[?7l\x1bc",
        "a\x1b[K",
    ];
    seeds.map(Into::into).into()
}
