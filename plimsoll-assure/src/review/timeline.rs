//! A class's runs and refusals over time. Its colours are attributes, since WeasyPrint gives SVG no style sheet.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use maud::{Markup, html};

use super::words::{count, minute};

const MAX_BARS: u64 = 62;
/// So that a short period does not get a few huge bars.
const MIN_BARS: u64 = 12;
const COLOURS: [&str; 2] = ["#2b6a9b", "#d9822b"];
const LEFT: f64 = 64.0;
const WIDTH: f64 = 730.0;
const BASE: f64 = 112.0;
const HEIGHT: f64 = 84.0;

/// `first` and `last` are hours since 1970, as the keys of `hours` are.
pub(super) fn draw(hours: &BTreeMap<u64, [u64; 2]>, (first, last): (u64, u64)) -> Markup {
    let days = (last / 24 - first / 24 + 1).div_ceil(MAX_BARS);
    let (step, unit, start) = match days {
        _ if last - first < MAX_BARS => (1, "hour".into(), first),
        1 => (24, "day".into(), first / 24 * 24),
        _ => (24 * days, count(days, "day"), first / 24 * 24),
    };
    let start = start.min((last / step * step).saturating_sub((MIN_BARS - 1) * step));
    let mut bars = vec![[0; 2]; ((last - start) / step + 1).max(MIN_BARS) as usize];
    for (hour, [runs, refusals]) in hours {
        let bar = &mut bars[((hour - start) / step) as usize];
        *bar = [bar[0] + runs, bar[1] + refusals];
    }
    let most = bars.iter().map(|[runs, refusals]| runs + refusals).max().unwrap_or(0).max(1);
    let pitch = WIDTH / bars.len() as f64;
    // One refusal among a million runs must still show.
    let height = |number: u64| {
        if number == 0 { 0.0 } else { (HEIGHT * number as f64 / most as f64).max(1.5) }
    };
    let when = |index: usize| {
        let time = minute(UNIX_EPOCH + Duration::from_secs((start + index as u64 * step) * 3600));
        if step == 1 { time } else { time[..10].into() }
    };
    let short = |number: f64| format!("{number:.1}");
    html! {
        svg.timeline viewBox="0 0 800 134" role="img" font-size="13" fill="#55626f"
            aria-label={ "Runs and refusals in each " (unit) ", at most " (most) "." } {
            @for (x, colour, name) in [(LEFT, COLOURS[0], "runs"), (LEFT + 70.0, COLOURS[1], "refusals")] {
                rect x=(x) y="4" width="11" height="11" fill=(colour) {}
                text x=(x + 16.0) y="14" { (name) }
            }
            text x=(LEFT + WIDTH) y="14" text-anchor="end" { "Each bar: " @if step <= 24 { "one " } (unit) }
            @for (y, number) in [(BASE - HEIGHT, most), (BASE, 0)] {
                line x1=(LEFT) x2=(LEFT + WIDTH) y1=(y) y2=(y) stroke="#d5dbe1" {}
                text x=(LEFT - 6.0) y=(y + 4.0) text-anchor="end" { (number) }
            }
            @for (index, [runs, refusals]) in bars.iter().copied().enumerate() {
                @let (x, top) = (LEFT + pitch * (index as f64 + 0.1), BASE - height(runs));
                @for (number, noun, colour, y) in [(runs, "run", COLOURS[0], top), (refusals, "refusal", COLOURS[1], top - height(refusals))] {
                    @if number > 0 {
                        rect x=(short(x)) y=(short(y)) width=(short(pitch * 0.8)) height=(short(height(number))) fill=(colour) {
                            title { (when(index)) ": " (count(number, noun)) }
                        }
                    }
                }
            }
            text x=(LEFT) y="130" { (when(0)) }
            text x=(LEFT + WIDTH) y="130" text-anchor="end" { (when(bars.len() - 1)) }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_bars_widen_with_the_period_and_hold_every_run() {
        for (last, expected) in [
            (1, &["one hour", "1970-01-01 00:00: 2 runs", "1970-01-01 01:00: 1 refusal<"][..]),
            (100, &["one day", "1970-01-01: 2 runs", "1970-01-05: 1 refusal<"]),
            (24 * 365, &["6 days", "1970-01-01: 2 runs", "1970-12-27: 1 refusal<"]),
        ] {
            let drawn = super::draw(&[(0, [2, 0]), (last, [0, 1])].into(), (0, last)).into_string();
            assert!(expected.iter().all(|words| drawn.contains(words)), "{drawn}");
        }
    }
}
