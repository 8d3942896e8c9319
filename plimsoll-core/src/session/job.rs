use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::watch;

use super::capture::Capture;
use super::child::Child;
use super::controller::Controller;
use super::network::Connector;
use super::output_window::{self, OutputWindow};
use crate::backend::sandbox::Output;
use crate::error::{Error, ErrorKind, Result};
use crate::os::{lock, run_blocking, timeout};
use crate::outcome::ExecutionResult;
use crate::request::{MAX_TIME, TerminalSize};
#[cfg(feature = "terminal")]
use crate::terminal::Screen;
use crate::text::clip;
use crate::text::units::Time;

/// How much of each stream is kept between two looks.
const MAX_UNREAD_BYTES: u64 = 1 << 20;
const PORT_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A command in the background of a [`Session`](crate::Session), such as a dev server.
///
/// Nobody needs to read its output. If this is dropped, it runs on until the session ends.
pub struct Job {
    id: u64,
    controller: Controller,
    connector: Connector,
    pub(super) output: Arc<JobOutput>,
    /// Changes with each piece of output, and closes when the job has ended.
    printed: watch::Receiver<()>,
}

pub(super) struct JobOutput {
    unread: Mutex<[Capture; 2]>,
    window: Mutex<OutputWindow>,
    pub(super) result: OnceLock<ExecutionResult>,
    #[cfg(feature = "terminal")]
    screen: Option<Arc<tokio::sync::Mutex<Screen>>>,
}

impl Job {
    /// Names it in its session, and in the [forks](crate::Session::forked_job) of that.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Whether it has not ended yet.
    pub fn is_running(&self) -> bool {
        self.printed.has_changed().is_ok()
    }

    /// Its standard output and error since the last call: of each, a head and tail of 1 MiB at most.
    pub fn take_output(&self) -> (Vec<u8>, Vec<u8>) {
        let [mut stdout, mut stderr] = std::mem::replace(&mut *lock(&self.output.unread), fresh());
        (stdout.take().bytes, stderr.take().bytes)
    }

    /// What its terminal shows now, as plain text. It is `None` for a job without a terminal.
    #[cfg(feature = "terminal")]
    pub async fn screen(&self) -> Option<String> {
        Some(self.output.screen.as_ref()?.lock().await.text())
    }

    /// Writes to its input, which is open only with a [terminal](crate::Command::tty) or with
    /// [`keep_stdin_open`](crate::Command::keep_stdin_open).
    pub async fn write(&self, bytes: impl AsRef<[u8]>) -> Result<()> {
        let _busy = self.connector.clock.busy()?;
        self.connector.ask_policy().await?;
        self.controller.write(bytes).await
    }

    /// See [`Controller::close_stdin`].
    pub async fn close_stdin(&self) {
        self.controller.close_stdin().await;
    }

    /// See [`Killer::signal`](crate::Killer::signal).
    pub fn signal(&self, signal: i32) {
        self.controller.signal(signal);
    }

    /// See [`Controller::resize`].
    pub async fn resize(&self, size: TerminalSize) -> Result<()> {
        #[cfg(feature = "terminal")]
        if let Some(screen) = &self.output.screen {
            screen.lock().await.resize(size)?;
        }
        self.controller.resize(size)
    }

    /// Waits until either stream has a match of this regular expression, and returns the matched text.
    ///
    /// It looks at the last 1 MiB of output, from the end of the previous match and without colours. `^` and
    /// `$` match at each line. It fails with [`ErrorKind::Closed`] if the job ends first, and with
    /// [`ErrorKind::TimedOut`] after `limit`.
    pub async fn wait_for_output(&self, pattern: &str, limit: Duration) -> Result<String> {
        let (regex, mut printed) = (output_window::compile(pattern)?, self.printed.clone());
        let search = async {
            let (mut searched, mut has_ended) = (0, false);
            loop {
                let (excerpt, regex) = (lock(&self.output.window).excerpt(searched), regex.clone());
                searched = excerpt.end();
                if let Some(found) = run_blocking(move || Ok(excerpt.find(&regex))).await? {
                    lock(&self.output.window).forget_before(found.end);
                    return Ok(Some(found.text));
                } else if has_ended {
                    return Ok(None);
                }
                has_ended = printed.changed().await.is_err();
            }
        };
        self.wait_until(&format!("print {:?}", clip(pattern, 200)), limit, search).await
    }

    /// Makes the next [`wait_for_output`](Job::wait_for_output) pass over all that it has printed so far.
    pub fn skip_output(&self) {
        let window = &mut *lock(&self.output.window);
        window.forget_before(window.end());
    }

    /// Waits until a server accepts connections on this port of the sandbox. It sends the server nothing.
    ///
    /// It fails as [`wait_for_output`](Job::wait_for_output) does.
    pub async fn wait_for_port(&self, port: u16, limit: Duration) -> Result<()> {
        let poll = async {
            loop {
                // A job that has ended may have left its server as a daemon.
                let was_running = self.is_running();
                match self.connector.connect(port).await {
                    Err(error) if error.kind() == ErrorKind::ConnectionRefused => {}
                    connected => return connected.map(|_| Some(())),
                }
                if !was_running {
                    return Ok(None);
                }
                tokio::time::sleep(PORT_POLL_INTERVAL).await;
            }
        };
        self.wait_until(&format!("listen on port {port}"), limit, poll).await
    }

    /// Kills it, and every process that it started.
    pub fn kill(&self) {
        self.controller.kill();
    }

    /// Ends its input unless that is a terminal, and waits for its end. The result has its output from the start.
    pub async fn wait(self) -> Result<ExecutionResult> {
        self.wait_shared().await
    }

    /// Like [`wait`](Job::wait), for a job that is shared. Each call gives the same result.
    pub async fn wait_shared(&self) -> Result<ExecutionResult> {
        if self.controller.terminal.is_none() {
            self.close_stdin().await;
        }
        let mut printed = self.printed.clone();
        while printed.changed().await.is_ok() {}
        let lost =
            || Error::new(ErrorKind::Closed, "the job was lost with the task that followed it");
        self.output.result.get().cloned().ok_or_else(lost)
    }

    /// Another handle on the same job.
    pub(super) fn share(&self) -> Job {
        let Job { id, controller, connector, output, printed } = self;
        Job {
            id: *id,
            controller: controller.clone(),
            connector: connector.clone(),
            output: output.clone(),
            printed: printed.clone(),
        }
    }

    #[cfg_attr(not(feature = "terminal"), expect(unused_variables))]
    pub(super) fn new(
        child: Child,
        tty: Option<TerminalSize>,
        connector: Connector,
    ) -> Result<Job> {
        let output = Arc::new(JobOutput {
            unread: Mutex::new(fresh()),
            window: Mutex::default(),
            result: OnceLock::new(),
            #[cfg(feature = "terminal")]
            screen: tty.map(Screen::new).transpose()?.map(|screen| Arc::new(screen.into())),
        });
        let id = child.process.id();
        let ((controller, mut child), (tell, printed)) = (child.split(), watch::channel(()));
        let (input, shared) = (controller.clone(), output.clone());
        tokio::spawn(async move {
            while let Some(piece) = child.read().await {
                shared.add(piece).await;
                tell.send_replace(());
            }
            let result = child.wait().await;
            shared.result.get_or_init(|| result);
            // Held until now, so that dropping the job does not end its input.
            drop((input, tell));
        });
        Ok(Job { id, controller, connector, output, printed })
    }

    /// `waiting` gives `None` if the job ends first.
    async fn wait_until<T>(
        &self,
        what: &str,
        limit: Duration,
        waiting: impl Future<Output = Result<Option<T>>>,
    ) -> Result<T> {
        let _busy = self.connector.clock.busy()?;
        let (kind, why) = match timeout(limit.min(MAX_TIME), waiting).await.transpose()? {
            Some(Some(found)) => return Ok(found),
            Some(None) => (ErrorKind::Closed, format!("the job ended, and did not {what}")),
            None => (
                ErrorKind::TimedOut,
                format!("the job did not {what} within {}, and runs on", Time(limit)),
            ),
        };
        Err(Error::new(kind, format!("{why}: look at its output")))
    }
}

impl JobOutput {
    async fn add(&self, piece: Output) {
        let (stream, bytes) = match piece {
            Output::Stdout(bytes) => (0, bytes),
            Output::Stderr(bytes) => (1, bytes),
        };
        // The screen comes first, so that it shows whatever a wait has found.
        #[cfg(feature = "terminal")]
        if let Some(screen) = self.screen.clone() {
            let (mut screen, bytes) = (screen.lock_owned().await, bytes.clone());
            // If the emulator panics, the job still has its output.
            let _ = tokio::task::spawn_blocking(move || screen.feed(&bytes)).await;
        }
        lock(&self.unread)[stream].push(&bytes);
        lock(&self.window).push(&bytes);
    }
}

fn fresh() -> [Capture; 2] {
    [Capture::new(MAX_UNREAD_BYTES), Capture::new(MAX_UNREAD_BYTES)]
}

// A panic in a caller leaves none of its shared state half changed.
impl std::panic::UnwindSafe for Job {}
impl std::panic::RefUnwindSafe for Job {}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("is_running", &self.is_running()).finish_non_exhaustive()
    }
}
