//! Makes sure that a picture is one that the models' APIs take. A bad one stays in the conversation,
//! and makes each later request fail.
//!
//! The code chose the picture's bytes, and a decoder on a thread can be neither stopped nor held to a
//! memory limit. So each picture is decoded by a copy of this program, under resource limits.

use std::io::{self, Read, Write};
use std::process::Stdio;

use plimsoll::Result;
use plimsoll_core::internal::run_blocking;
use tokio::sync::Semaphore;

use super::decode::{self, DecodeOutcome};
use crate::error::failed;
use crate::terminal;

pub(super) const MAX_DECODE_MEMORY: u64 = 1 << 30;
pub(super) const MAX_DECODE_CPU_SECONDS: u64 = 10;

/// One decoder runs at a time, so that its memory limit holds for the whole server.
static DECODER: Semaphore = Semaphore::const_new(1);

pub(super) async fn check(bytes: Vec<u8>) -> Result<DecodeOutcome> {
    let permit = DECODER.acquire().await;
    run_blocking(move || {
        // A cancelled call must not release the permit while its decoder still runs.
        let _permit = permit;
        run_decoder(&bytes).map_err(|cause| failed("run the picture decoder", cause))
    })
    .await
}

/// The decoder's own side: `plimsoll mcp --decode-picture`.
pub(super) fn decode_standard_input() -> Result<u8> {
    set_resource_limits().map_err(|cause| failed("limit the picture decoder", cause))?;
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map_err(|cause| failed("read the picture", cause))?;
    terminal::print_json(&decode::fit(&bytes)).map(|()| 0)
}

fn run_decoder(bytes: &[u8]) -> io::Result<DecodeOutcome> {
    let mut decoder = crate::invocation::own_command()
        .args(["mcp", "--decode-picture"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    // It reads all of its input before it writes, so neither side waits for the other.
    let written = decoder.stdin.take().map_or(Ok(()), |mut input| input.write_all(bytes));
    let output = decoder.wait_with_output()?;
    match output.status.code() {
        Some(0) => written.and_then(|()| Ok(serde_json::from_slice(&output.stdout)?)),
        // The CPU limit kills it, and a failed allocation aborts it.
        None => Ok(DecodeOutcome::TooCostly),
        Some(_) => Err(io::Error::other(output.status.to_string())),
    }
}

#[cfg(target_os = "linux")]
fn set_resource_limits() -> io::Result<()> {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    for (resource, limit) in [
        (Resource::RLIMIT_CORE, 0),
        (Resource::RLIMIT_AS, MAX_DECODE_MEMORY),
        (Resource::RLIMIT_CPU, MAX_DECODE_CPU_SECONDS),
    ] {
        let limit = getrlimit(resource)?.0.min(limit as _);
        setrlimit(resource, limit, limit)?;
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn set_resource_limits() -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
