use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// A named opt-in that weakens a wall. A result lists the ones that took effect.
///
/// Tiers with a private `/tmp`, `/dev/shm`, `/proc` and ptys keep them private, whatever is opted in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Danger(Cow<'static, str>);

impl Danger {
    /// For a root caller: the code keeps host uid 0, though without capabilities.
    pub const HOST_ROOT: Danger = Danger(Cow::Borrowed("host-root"));
    /// At the process tier: the code reads and writes the host's `/tmp`.
    pub const HOST_TMP: Danger = Danger(Cow::Borrowed("host-tmp"));
    /// At the process tier: the code reads and writes the host's `/dev/shm`.
    pub const HOST_SHM: Danger = Danger(Cow::Borrowed("host-shm"));
    /// At the process tier: the code reads the host's `/proc`, with every command line in it.
    pub const HOST_PROC: Danger = Danger(Cow::Borrowed("host-proc"));
    /// At the process tier: the code opens ptys, the user's own terminals included.
    pub const HOST_PTYS: Danger = Danger(Cow::Borrowed("host-ptys"));
    /// At the process tier: the code uses the host's whole IP network, loopback included.
    pub const HOST_NETWORK: Danger = Danger(Cow::Borrowed("host-network"));

    pub(crate) const KNOWN: [Danger; 6] = [
        Danger::HOST_ROOT,
        Danger::HOST_TMP,
        Danger::HOST_SHM,
        Danger::HOST_PROC,
        Danger::HOST_PTYS,
        Danger::HOST_NETWORK,
    ];

    /// The name that flags and JSON use.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Danger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromStr for Danger {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let known = Danger::KNOWN.into_iter().find(|d| d.0.eq_ignore_ascii_case(name.trim()));
        known.ok_or_else(|| {
            let names = Danger::KNOWN.map(|danger| danger.0).join(", ");
            Error::invalid(format!("unknown danger {name:?}: use one of {names}"))
        })
    }
}
