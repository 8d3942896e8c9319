use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::admission::Resolved;
use crate::files::{Entry, EntryKind, Name};
use crate::internal::off_executor;
use crate::observer::Observers;
use crate::sandbox::Instance;
use crate::{Boundary, Child, Command, Error, ExecutionResult, Result};

/// One sandbox that runs several commands, in turn or side by side.
///
/// They share its files and its limits. Dropping the session kills all that runs in it.
pub struct Session {
    instance: Arc<dyn Instance>,
    backend: String,
    spec: Resolved,
    observers: Observers,
}

impl Session {
    /// Runs a command to its end. Dropping the future kills the command, not the session.
    pub async fn run(&self, command: Command) -> Result<ExecutionResult> {
        Ok(self.spawn(command).await?.wait().await)
    }

    /// Starts a command, for streaming or to run beside others.
    pub async fn spawn(&self, command: Command) -> Result<Child> {
        match async { self.start(settle(command, &self.observers)?).await }.await {
            Err(error) => {
                let Resolved { floor, class, .. } = &self.spec;
                Err(self.observers.refused(floor, class.as_deref(), error).await)
            }
            started => started,
        }
    }

    /// Writes a file in the working folder, with any missing parent folders.
    pub async fn write_file(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.write(name.as_ref(), bytes.as_ref(), false).await
    }

    /// Like [`write_file`](Session::write_file), for a file that can be executed.
    pub async fn write_program(
        &self,
        name: impl AsRef<Path>,
        bytes: impl AsRef<[u8]>,
    ) -> Result<()> {
        self.write(name.as_ref(), bytes.as_ref(), true).await
    }

    /// Reads a regular file from the working folder. Links are not followed.
    pub async fn read_file(&self, name: impl AsRef<Path>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.instance.get(&Name::of_file(name)?, self.spec.limits.disk(), &mut bytes).await?;
        Ok(bytes)
    }

    /// Lists one folder of the working folder, by name. `"."` is the working folder itself.
    pub async fn list(&self, folder: impl AsRef<Path>) -> Result<Vec<Entry>> {
        let mut entries = self.instance.list(&Name::new(folder)?).await?;
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    /// What was observed of this sandbox at its launch.
    pub fn boundary(&self) -> &Boundary {
        self.instance.boundary()
    }

    /// Kills all that runs, and returns once the sandbox and its files are gone.
    pub async fn close(self) -> Result<()> {
        self.instance.close().await
    }

    pub(crate) fn new(
        instance: Box<dyn Instance>,
        backend: &str,
        spec: Resolved,
        observers: &Observers,
    ) -> Session {
        let instance = observers.case.iter().fold(instance, |instance, case| case.watch(instance));
        let observers = observers.clone();
        Session { instance: instance.into(), backend: backend.into(), spec, observers }
    }

    async fn write(&self, name: &Path, mut bytes: &[u8], executable: bool) -> Result<()> {
        let size = bytes.len() as u64;
        crate::files::check_fits(size, self.spec.limits.disk())?;
        let entry = Entry::new(Name::of_file(name)?, EntryKind::File { size, executable });
        self.instance.put(&entry, &mut bytes).await
    }

    pub(crate) fn instance(&self) -> &dyn Instance {
        &*self.instance
    }

    /// Starts a command that has been settled.
    pub(crate) async fn start(&self, command: Command) -> Result<Child> {
        let result = ExecutionResult::begin(&self.backend, self.boundary(), &self.spec)?;
        let (result, command, tally) = match self.observers.case.clone() {
            None => (result, command, None),
            Some(case) => off_executor(move || {
                let tally = case.start(&result, &command)?;
                Ok((result, command, Some(tally)))
            })
            .await
            .map_err(Error::nothing_ran)?,
        };
        Child::start(&self.instance, command, result, self.observers.clone(), tally).await
    }
}

/// Validates a command, and holds it to its class.
pub(crate) fn settle(command: Command, observers: &Observers) -> Result<Command> {
    command.validate()?;
    match observers.case.as_ref().map(|case| case.bounds()).transpose()?.flatten() {
        Some(bounds) => bounds.confine_command(command),
        None => Ok(command),
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("backend", &self.backend)
            .field("boundary", self.boundary())
            .finish_non_exhaustive()
    }
}
