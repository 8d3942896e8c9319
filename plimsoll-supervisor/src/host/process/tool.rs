use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use plimsoll_core::Result;
use plimsoll_core::internal::{PerProcess, lock};

use crate::host::error::unavailable;

/// An outside program, as it is on disk right now. Two are equal only if it has not been touched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tool {
    /// Its real path.
    pub path: PathBuf,
    /// Its device, inode, size and time of last change.
    pub identity: [u64; 5],
}

/// What was learned by running each of the last few tools, such as its version.
#[derive(Debug)]
pub struct ToolCache<T>(PerProcess<Mutex<Answers<T>>>);

type Answers<T> = Vec<(Tool, Arc<T>)>;

impl<T> ToolCache<T> {
    /// A cache with nothing in it.
    pub const fn empty() -> ToolCache<T> {
        ToolCache(PerProcess::new(Mutex::default))
    }

    /// Runs `probe`, unless it has succeeded on that very file before. It blocks.
    pub fn get_or_probe(&self, tool: Tool, probe: fn(Tool) -> Result<T>) -> Result<Arc<T>> {
        // It stays locked, so that launches do not all probe at once.
        let mut known = lock(&self.0);
        if let Some((_, answer)) = known.iter().find(|(asked, _)| *asked == tool) {
            return Ok(answer.clone());
        }
        let answer = Arc::new(probe(tool.clone())?);
        known.truncate(7);
        known.insert(0, (tool, answer.clone()));
        Ok(answer)
    }
}

impl Tool {
    /// Takes the `named` one, or the one in `variable`, or looks for `name` on `PATH`. It blocks.
    pub fn find(name: &str, variable: &str, named: Option<&Path>, fix: &str) -> Result<Tool> {
        let from_variable = std::env::var_os(variable).filter(|value| !value.is_empty());
        let why = match named.map(Path::as_os_str).or(from_variable.as_deref()) {
            Some(path) => match Tool::at(path.as_ref()) {
                Some(tool) => return Ok(tool),
                None => format!("{path:?} is not an executable file: correct {variable}"),
            },
            None => {
                let folders = std::env::var_os("PATH").unwrap_or_default();
                // A relative entry could lead to a folder that earlier code has written to.
                let mut folders =
                    std::env::split_paths(OsStr::new(&folders)).filter(|f| f.is_absolute());
                match folders.find_map(|folder| Tool::at(&folder.join(name))) {
                    Some(tool) => return Ok(tool),
                    None => format!("{name} is not on PATH: {fix}, or name it in {variable}"),
                }
            }
        };
        Err(unavailable(why))
    }

    fn at(path: &Path) -> Option<Tool> {
        let path = path.canonicalize().ok()?;
        let found =
            path.metadata().ok().filter(|found| found.is_file() && found.mode() & 0o111 != 0)?;
        let changed = [found.ctime(), found.ctime_nsec()].map(|part| part as u64);
        Some(Tool {
            path,
            identity: [found.dev(), found.ino(), found.len(), changed[0], changed[1]],
        })
    }
}
