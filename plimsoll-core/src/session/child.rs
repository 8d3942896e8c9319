use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::audit::PendingAudit;
use super::capture::Capture;
use super::controller::{Controller, Killer, Stdin};
use super::deadline::{KILL_TIMEOUT, wait_or_kill};
use super::expiry::BusyGuard;
use super::failure_notes::{self, LimitsInForce};
use super::files::Collection;
use super::handle::Session;
use super::request_history::RequestHistory;
use crate::backend::sandbox::Output;
use crate::backend::{Instance, Process};
use crate::error::{Error, ErrorKind, Result};
use crate::hooks::{Direction, Observers};
use crate::isolation::Note;
use crate::os::{run_blocking, timeout_unless_paused};
use crate::outcome::{ExecutionResult, Exit, Termination};
use crate::request::{Command, ImageTarget, Limits, PublishedPort};
use crate::resolve::Project;

/// A running command. Dropping it kills the command and every process that it started.
///
/// Its timeout holds whether or not anyone reads its output.
pub struct Child {
    pub(super) process: Arc<dyn Process>,
    stdin: Option<Stdin>,
    killer: Killer,
    has_terminal: bool,
    deadline_task: JoinHandle<(Exit, Duration)>,
    stdout: Capture,
    stderr: Capture,
    limits: LimitsInForce,
    flooded: bool,
    started: Instant,
    result: ExecutionResult,
    /// Taken when the result is reported, so that it is reported once.
    observers: Option<Observers>,
    audit: PendingAudit,
    history: Arc<RequestHistory>,
    /// Where this command's share of `history` begins.
    first_request: usize,
    busy: Option<BusyGuard>,
    /// For a one-shot request: the sandbox that ends with this command.
    owned: Option<(Session, Collection)>,
    save: Option<ImageTarget>,
}

/// A command's record so far, and all who follow it.
pub(crate) struct CommandContext {
    pub(crate) result: ExecutionResult,
    pub(crate) observers: Observers,
    pub(crate) audit: PendingAudit,
    pub(crate) history: Arc<RequestHistory>,
    /// Whether further commands may follow in this sandbox.
    pub(crate) is_lasting: bool,
    pub(crate) limits: Limits,
    pub(crate) project: Option<Project>,
}

impl Child {
    /// Takes the command's standard input, unless [`Command::stdin`] gave it or it was taken.
    pub fn stdin(&mut self) -> Option<Stdin> {
        self.stdin.take()
    }

    /// The next piece of output, or `None` at its end. The result keeps it too.
    ///
    /// While nobody reads, the program blocks on its writes. This is cancel-safe.
    pub async fn read(&mut self) -> Option<Output> {
        if self.flooded {
            return None;
        }
        let output = self.process.read().await?;
        let (direction, capture, bytes) = match &output {
            Output::Stdout(bytes) => (Direction::Out, &mut self.stdout, bytes),
            Output::Stderr(bytes) => (Direction::Err, &mut self.stderr, bytes),
        };
        self.audit.saw(direction, bytes);
        if capture.push(bytes) > self.limits.ceiling {
            self.flooded = true;
            self.kill();
        }
        Some(output)
    }

    /// Kills the command and every process that it started. Output so far is kept.
    pub fn kill(&self) {
        self.killer.kill();
    }

    /// A handle that kills the command while this one is busy reading or waiting.
    pub fn killer(&self) -> Killer {
        self.killer.clone()
    }

    /// Splits it into a half that writes, signals and resizes, and a half that reads and waits.
    ///
    /// The first takes the standard input. Dropping the second still kills the command.
    pub fn split(mut self) -> (Controller, Child) {
        let controller = Controller {
            stdin: Arc::new(self.stdin.take().into()),
            killer: self.killer(),
            terminal: self.has_terminal.then(|| self.process.clone()),
        };
        (controller, self)
    }

    /// The notes that are known from the start, such as what was chosen for a project. The result has them first.
    pub fn notes(&self) -> &[Note] {
        self.result.notes()
    }

    /// The ports that a [`Request`](crate::Request) has published. For a session's, ask the session.
    pub fn published(&self) -> Vec<PublishedPort> {
        self.owned.as_ref().map(|(session, _)| session.published()).unwrap_or_default()
    }

    /// Ends standard input unless it was taken, reads the remaining output, and gives the result.
    pub async fn wait(mut self) -> ExecutionResult {
        self.stdin = None;
        while self.read().await.is_some() {}
        let lost = |_| (Termination::SandboxLost.into(), self.started.elapsed());
        let (mut exit, wall) = (&mut self.deadline_task).await.unwrap_or_else(lost);
        if self.flooded {
            exit.termination = Termination::OutputLimit;
        }
        self.result.end(exit, wall);

        if let Some((session, collection)) = &mut self.owned {
            session.stop_helpers().await;
            (self.result.files, self.result.uncollected) =
                collection.take_from(session.working_folder()).await;
            if let Some(target) = self.save.take() {
                session.save_after(target, &mut self.result).await;
            }
        }
        self.close_in_background();
        self.result.requests = self.history.since(self.first_request);
        self.result.notes.extend(failure_notes::of(&self.result, &self.limits));
        // The command has run, so its result stands.
        if let Err(error) = self.audit.finish(&mut self.result).await {
            tracing::error!(id = self.result.id(), reason = ?error.to_string(), "unlogged");
            self.result.unlogged = Some(error.to_string());
        }
        self.report();
        self.result.take()
    }

    pub(crate) async fn start(
        instance: &Arc<dyn Instance>,
        command: &Command,
        input: Option<Vec<u8>>,
        spawning: impl Future<Output = Result<Box<dyn Process>>>,
        CommandContext { result, observers, audit, history, is_lasting, limits, project }: CommandContext,
    ) -> Result<Child> {
        let started = Instant::now();
        let first_request = history.first_unclaimed();
        let limit = command.get_timeout();
        let process: Arc<dyn Process> =
            match timeout_unless_paused(limit + KILL_TIMEOUT, || instance.pauses(), spawning).await
            {
                Some(Ok(process)) => process.into(),
                Some(Err(error)) => {
                    audit.abandon().await;
                    return Err(error);
                }
                None => {
                    observers.closed(instance.close().await);
                    audit.abandon().await;
                    let why =
                        "the sandbox did not start the command within its timeout, and was closed";
                    return Err(Error::new(ErrorKind::Closed, why));
                }
            };

        let mut stdin = Some(Stdin { process: process.clone(), audit: audit.hook.clone() });
        if let Some(bytes) = input
            && let Some(mut stdin) = stdin.take()
        {
            // Counted now, since the command may end before the task below has run.
            if let Some(audit) = stdin.audit.take() {
                audit.saw(Direction::In, &bytes);
            }
            // A program need not read all of its input.
            tokio::spawn(async move { stdin.write(&bytes).await.ok() });
        }
        let (killer, killed) = watch::channel(false);
        let (signals, mut to_signal) = mpsc::unbounded_channel();
        let (watched, instance) = (process.clone(), Arc::downgrade(instance));
        let deadline_task = tokio::spawn(async move {
            let pass_signals = async {
                while let Some(signal) = to_signal.recv().await {
                    if !watched.signal(signal) {
                        watched.kill();
                    }
                }
                std::future::pending().await
            };
            let (mut exit, wall) = tokio::select! {
                ended = wait_or_kill(&*watched, instance.clone(), started, limit, killed) => ended,
                never = pass_signals => never,
            };
            watched.review(&mut exit).await;
            if let Some(project) = project {
                exit.notes.extend(
                    run_blocking(move || Ok(project.undo_redirects())).await.into_iter().flatten(),
                );
            }
            if is_lasting
                && exit.termination == Termination::MemoryLimit
                && let Some(instance) = instance.upgrade()
            {
                exit.notes.extend(instance.recover(started.elapsed()).await);
            }
            (exit, wall)
        });
        Ok(Child {
            process,
            stdin,
            killer: Killer { killed: killer, signals },
            has_terminal: command.get_tty().is_some(),
            deadline_task,
            stdout: Capture::new(command.kept()),
            stderr: Capture::new(command.kept()),
            limits: LimitsInForce { sandbox: limits, timeout: limit, ceiling: command.ceiling() },
            flooded: false,
            started,
            result,
            observers: Some(observers),
            audit,
            history,
            first_request,
            busy: None,
            owned: None,
            save: None,
        })
    }

    pub(crate) fn keeping(mut self, busy: BusyGuard) -> Child {
        self.busy = Some(busy);
        self
    }

    pub(crate) fn owning(
        mut self,
        session: Session,
        collection: Collection,
        save: Option<ImageTarget>,
    ) -> Child {
        self.save = save;
        self.owned = Some((session, collection));
        self
    }

    /// Call it once the command has ended.
    fn close_in_background(&mut self) {
        if let Some((session, _)) = self.owned.take() {
            session.close_in_background();
        }
    }

    fn report(&mut self) {
        if let Some(observers) = self.observers.take() {
            (self.result.stdout, self.result.stderr) = (self.stdout.take(), self.stderr.take());
            observers.finished(&self.result);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.observers.is_some() {
            // The deadline task's executor may be gone, so the backend is told directly as well.
            self.process.kill();
            self.kill();
            if self.result.usage().wall().is_zero() {
                self.result.end(Termination::Cancelled.into(), self.started.elapsed());
            } else {
                self.close_in_background();
            }
            self.result.requests = self.history.since(self.first_request);
            self.audit.finish_in_background(&mut self.result);
            self.report();
        }
    }
}

impl fmt::Debug for Child {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Child").field("id", &self.result.id()).finish_non_exhaustive()
    }
}
