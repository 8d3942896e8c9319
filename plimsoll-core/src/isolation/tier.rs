use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// How strong a wall is. Tiers are ordered, weakest first.
///
/// ```
/// # use plimsoll_core::Tier;
/// assert!(Tier::Process < Tier::Vm);
/// assert_eq!("Kernel".parse::<Tier>()?, Tier::Kernel);
/// assert!("docker".parse::<Tier>().is_err());
/// # Ok::<(), plimsoll_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "String")]
pub enum Tier {
    /// Landlock and seccomp around an ordinary process, on the host's kernel.
    Process,
    /// Namespaces on the host's kernel. The built-in backend adds seccomp and Landlock.
    Container,
    /// A kernel in user space answers the code's system calls.
    Kernel,
    /// A virtual machine with a guest kernel.
    Vm,
}

impl Tier {
    /// Every tier, weakest first.
    pub const ALL: [Tier; 4] = [Tier::Process, Tier::Container, Tier::Kernel, Tier::Vm];

    /// The name that flags and JSON use.
    pub fn as_str(self) -> &'static str {
        match self {
            Tier::Process => "process",
            Tier::Container => "container",
            Tier::Kernel => "kernel",
            Tier::Vm => "vm",
        }
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Tier {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let known = Tier::ALL.into_iter().find(|t| t.as_str().eq_ignore_ascii_case(name.trim()));
        known.ok_or_else(|| {
            Error::invalid(format!("unknown tier {name:?}: use process, container, kernel or vm"))
        })
    }
}

impl TryFrom<String> for Tier {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        name.parse()
    }
}
