//! One cell, made to look like a command, so that it is timed, captured and logged as any other.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, oneshot, watch};

use super::interpreter::{INTERRUPT_TIMEOUT, Interpreter, Purpose};
use super::reply_parser::{Reply, ReplyParser};
use super::shell::{self, IdleOutput};
use crate::backend::Process;
use crate::backend::sandbox::Output;
use crate::error::Result;
use crate::os::lock;
use crate::outcome::{Exit, Termination};
use crate::request::Language;

pub(crate) struct CellExecution {
    output: Mutex<mpsc::Receiver<Output>>,
    exit: Mutex<oneshot::Receiver<Exit>>,
    stop: watch::Sender<bool>,
    /// The host's own findings, which replace the driver's. They come after `exit`.
    reviewed: Mutex<oneshot::Receiver<Exit>>,
}

/// Where a cell leaves its reply, before it ends.
pub(crate) type ReplySlot = Arc<std::sync::Mutex<Reply>>;

impl CellExecution {
    /// A spawned task holds the interpreter's lock until the cell ends, even if the caller drops the future.
    pub(crate) fn begin(
        mut slot: OwnedMutexGuard<Option<Interpreter>>,
        mut interpreter: Interpreter,
        mark: String,
        mut code: Vec<u8>,
        purpose: Purpose,
        reply_slot: ReplySlot,
    ) -> CellExecution {
        let ((pass, output), (tell, exit)) = (mpsc::channel(4), oneshot::channel());
        let (stop, mut stopped) = watch::channel(false);
        let (tell_reviewed, reviewed) = oneshot::channel();
        interpreter.is_used = true;
        tokio::spawn(async move {
            let is_shell = interpreter.language == Language::Shell;
            if let Some(idle_output) = interpreter.idle_output.take() {
                for piece in idle_output.finish().await {
                    // The channel has room for both pieces, and fails only if the caller has left.
                    let _ = pass.try_send(piece);
                }
            }
            let (header, mut parser) =
                (interpreter.frame(&mark, &mut code, purpose), ReplyParser::new(&mark));
            let (is_stopping, mut pass) = (stopped.clone(), Some(pass));
            let run = interpreter.exchange(header, &code, &mut parser, async move |output| {
                // A caller who has stopped a flood reads no more, and the interpreter must still be heard.
                while let Some(open) = &pass {
                    match tokio::time::timeout(INTERRUPT_TIMEOUT / 8, open.reserve()).await {
                        Ok(Ok(room)) => return room.send(output),
                        Err(_) if !*is_stopping.borrow() => continue,
                        _ => {}
                    }
                    pass = None;
                }
            });
            let interrupt_then_kill = async {
                let _ = stopped.changed().await;
                interpreter.stop_cell().await;
                std::future::pending().await
            };
            tokio::select! { () = run => {}, () = interrupt_then_kill => {} }

            let (mut exit, mut reply) = (parser.exit, parser.reply);
            if reply.is_whole {
                if *stopped.borrow() {
                    exit.termination = Termination::Cancelled;
                }
                let _ = tell.send(exit.clone());
                interpreter.process.end_cell(&mut exit).await;
                if is_sandbox_verdict(exit.termination) {
                    interpreter.end().await;
                    reply.is_whole = false;
                } else {
                    interpreter.idle_output =
                        is_shell.then(|| IdleOutput::start(interpreter.process.clone()));
                    *slot = Some(interpreter);
                }
            } else {
                exit = Exit { elapsed: None, stdin_read: None, ..interpreter.end().await };
                if *stopped.borrow() && exit.termination == Termination::SandboxLost {
                    exit.termination = Termination::Cancelled;
                }
                let _ = tell.send(exit.clone());
            }
            if is_shell && !reply.is_whole {
                exit.notes.push(shell::lost("during"));
            }
            *lock(&reply_slot) = reply;
            let _ = tell_reviewed.send(exit);
        });
        CellExecution { output: output.into(), exit: exit.into(), stop, reviewed: reviewed.into() }
    }
}

#[async_trait]
impl Process for CellExecution {
    /// The code, which is the command's input, is on its way already.
    async fn write(&self, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn close_stdin(&self) {}

    async fn read(&self) -> Option<Output> {
        self.output.lock().await.recv().await
    }

    async fn wait(&self) -> Exit {
        (&mut *self.exit.lock().await).await.unwrap_or_else(|_| Termination::SandboxLost.into())
    }

    async fn review(&self, exit: &mut Exit) {
        // A cell whose sandbox had to be closed around it is never reviewed.
        let mut reviewed = self.reviewed.lock().await;
        if self.exit.lock().await.is_terminated()
            && let Ok(mut found) = (&mut *reviewed).await
        {
            if exit.termination == Termination::TimedOut && !is_sandbox_verdict(found.termination) {
                found.termination = Termination::TimedOut;
            }
            *exit = found;
        }
    }

    fn kill(&self) {
        self.stop.send_replace(true);
    }
}

/// Whether the sandbox as a whole passed a limit or was lost, which ends all that runs in it.
fn is_sandbox_verdict(termination: Termination) -> bool {
    use Termination::{CpuLimit, DiskLimit, MemoryLimit, SandboxLost, TaskLimit};
    matches!(termination, CpuLimit | DiskLimit | MemoryLimit | TaskLimit | SandboxLost)
}
