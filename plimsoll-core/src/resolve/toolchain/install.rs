use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// What one toolchain needs. A path that does not exist is passed over.
#[derive(Debug, Default)]
pub(crate) struct Install {
    /// Its main program.
    pub(crate) program: PathBuf,
    /// The folders to put on `PATH`.
    pub(crate) bins: Vec<PathBuf>,
    pub(crate) paths: Vec<PathBuf>,
    pub(crate) caches: Vec<PathBuf>,
    pub(crate) env: Vec<(&'static str, OsString)>,
    /// The further variables for a sandbox with no network.
    pub(crate) offline_env: Vec<(&'static str, OsString)>,
    /// Settings that are not granted.
    pub(crate) withheld: Option<PathBuf>,
}

impl Install {
    pub(super) fn of(program: PathBuf) -> Install {
        Install { program, ..Install::default() }
    }

    /// Adds these parts of the installation that has `program` in its `bin`, and returns that installation's top.
    ///
    /// The top as a whole could be a home folder, or have settings with passwords.
    pub(super) fn add_parts(&mut self, program: &Path, parts: &[&str]) -> Option<PathBuf> {
        let real = program.canonicalize().ok()?;
        let top = real.ancestors().nth(2)?;
        self.bins.extend(program.parent().map(Path::to_owned));
        self.paths.push(program.into());
        if real.parent()?.ends_with("bin") {
            self.paths.extend(parts.iter().map(|part| top.join(part)));
        }
        Some(top.into())
    }
}
