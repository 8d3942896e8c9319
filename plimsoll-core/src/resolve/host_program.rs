//! Finds and questions the caller's own programs, and never one that the code could have written.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::request::{Access, Grant, GrantIndex};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

/// The folders on the caller's `PATH` that the code cannot write to.
pub(super) struct HostPrograms(Vec<PathBuf>);

impl HostPrograms {
    /// An activated virtual environment, or `npm run`, puts a folder of the project on `PATH`.
    pub(super) fn outside(grants: &[Grant]) -> HostPrograms {
        let index = GrantIndex::new(grants);
        let is_writable = |folder: &Path| {
            folder.canonicalize().is_ok_and(|real| index.access_at(&real) == Some(Access::Writable))
        };
        let mut folders =
            Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
        folders.retain(|folder| folder.is_absolute() && !folder.ancestors().any(is_writable));
        HostPrograms(folders)
    }

    pub(super) fn find(&self, name: &str) -> Option<PathBuf> {
        self.0.iter().map(|folder| folder.join(name)).find(|path| path.is_file())
    }

    /// It starts in `/`, so that a version manager reads no file of the project's.
    pub(super) fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir("/").env_remove("PWD").env_remove("PYENV_DIR");
        command.env("PATH", std::env::join_paths(&self.0).unwrap_or_default());
        command
    }
}

/// The few lines that `command` prints, unless it cannot be started or takes too long.
pub(super) fn ask(command: &mut Command) -> Option<String> {
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let began = Instant::now();
    while let Ok(None) = child.try_wait() {
        if began.elapsed() > ANSWER_TIMEOUT {
            // It may have ended by now.
            let _ = child.kill().and_then(|()| child.wait());
            return None;
        }
        std::thread::sleep(Duration::from_micros(500));
    }
    let mut answer = Vec::new();
    child.stdout?.read_to_end(&mut answer).ok()?;
    Some(String::from_utf8_lossy(&answer).trim().to_owned())
}
