use std::time::Duration;

use super::limits::validate_time;
use crate::error::Result;

/// How long a session may be idle, and how long it may last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Lifetimes {
    pub(crate) idle: Option<Duration>,
    pub(crate) total: Option<Duration>,
}

impl Lifetimes {
    pub(crate) fn idle(self) -> Duration {
        self.idle.unwrap_or(Duration::from_secs(30 * 60))
    }

    pub(crate) fn total(self) -> Duration {
        self.total.unwrap_or(Duration::from_secs(24 * 60 * 60))
    }

    pub(crate) fn validate(self) -> Result<()> {
        validate_time("session's idle timeout", self.idle())?;
        validate_time("session's lifetime", self.total())
    }
}
