use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A file that was taken out of the working folder.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CollectedFile {
    /// Its path from the working folder. The code chose it.
    pub name: PathBuf,
    /// Its length in bytes.
    pub size: u64,
    /// Its content, unless it was written to a host folder.
    pub bytes: Option<Vec<u8>>,
}

/// A file or folder that could not be collected.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Uncollected {
    /// Its path from the working folder, as lossy text. The code chose it.
    pub name: String,
    /// Why not.
    pub reason: String,
}

impl fmt::Debug for CollectedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} ({} bytes)", self.name, self.size)
    }
}
