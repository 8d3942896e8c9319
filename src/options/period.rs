use std::time::SystemTime;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use plimsoll_assure::Review;
use plimsoll_core::internal::{clip, units};
use plimsoll_core::{Error, Result};

/// The period of use that a report counts.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct PeriodOptions {
    /// Count use from this day or time, such as 2026-10-01, or from this long ago, such as 30d. Times are in UTC unless they have an offset
    #[cfg_attr(feature = "clap", arg(long, value_name = "WHEN"))]
    pub since: Option<String>,
    /// Count use up to this time, or to the end of this day
    #[cfg_attr(feature = "clap", arg(long, value_name = "WHEN"))]
    pub until: Option<String>,
}

impl PeriodOptions {
    /// Holds the review to this period.
    pub fn apply(&self, mut review: Review) -> Result<Review> {
        if let Some(text) = &self.since {
            review = review.since(moment(text.trim(), false)?);
        }
        if let Some(text) = &self.until {
            review = review.until(moment(text.trim(), true)?);
        }
        Ok(review)
    }
}

fn moment(text: &str, is_end: bool) -> Result<SystemTime> {
    let in_utc = || {
        let mut time = text.parse::<DateTime>().ok()?;
        if is_end && !text.contains(['T', 't', ' ']) {
            time = time.tomorrow().ok()?;
        }
        TimeZone::UTC.to_timestamp(time).ok()
    };
    // A bare number would be seconds, where a year is surely meant.
    let ago = || {
        let age = units::time(text).ok().filter(|_| {
            text.starts_with(|c: char| c.is_ascii_digit()) && text.parse::<f64>().is_err()
        });
        SystemTime::now().checked_sub(age?)
    };
    text.parse::<Timestamp>().ok().or_else(in_utc).map(SystemTime::from).or_else(ago).ok_or_else(|| {
        Error::invalid(format!(
            "{:?} is no day or time: write it as 2026-10-01, 2026-10-01T09:30+02:00, or 30d for that long ago",
            clip(text, 100)
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_counts_whole_and_an_offset_is_honoured() {
        let hours = |text, is_end| {
            moment(text, is_end)
                .ok()
                .map(|time| time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs() / 3600)
        };
        assert_eq!([hours("1970-01-02", false), hours("1970-01-02", true)], [Some(24), Some(48)]);
        assert_eq!(hours("1970-01-02 00:00", true), Some(24));
        assert_eq!(hours("1970-01-02T09:00+02:00", true), Some(31));
        assert_eq!(moment("2d", false).unwrap().elapsed().unwrap().as_secs() / 3600, 48);
        for bad in ["2026", "", "2026-02-30", "01/10/2026", "none"] {
            assert_eq!(hours(bad, false), None, "{bad}");
        }
    }
}
