//! What the filter lets through to a real terminal.
#![cfg(feature = "terminal")]

use plimsoll_core::terminal::Filter;

fn filtered(bytes: &[u8], piece: usize) -> String {
    let mut filter = Filter::new();
    bytes.chunks(piece).map(|piece| filter.pass(piece)).collect()
}

#[test]
fn what_draws_on_the_screen_passes_wherever_it_is_split() {
    let drawing = "é界\r\n\t\x08\x07\x1b[1;38;2;1;2;3m\x1b[4:3m\x1b[m\x1b[2;5H\x1b[2J\x1b[K\x1b[3A\x1b[?1049h\x1b[?25l\
                   \x1b[1;20r\x1bM\x1b(0q\x1b(B\x1b[6n\x1b[5 q";
    for piece in 1..=drawing.len() {
        assert_eq!(filtered(drawing.as_bytes(), piece), drawing);
    }
}

#[test]
fn nothing_is_lost_after_a_character_that_is_split() {
    let text = "é é\néaé\x1b[1mé";
    for at in 0..text.len() {
        let ((first, second), mut filter) = (text.as_bytes().split_at(at), Filter::new());
        assert_eq!(filter.pass(first) + &filter.pass(second), text);
    }
}

#[test]
fn what_acts_outside_the_screen_is_dropped_wherever_it_is_split() {
    let sequences: [&[u8]; 20] = [
        b"\x1b]52;c;eA==\x07",
        b"\x1b]52;c;?\x1b\\",
        b"\x1b]0;title\x07",
        b"\x1b]8;;file:///etc\x1b\\",
        b"\x1b]1337;File=name=eA==:eA==\x07",
        b"\x1b]5113;ac=send\x1b\\",
        b"\x1bP$qm\x1b\\",
        b"\x1bP+q544e\x1b\\",
        b"\x1b_Gf=100,t=f;L2V0Yw==\x1b\\",
        b"\x05",
        b"\x18",
        b"\x1bZ",
        b"\x1b[c",
        b"\x1b[>q",
        b"\x1b[21t",
        b"\x1b[5i",
        b"\x1b[3J",
        b"\x1b[?3h",
        b"\xc2\x9d",
        b"\x9b",
    ];
    for sequence in sequences {
        let bytes = [b"a", sequence, b"b"].concat();
        for piece in 1..=bytes.len() {
            assert_eq!(
                filtered(&bytes, piece).replace('\u{fffd}', ""),
                "ab",
                "{}",
                sequence.escape_ascii()
            );
        }
    }
}

#[test]
fn the_modes_that_are_left_set_are_undone() {
    let mut filter = Filter::new();
    assert_eq!(
        filter.pass(b"\x1b[?1049;3;1000h\x1b[?25l\x1b[?2004h\x1b[?2004l\x1b]0;unended"),
        "\x1b[?1049h\x1b[?1000h\x1b[?25l\x1b[?2004h\x1b[?2004l"
    );
    assert_eq!(filter.finish(), "\x1b[?1049l\x1b[?1000l\x1b[?25h");
    assert_eq!(filter.finish(), "");
}
