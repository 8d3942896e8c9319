//! A class drawn as a ship's side: the load line is its floor, and each backend is a painted bar.
//!
//! Its colours are attributes, since WeasyPrint gives SVG no style sheet.

use maud::{Markup, html};
use plimsoll_core::Tier;
use plimsoll_core::internal::clip;

use super::status::{ClassStatus, State};

const KEEL: u32 = 178;

fn level(tier: Tier) -> u32 {
    KEEL - 36 * (tier as u32 + 1)
}

pub(super) fn draw(status: &ClassStatus) -> Markup {
    let floor = status.class.floor().tier();
    let line = level(floor);
    let shown: Vec<_> = status.backends.iter().filter(|b| b.state != State::Unavailable).collect();
    let step = 248 / shown.len().max(3) as u32;
    let verified = status.verified().map_or("none", Tier::as_str);
    html! {
        svg.ship viewBox="0 0 440 222" role="img" font-size="13" text-anchor="middle"
            aria-label={ "Floor: " (floor) ". Weakest verified wall: " (verified) "." } {
            path fill="#223447" d="M2 6 H438 C434 80 424 140 408 190 H20 C8 140 3 80 2 6 Z" {}
            @for tier in Tier::ALL {
                line x1="88" x2="412" y1=(level(tier)) y2=(level(tier)) stroke="#5c7186" stroke-dasharray="2 4" {}
                text x="82" y=(level(tier) + 4) fill="#dfe7ee" text-anchor="end" { (tier) }
            }
            @for (index, backend) in (0..).zip(&shown) {
                @let (middle, top) = (160 + step * index + step / 2, level(backend.tier));
                @let (fill, stroke, ink) = match backend.state {
                    State::Verified => ("#4cc38a", "none", "#0b2e1c"),
                    State::Failed => ("none", "#ff8a80", "#ff8a80"),
                    _ => ("none", "#f2c14e", "#f2c14e"),
                };
                rect x=(middle - step * 2 / 5) y=(top) width=(step * 4 / 5) height=(KEEL - top)
                    fill=(fill) stroke=(stroke) stroke-width="2" stroke-dasharray="5 4" {}
                text x=(middle) y=(KEEL - 13) fill=(ink) font-size="11" font-weight="700" { (backend.state.word()) }
            }
            line x1="92" x2="416" y1=(line) y2=(line) stroke="#fff" stroke-width="4" {}
            circle cx="124" cy=(line) r="15" fill="none" stroke="#fff" stroke-width="4" {}
            text x="124" y=(line + 30) fill="#fff" font-size="11" font-weight="700" { "FLOOR" }
            path fill="#bfdff0" d={ "M0 182" @for _ in 0..11 { " q10 -7 20 0 t20 0" } " V222 H0 Z" } {}
            @for (index, backend) in (0..).zip(&shown) {
                text x=(160 + step * index + step / 2) y="206" fill="#17222e" { (clip(&backend.backend, 11)) }
            }
        }
    }
}
