use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// A language's compiler or interpreter, with its package manager. See [`Spec::toolchain`](crate::Spec::toolchain).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Toolchain {
    /// cargo and rustc, also under rustup.
    Rust,
    /// node and npm, also under nvm.
    Node,
    /// Python, also under pyenv or uv.
    Python,
    /// Go.
    Go,
    /// The JDK, with Maven and Gradle if the caller has them.
    Java,
}

impl Toolchain {
    pub(crate) const KNOWN: [Toolchain; 5] =
        [Toolchain::Rust, Toolchain::Node, Toolchain::Python, Toolchain::Go, Toolchain::Java];
}

impl fmt::Display for Toolchain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Toolchain::Rust => "rust",
            Toolchain::Node => "node",
            Toolchain::Python => "python",
            Toolchain::Go => "go",
            Toolchain::Java => "java",
        })
    }
}

impl FromStr for Toolchain {
    type Err = Error;

    fn from_str(name: &str) -> Result<Toolchain> {
        let found = Toolchain::KNOWN
            .into_iter()
            .find(|known| known.to_string().eq_ignore_ascii_case(name.trim()));
        found.ok_or_else(|| {
            Error::invalid(format!(
                "unknown toolchain {name:?}: use rust, node, python, go or java"
            ))
        })
    }
}
