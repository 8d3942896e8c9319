//! A backend with no wall at all, which says that it has one. It only ever runs the probe.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::Mutex;

use plimsoll::backend::{Admitted, Exit, Instance, Process, async_trait};
use plimsoll::{Boundary, Command, Entry, Output, Result, Sandbox, Termination, Tier};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::broken::claim;

pub(crate) struct Unwalled(pub(crate) Tier);

pub(crate) struct Folder(TempDir, Boundary);

/// A command that has already run to its end, whatever its limits.
struct Finished(Mutex<Option<Output>>, i32);

#[async_trait]
impl Sandbox for Unwalled {
    fn name(&self) -> &str {
        "unwalled"
    }

    fn tier(&self) -> Tier {
        self.0
    }

    async fn declare(&self) -> Result<Boundary> {
        Ok(claim(self.0))
    }

    async fn open(&self, _: Admitted) -> Result<Box<dyn Instance>> {
        Ok(Box::new(Folder::new(claim(self.0))))
    }
}

impl Folder {
    pub(crate) fn new(boundary: Boundary) -> Folder {
        Folder(tempfile::tempdir().unwrap(), boundary)
    }

    pub(crate) fn install(&self, name: &Path, program: &[u8]) {
        let path = self.0.path().join(name);
        if !path.exists() {
            std::fs::write(&path, program).unwrap();
            std::fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
        }
    }
}

#[async_trait]
impl Instance for Folder {
    fn boundary(&self) -> &Boundary {
        &self.1
    }

    async fn spawn(&self, command: &Command) -> Result<Box<dyn Process>> {
        // A template's Python would start it.
        let mut words = command.get_argv().iter().skip_while(|word| *word != "./plimsoll-probe");
        let mut plain = std::process::Command::new(self.0.path().join(words.next().unwrap()));
        plain.args(words).current_dir(self.0.path()).stdin(Stdio::null());
        // Another check's spawn can hold the new file open for a moment.
        let run =
            move || std::iter::repeat_with(|| plain.output()).take(1000).find_map(|ran| ran.ok());
        let ran = tokio::task::spawn_blocking(run).await.unwrap().unwrap();
        Ok(Box::new(Finished(
            Mutex::new(Some(Output::Stdout(ran.stdout))),
            ran.status.code().unwrap(),
        )))
    }

    async fn put(&self, entry: &Entry, content: &mut (dyn AsyncRead + Send + Unpin)) -> Result<()> {
        let mut bytes = Vec::new();
        content.read_to_end(&mut bytes).await.unwrap();
        self.install(entry.path(), &bytes);
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Process for Finished {
    async fn write(&self, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn close_stdin(&self) {}

    async fn read(&self) -> Option<Output> {
        self.0.lock().unwrap().take()
    }

    async fn wait(&self) -> Exit {
        Termination::Exited { code: self.1 }.into()
    }

    fn kill(&self) {}
}
