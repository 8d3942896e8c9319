use std::fmt;
use std::path::PathBuf;

/// The most names that one request copies in, or looks at to collect.
pub(crate) const MAX_ENTRIES: usize = 200_000;

/// The files that a request moves, as the caller gave them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Transfers {
    pub(crate) inputs: Vec<Input>,
    pub(crate) excludes: Vec<String>,
    pub(crate) collects: Vec<String>,
    pub(crate) into: Option<PathBuf>,
    pub(crate) room: Option<u64>,
}

#[derive(Clone)]
pub(crate) enum Input {
    Bytes { name: PathBuf, bytes: Vec<u8> },
    Host { name: Option<PathBuf>, source: PathBuf },
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Input::Bytes { name, bytes } => write!(f, "{name:?} ({} bytes)", bytes.len()),
            Input::Host { name, source } => write!(f, "{source:?} as {name:?}"),
        }
    }
}
