//! What sets the lasting shell apart from the other interpreters. Its driver is in `drivers/shell`.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::backend::Process;
use crate::backend::sandbox::Output;
use crate::isolation::{Note, NoteKind};
use crate::request::Command;
use crate::session::capture::Capture;

const COMMON: &str = include_str!("../../../drivers/shell/common.sh");
const BASH: &str = include_str!("../../../drivers/shell/bash.sh");
const POSIX: &str = include_str!("../../../drivers/shell/posix.sh");
/// The code runs outside any function, so that `declare` makes a global variable. It is all one line, so that
/// the shell's errors count lines from the start of the code.
const LOOP: &str = concat!(
    r#"eval "$__plimsoll_driver"; while __plimsoll_status=$?; do "#,
    r#"command eval "$__plimsoll_end_call"; __plimsoll_next; __plimsoll_last_status && :; "#,
    r#"command eval "$__plimsoll_code" < /dev/null >&"$__plimsoll_out" 2>&"$__plimsoll_err"; done"#
);
/// The first line leaves two orphans. gVisor miscounts the parents of a process group once for each orphan, and after
/// exactly one it hangs up on the group while the shell is frozen at a timeout.
const START: &str = r#"(: & : &)
export __plimsoll_shell; __plimsoll_shell=$(command -v bash || command -v sh)
case $__plimsoll_shell in /*) ;; *) __plimsoll_shell=$PWD/$__plimsoll_shell ;; esac
case $__plimsoll_shell in */bash) __plimsoll_driver=$0$__plimsoll_driver ;; *) __plimsoll_driver=$1$__plimsoll_driver ;; esac
exec "$__plimsoll_shell" -c "$__plimsoll_loop" "${__plimsoll_shell##*/}""#;

/// How long a call gets to stop, and the shell to start again. It is within the time that core gives a kill.
pub(super) const STOP_TIMEOUT: Duration = Duration::from_millis(2500);
/// How much of each stream is kept between two calls.
const MAX_IDLE_BYTES: u64 = 1 << 20;

/// Reads what background processes print between two calls, so that they never block on it.
pub(super) struct IdleOutput {
    stop: oneshot::Sender<()>,
    task: JoinHandle<[Capture; 2]>,
}

pub(super) fn command() -> Command {
    Command::new("sh")
        .args(["-c", START, BASH, POSIX])
        .env("__plimsoll_driver", COMMON)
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
