use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// Who will read the notes on what the wall denied. See [`Spec::explain`](crate::Spec::explain).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Explain {
    /// The notes use what the host has, so their reader learns whether a path exists there, or a port is open.
    #[serde(rename = "caller")]
    ForCaller,
    /// The host is not looked at. A path that is out of view gets a note whether or not it exists.
    #[serde(rename = "model")]
    ForModel,
}

impl fmt::Display for Explain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Explain::ForCaller { "caller" } else { "model" })
    }
}

impl FromStr for Explain {
    type Err = Error;

    fn from_str(name: &str) -> Result<Explain> {
        let mut all = [Explain::ForCaller, Explain::ForModel].into_iter();
        all.find(|known| known.to_string().eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
            Error::invalid(format!("cannot explain for {name:?}: use caller or model"))
        })
    }
}
