//! One command. Core calls its methods from several tasks at once, and may cancel them.

use std::sync::Arc;

use plimsoll::backend::{Exit, Process, async_trait};
use plimsoll::{Error, ErrorKind, Output, Result, Termination};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdin};
use tokio::sync::{Mutex, Notify, mpsc, watch};
use tokio::task::JoinHandle;

pub(crate) struct Running {
    stdin: Mutex<Option<ChildStdin>>,
    output: Mutex<mpsc::Receiver<Output>>,
    kill: Arc<Notify>,
    ending: Mutex<JoinHandle<Termination>>,
}

impl Running {
    /// The command is killed when its sandbox is closed or dropped.
    pub(crate) fn watch(mut child: Child, mut is_closed: watch::Receiver<bool>) -> Running {
        let ((pass, output), kill) = (mpsc::channel(4), Arc::new(Notify::new()));
        tokio::spawn(pump(child.stdout.take(), Output::Stdout, pass.clone()));
        tokio::spawn(pump(child.stderr.take(), Output::Stderr, pass));
        let (stdin, killed) = (child.stdin.take(), kill.clone());
        let ending = tokio::spawn(async move {
            tokio::select! {
                // bubblewrap gives a signal as the status 128 + N, which a program can also exit with.
                status = child.wait() => return match status.ok().and_then(|status| status.code()) {
                    Some(code) => Termination::Exited { code },
                    None => Termination::SandboxLost,
                },
                () = killed.notified() => {}
                _ = is_closed.changed() => {}
            }
            // Its namespaces end with it, and all that is in them.
            child.kill().await.map_or(Termination::SandboxLost, |()| Termination::Cancelled)
        });
        Running { stdin: stdin.into(), output: output.into(), kill, ending: ending.into() }
    }
}

#[async_trait]
impl Process for Running {
    async fn write(&self, bytes: &[u8]) -> Result<()> {
        let closed = || Error::new(ErrorKind::Closed, "the program's input is closed");
        self.stdin
            .lock()
            .await
            .as_mut()
            .ok_or_else(closed)?
            .write_all(bytes)
            .await
            .map_err(|_| closed())
    }

    fn close_stdin(&self) {
        self.stdin.try_lock().into_iter().for_each(|mut stdin| *stdin = None);
    }

    async fn read(&self) -> Option<Output> {
        self.output.lock().await.recv().await
    }

    async fn wait(&self) -> Exit {
        (&mut *self.ending.lock().await).await.unwrap_or(Termination::SandboxLost).into()
    }

    fn kill(&self) {
        self.kill.notify_one();
    }
}

async fn pump(
    pipe: Option<impl AsyncRead + Unpin>,
    label: fn(Vec<u8>) -> Output,
    pass: mpsc::Sender<Output>,
) -> Option<()> {
    let mut pipe = pipe?;
    loop {
        let mut bytes = Vec::with_capacity(64 << 10);
        pipe.read_buf(&mut bytes).await.ok().filter(|count| *count > 0)?;
        pass.send(label(bytes)).await.ok()?;
    }
}
