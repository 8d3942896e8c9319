//! A class drawn as a ship's side: the load line is its floor, and each backend is a painted bar.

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
        svg.ship viewBox="0 0 440 222" role="img"
            aria-label={ "Floor: " (floor) ". Weakest verified wall: " (verified) "." } {
            path.hull d="M2 6 H438 C434 80 424 140 408 190 H20 C8 140 3 80 2 6 Z" {}
            @for tier in Tier::ALL {
                line.mark x1="88" x2="412" y1=(level(tier)) y2=(level(tier)) {}
                text.tier x="82" y=(level(tier) + 4) { (tier) }
            }
            @for (index, backend) in (0..).zip(&shown) {
                @let (middle, top) = (160 + step * index + step / 2, level(backend.tier));
                rect.bar.(backend.state.word()) x=(middle - step * 2 / 5) y=(top)
                    width=(step * 4 / 5) height=(KEEL - top) {}
                text.state.(backend.state.word()) x=(middle) y=(KEEL - 13) { (backend.state.word()) }
            }
            line.load x1="92" x2="416" y1=(line) y2=(line) {}
            circle.load cx="124" cy=(line) r="15" {}
            text.floor x="124" y=(line + 30) { "FLOOR" }
            path.sea d={ "M0 182" @for _ in 0..11 { " q10 -7 20 0 t20 0" } " V222 H0 Z" } {}
            @for (index, backend) in (0..).zip(&shown) {
                text.backend x=(160 + step * index + step / 2) y="206" { (clip(&backend.backend, 11)) }
            }
        }
    }
}
