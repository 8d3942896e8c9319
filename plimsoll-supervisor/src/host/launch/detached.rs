//! The host's end of a channel with no launch, for fuzzing.

use plimsoll_core::Boundary;
use plimsoll_core::backend::Instance;
use tokio::io::{AsyncRead, AsyncWrite};

use super::spawn_error;
use crate::channel::{Environment, FrameReader, HostSide, RemoteInstance};

/// The host's end alone, on a stream whose other end a fuzzer holds. There is no wall.
pub fn host_end(
    stream: impl AsyncRead + AsyncWrite + Send + 'static,
    boundary: Boundary,
) -> Box<dyn Instance> {
    let (from, to) = tokio::io::split(stream);
    let from = FrameReader::new(from);
    let host_side = HostSide::detached(spawn_error::explain);
    Box::new(RemoteInstance::new(
        from,
        to,
        boundary,
        Environment::default(),
        ".".into(),
        host_side,
        true,
    ))
}
