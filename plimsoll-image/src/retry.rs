//! When a request to a registry is made again, and after how long.

use std::io;
use std::time::{Duration, SystemTime};

use ureq::http::HeaderMap;

/// It bounds each attempt at a layer, and no attempt begins once it has passed since the first.
pub(crate) const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_RETRIES: u32 = 5;
const FIRST_DELAY: Duration = Duration::from_millis(500);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(120);

/// Why one attempt failed.
pub(crate) enum Failure {
    /// Another attempt may succeed.
    Transient {
        cause: io::Error,
        retry_after: Option<Duration>,
    },
    Permanent(io::Error),
}

/// Counts the failures in a row.
#[derive(Default)]
pub(crate) struct Backoff {
    retries: u32,
}

impl Failure {
    pub(crate) fn transient(cause: io::Error) -> Failure {
        Failure::Transient { cause, retry_after: None }
    }
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Failure {
        Failure::Permanent(cause)
    }
}

impl Backoff {
    /// Sleeps until the next attempt is due, or returns the error to give up with.
    pub(crate) fn wait(&mut self, failure: Failure) -> io::Result<()> {
        self.next_delay(failure).map(std::thread::sleep)
    }

    fn next_delay(&mut self, failure: Failure) -> io::Result<Duration> {
        let (cause, asked) = match failure {
            Failure::Transient { cause, retry_after } => (cause, retry_after.unwrap_or_default()),
            Failure::Permanent(cause) => return Err(cause),
        };
        if asked > MAX_RETRY_AFTER {
            let seconds = asked.as_secs();
            return Err(io::Error::other(format!("{cause}: try again in {seconds} seconds")));
        }
        if self.retries == MAX_RETRIES {
            let attempts = MAX_RETRIES + 1;
            return Err(io::Error::other(format!(
                "{cause} ({attempts} attempts): try again later"
            )));
        }
        let delay = FIRST_DELAY * 2_u32.pow(self.retries);
        self.retries += 1;
        Ok(delay.max(asked))
    }
}

/// What a response's `Retry-After` asks for, as a number of seconds or as a date.
pub(crate) fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let value = headers.get("Retry-After")?.to_str().ok()?.trim();
    match value.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(now).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn busy(header: &str) -> Failure {
        let now = httpdate::parse_http_date("Sun, 06 Nov 1994 08:49:00 GMT").unwrap();
        let mut headers = HeaderMap::new();
        headers.insert("Retry-After", header.parse().unwrap());
        Failure::Transient {
            cause: io::Error::other("busy"),
            retry_after: retry_after(&headers, now),
        }
    }

    #[test]
    fn the_delay_doubles_and_the_attempts_run_out() {
        let mut backoff = Backoff::default();
        let delays = [(); 5].map(|()| backoff.next_delay(busy("")).unwrap().as_millis());
        assert_eq!(delays, [500, 1000, 2000, 4000, 8000]);
        let error = backoff.next_delay(busy("")).unwrap_err();
        assert_eq!(error.to_string(), "busy (6 attempts): try again later");
    }

    #[test]
    fn retry_after_is_honoured_as_seconds_and_as_a_date() {
        let delay = |header| Backoff::default().next_delay(busy(header));
        assert_eq!(delay("120").unwrap(), Duration::from_secs(120));
        assert_eq!(delay("Sun, 06 Nov 1994 08:49:37 GMT").unwrap(), Duration::from_secs(37));
        assert_eq!(delay("Sun, 06 Nov 1994 08:00:00 GMT").unwrap(), FIRST_DELAY);
        assert_eq!(delay("121").unwrap_err().to_string(), "busy: try again in 121 seconds");
    }
}
