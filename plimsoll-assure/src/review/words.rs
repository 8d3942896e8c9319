//! Numbers and times, as the page writes them.

use std::time::SystemTime;

use crate::storage;

/// Such as "1 run" and "2 runs".
pub(super) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// To the minute, in UTC.
pub(super) fn minute(time: SystemTime) -> String {
    storage::timestamp(time)[..16].replace('T', " ")
}
