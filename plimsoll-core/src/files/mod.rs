//! Files into and out of a sandbox's working folder.

mod collect;
mod copy;
mod entry;
#[cfg_attr(not(target_os = "linux"), path = "folder_by_path.rs")]
mod folder;
mod pattern;

use std::fmt;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

pub(crate) use collect::Collection;
pub use collect::{CollectedFile, Uncollected};
use copy::Inputs;
pub use entry::{Entry, EntryKind, Name};

use folder::Folder;

use crate::internal::run_blocking;
use crate::{Error, Result};

/// The most names that one request copies in, or looks at to collect.
const MOST_ENTRIES: usize = 200_000;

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

impl Transfers {
    /// Finds every mistake that can be found before a sandbox is opened.
    pub(crate) async fn prepare(self, disk: u64) -> Result<(Inputs, Collection)> {
        let touches_host =
            self.into.is_some() || self.inputs.iter().any(|i| matches!(i, Input::Host { .. }));
        let prepare = move || {
            let inputs = Inputs::gather(self.inputs, &self.excludes, disk)?;
            Ok((
                inputs,
                Collection::new(&self.collects, self.into, self.room.unwrap_or(disk).min(disk))?,
            ))
        };
        let prepared = if touches_host { run_blocking(prepare).await } else { prepare() };
        prepared.map_err(Error::nothing_ran)
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Input::Bytes { name, bytes } => write!(f, "{name:?} ({} bytes)", bytes.len()),
            Input::Host { name, source } => write!(f, "{source:?} as {name:?}"),
        }
    }
}

/// Opens a regular file by its real path, through no link, and without blocking on a FIFO.
pub fn open_regular(real: &Path) -> io::Result<File> {
    Folder::open_real(real.parent().unwrap_or(real), false)?
        .open_file(real.file_name().unwrap_or_default())
}

pub(crate) fn check_fits(size: u64, disk: u64) -> Result<()> {
    if size <= disk {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the files to copy in do not fit in {disk} bytes of scratch space: raise --disk, leave \
         some out with --exclude, or grant them with --ro"
    )))
}
