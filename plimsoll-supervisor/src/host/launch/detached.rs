//! The host's end of a channel with no launch, for fuzzing.

use std::sync::Arc;

use plimsoll_core::Boundary;
use plimsoll_core::backend::{Admitted, Instance};
use tokio::io::{AsyncRead, AsyncWrite};

use super::spawn_error;
use crate::channel::{Checkpointer, Environment, FrameReader, HostSide, RemoteInstance};
use crate::host::explain::WallExplainer;
use crate::wire::{Observation, Plan};

/// The host's end alone, on a stream whose other end a fuzzer holds. There is no wall.
pub fn host_end(
    stream: impl AsyncRead + AsyncWrite + Send + 'static,
    admitted: &Admitted,
    boundary: Boundary,
    checkpointer: (Box<dyn Checkpointer>, Observation),
) -> Box<dyn Instance> {
    let (from, to) = tokio::io::split(stream);
    let from = FrameReader::new(from);
    let mut host_side = HostSide::detached(spawn_error::explain);
    host_side.copying.checkpointer = Some(checkpointer);
    if let Some(explainer) = WallExplainer::new(admitted, &Plan::default(), true) {
        host_side.explainer = Some(Arc::new(explainer));
    }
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
