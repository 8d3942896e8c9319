//! What sets the lasting shell apart from the other interpreters. Its driver is `drivers/shell.sh`.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::backend::Process;
use crate::backend::sandbox::Output;
use crate::isolation::{Note, NoteKind};
use crate::request::Command;
use crate::session::capture::Capture;

const DRIVER: &str = include_str!("../../../drivers/shell.sh");
/// The code runs outside any function, so that `declare` makes a global variable. It is all one line, so that
/// the shell's errors count lines from the start of the code.
const LOOP: &str = concat!(
    r#"eval "$__plimsoll_driver"; while __plimsoll_next $?; do __plimsoll_last_status && :; "#,
    r#"command eval "$__plimsoll_code" < /dev/null >&"$__plimsoll_out" 2>&"$__plimsoll_err"; done"#
);
const START: &str = r#"export __plimsoll_shell; __plimsoll_shell=$(command -v bash || command -v sh)
case $__plimsoll_shell in /*) ;; *) __plimsoll_shell=$PWD/$__plimsoll_shell ;; esac
exec "$__plimsoll_shell" -c "$__plimsoll_loop" "${__plimsoll_shell##*/}""#;

/// Between two tries to stop a call. All of them fit in the time that core gives a kill.
const STOP_INTERVAL: Duration = Duration::from_millis(700);
/// How much of each stream is kept between two calls.
const MAX_IDLE_BYTES: u64 = 1 << 20;

/// Reads what background processes print between two calls, so that they never block on it.
pub(super) struct IdleOutput {
    stop: oneshot::Sender<()>,
    task: JoinHandle<[Capture; 2]>,
}

pub(super) fn command() -> Command {
    Command::new("sh")
        .args(["-c", START])
        .env("__plimsoll_driver", DRIVER)
        .env("__plimsoll_loop", LOOP)
}

/// Ends `code` with a newline, and returns the line that announces it.
pub(super) fn frame(mark: &str, code: &mut Vec<u8>) -> String {
    if code.last() != Some(&b'\n') {
        code.push(b'\n');
    }
    let lines = code.iter().filter(|byte| **byte == b'\n').count();
    format!("{mark} {} {lines}\n", code.len())
}

/// Tries ever harder to end the call, while the shell and earlier calls' processes live on.
pub(super) async fn stop_call(shell: &dyn Process) {
    shell.interrupt();
    for _ in 0..2 {
        tokio::time::sleep(STOP_INTERVAL).await;
        shell.kill_new_children();
    }
    tokio::time::sleep(STOP_INTERVAL).await;
}

/// `when` is how that relates to this call.
pub(crate) fn lost(when: &str) -> Note {
    let text = format!(
        "the shell ended {when} this call, so its folder, variables and background processes are lost"
    );
    Note::new(NoteKind::STATE_LOST, text)
}

impl IdleOutput {
    pub(super) fn start(shell: Arc<dyn Process>) -> IdleOutput {
        let (stop, mut stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            let mut kept = [Capture::new(MAX_IDLE_BYTES), Capture::new(MAX_IDLE_BYTES)];
            loop {
                match tokio::select! { biased; _ = &mut stopped => None, piece = shell.read() => piece }
                {
                    Some(Output::Stdout(bytes)) => kept[0].push(&bytes),
                    Some(Output::Stderr(bytes)) => kept[1].push(&bytes),
                    None => return kept,
                };
            }
        });
        IdleOutput { stop, task }
    }

    /// Stops reading, and returns what was kept.
    pub(super) async fn finish(self) -> Vec<Output> {
        drop(self.stop);
        let Ok(kept) = self.task.await else { return Vec::new() };
        let [stdout, stderr] = kept.map(|mut capture| capture.take().bytes);
        let stdout = (!stdout.is_empty()).then_some(Output::Stdout(stdout));
        stdout.into_iter().chain((!stderr.is_empty()).then_some(Output::Stderr(stderr))).collect()
    }
}
