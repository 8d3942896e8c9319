//! The signals that this process takes over, to pass them on or to stop in good order.

use std::task::Poll;

use plimsoll::Result;

use crate::error::failed;

pub(crate) const SIGINT: i32 = 2;
pub(crate) const SIGKILL: i32 = 9;
pub(crate) const SIGPIPE: i32 = 13;
pub(crate) const SIGHUP: i32 = 1;
const SIGQUIT: i32 = 3;
const SIGUSR1: i32 = 10;
const SIGUSR2: i32 = 12;
const SIGTERM: i32 = 15;

#[cfg(unix)]
type Listener = tokio::signal::unix::Signal;
#[cfg(windows)]
type Listener = tokio::signal::windows::CtrlC;

pub(crate) struct Signals(Vec<(i32, Listener)>);

impl Signals {
    /// Listens from now on for Ctrl-C and `SIGTERM`.
    pub(crate) fn stopping() -> Result<Signals> {
        Signals::listen(if cfg!(unix) { vec![SIGINT, SIGTERM] } else { vec![SIGINT] })
    }

    /// Also listens for the other signals that are meant for the program.
    ///
    /// One that the parent has set to be ignored stays so, for the sake of `nohup`.
    pub(crate) fn for_program() -> Result<Signals> {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
        let ignored =
            mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(u64::MAX);
        let mut further = vec![SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2];
        further.retain(|signal| ignored & (1 << (signal - 1)) == 0);
        let mut signals = Signals::stopping()?;
        signals.0.extend(Signals::listen(further)?.0);
        Ok(signals)
    }

    /// The number of the next signal. This is cancel-safe.
    pub(crate) async fn next(&mut self) -> i32 {
        std::future::poll_fn(|context| {
            let mut all = self.0.iter_mut();
            let found =
                all.find_map(|(number, own)| own.poll_recv(context).is_ready().then_some(*number));
            found.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// The number of the next signal that ends this process while it has no program.
    pub(crate) async fn stop(&mut self) -> i32 {
        loop {
            match self.next().await {
                signal if !matches!(signal, SIGUSR1 | SIGUSR2) => return signal,
                _ => {}
            }
        }
    }

    fn listen(numbers: Vec<i32>) -> Result<Signals> {
        #[cfg(unix)]
        let listen =
            |number| tokio::signal::unix::signal(tokio::signal::unix::SignalKind::from_raw(number));
        #[cfg(windows)]
        let listen = |_| tokio::signal::windows::ctrl_c();
        let all = numbers.into_iter().map(|number| listen(number).map(|own| (number, own)));
        all.collect::<std::io::Result<_>>()
            .map(Signals)
            .map_err(|e| failed("listen for signals", e))
    }
}

/// Programs also use `SIGHUP` to reload and `SIGQUIT` to dump their threads, and then carry on.
pub(crate) fn asks_to_stop(signal: i32) -> bool {
    matches!(signal, SIGINT | SIGTERM)
}
