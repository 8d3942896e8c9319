//! Sizes and times, as people type them.

use std::fmt;
use std::time::Duration;

use crate::error::Result;

pub(crate) const MAX_TIME: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// Shows a number of bytes in the largest unit that divides it.
#[derive(Debug)]
pub struct Size(pub u64);

/// Shows a time as [`time`] reads it.
#[derive(Debug)]
pub struct Time(pub Duration);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
        match units.into_iter().find(|(bits, _)| self.0 > 0 && self.0.trailing_zeros() >= *bits) {
            Some((bits, unit)) => write!(f, "{}{unit}", self.0 >> bits),
            None => write!(f, "{}B", self.0),
        }
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The formatter's months are 30.44 days long, which nobody means.
        match (self.0.as_secs() / 86_400, self.0.as_secs() % 86_400) {
            (days @ 1.., 0) => write!(f, "{days}d"),
            _ => humantime::format_duration(self.0).fmt(f),
        }
    }
}

/// `512MiB` and `512M` count in 1024s, `512MB` in 1000s, and a bare number is bytes.
pub fn size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) =
        text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
    let power = |prefix| ["k", "m", "g", "t"].iter().position(|known| *known == prefix);
    let scale = match unit.split_at_checked(1) {
        _ if matches!(unit, "" | "b") => Some(1.0),
        Some((prefix, "" | "i" | "ib")) => power(prefix).map(|n| 1024_f64.powi(n as i32 + 1)),
        Some((prefix, "b")) => power(prefix).map(|n| 1000_f64.powi(n as i32 + 1)),
        _ => None,
    };
    let bytes = scale.and_then(|scale| Some(number.trim().parse::<f64>().ok()? * scale));
    let bytes = bytes.filter(|bytes| (0.0..u64::MAX as f64).contains(bytes));
    bytes.map(|bytes| bytes as u64).ok_or_else(|| "give a size such as 512MiB or 2GiB".to_owned())
}

/// A bare number is seconds, and `none` is the longest time that a limit can be.
pub fn time(text: &str) -> Result<Duration, String> {
    // To the parser, a capital M would be months.
    let text = text.trim().to_ascii_lowercase();
    if text == "none" {
        return Ok(MAX_TIME);
    }
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let parsed = seconds.or_else(|| humantime::parse_duration(&text).ok());
    parsed.ok_or_else(|| "give a time such as 500ms, 30s or 5m, or none".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_in_any_case_and_with_either_kind_of_unit() {
        for text in ["512MiB", "512m", "512 Mi", "0.5GIB", "536870912"] {
            assert_eq!(size(text), Ok(512 << 20), "{text}");
        }
        assert_eq!(size("512MB"), Ok(512_000_000));
        for text in ["", "lots", "-1M", "1e3", "12 parsecs", "99999999999TiB", "1é", "nan"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_read_in_any_case_and_as_bare_seconds() {
        for text in ["90", "90s", "1.5m", "1M 30S", "90000ms"] {
            assert_eq!(time(text), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in ["", "soon", "-3", "inf", "5 fortnights"] {
            assert!(time(text).is_err(), "{text}");
        }
    }
}
