//! What differs between Unix and other systems.

use std::ffi::OsStr;

use plimsoll::Result;

use crate::failed;

/// What stands before and after the first `=`.
pub(crate) fn split(word: &OsStr) -> Option<(&OsStr, &OsStr)> {
    #[cfg(unix)]
    {
        use std::os::unix::ffi::OsStrExt;
        let (before, after) =
            word.as_bytes().split_at(word.as_bytes().iter().position(|byte| *byte == b'=')?);
        Some((OsStr::from_bytes(before), OsStr::from_bytes(&after[1..])))
    }
    #[cfg(not(unix))]
    word.to_str()?.split_once('=').map(|(before, after)| (before.as_ref(), after.as_ref()))
}

/// Listens from now on, and resolves to the number of the first signal that asks us to stop.
#[cfg(unix)]
pub(crate) fn interruption() -> Result<impl Future<Output = i32>> {
    use tokio::signal::unix::{SignalKind, signal};
    let listen =
        |number| signal(SignalKind::from_raw(number)).map_err(|e| failed("listen for signals", e));
    // A hang-up keeps its disposition, for the sake of `nohup`. The sandbox dies with us anyway.
    let (mut interrupt, mut terminate) = (listen(2)?, listen(15)?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => 2,
            _ = terminate.recv() => 15,
        }
    })
}

#[cfg(windows)]
pub(crate) fn interruption() -> Result<impl Future<Output = i32>> {
    let mut interrupt =
        tokio::signal::windows::ctrl_c().map_err(|e| failed("listen for Ctrl-C", e))?;
    Ok(async move { interrupt.recv().await.map_or(2, |()| 2) })
}
