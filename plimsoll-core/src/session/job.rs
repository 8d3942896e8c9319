use std::fmt;
use std::sync::{Arc, Mutex};

use tokio::task::JoinHandle;

use super::capture::Capture;
use super::child::{Child, Killer};
use crate::backend::sandbox::Output;
use crate::error::{Error, ErrorKind, Result};
use crate::os::lock;
use crate::outcome::ExecutionResult;

/// How much of each stream is kept between two looks.
const MAX_UNREAD_BYTES: u64 = 1 << 20;

/// A command in the background of a [`Session`](crate::Session), such as a dev server.
///
/// Nobody needs to read its output. If this is dropped, it runs on until the session ends.
pub struct Job {
    killer: Killer,
    unread: Arc<Mutex<[Capture; 2]>>,
    task: JoinHandle<ExecutionResult>,
}

impl Job {
    /// Whether it has not ended yet.
    pub fn is_running(&self) -> bool {
        !self.task.is_finished()
    }

    /// Its standard output and error since the last call: of each, a head and tail of 1 MiB at most.
    pub fn take_output(&self) -> (Vec<u8>, Vec<u8>) {
        let [mut stdout, mut stderr] = std::mem::replace(&mut *lock(&self.unread), fresh());
        (stdout.take().bytes, stderr.take().bytes)
    }

    /// Kills it, and every process that it started.
    pub fn kill(&self) {
        self.killer.kill();
    }

    /// Waits for its end. The result has its output from the start.
    pub async fn wait(self) -> Result<ExecutionResult> {
        self.task
            .await
            .map_err(|cause| Error::new(ErrorKind::Closed, format!("the job was lost: {cause}")))
    }

    pub(crate) fn new(mut child: Child) -> Job {
        let (killer, unread) = (child.killer(), Arc::new(Mutex::new(fresh())));
        let shared = unread.clone();
        let task = tokio::spawn(async move {
            while let Some(output) = child.read().await {
                match output {
                    Output::Stdout(bytes) => lock(&shared)[0].push(&bytes),
                    Output::Stderr(bytes) => lock(&shared)[1].push(&bytes),
                };
            }
            child.wait().await
        });
        Job { killer, unread, task }
    }
}

fn fresh() -> [Capture; 2] {
    [Capture::new(MAX_UNREAD_BYTES), Capture::new(MAX_UNREAD_BYTES)]
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("is_running", &self.is_running()).finish_non_exhaustive()
    }
}
