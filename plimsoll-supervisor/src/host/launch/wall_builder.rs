//! What a backend implements to take part in a launch.

use std::sync::{Arc, Mutex};

use plimsoll_core::{Boundary, Error, Result};
use tokio::net::UnixStream;

use super::builder::Launch;
use crate::channel::{Checkpointer, GrantWriter};
use crate::wire::{Kernel, Observation};

/// See [`WallBuilder::into_copiers`].
pub type Copiers = (Option<Box<dyn Checkpointer>>, Option<Arc<Mutex<dyn GrantWriter>>>);

/// What one backend does in a launch.
pub trait WallBuilder: Send + 'static {
    /// Whether the code's file locks stay behind this wall, unseen by the host's kernel.
    const HAS_PRIVATE_LOCKS: bool = false;

    /// Starts the supervisor, and fills in the plan. It may block.
    fn prepare(&mut self, launch: &mut Launch) -> Result<()>;

    /// Compares what the sandbox saw with the host, and says which wall that is.
    fn observe(&self, launch: &Launch, observed: &Observation) -> Result<Boundary>;

    /// Drives a runtime that has just been executed, if it makes a channel of its own.
    fn connect(
        &mut self,
        _launch: &Launch,
    ) -> impl Future<Output = Result<Option<UnixStream>>> + Send {
        async { Ok(None) }
    }

    /// Checks, from inside and from the host, whose kernel a runtime has started the supervisor on.
    fn check_kernel(&mut self, _launch: &mut Launch, _kernel: &Kernel) -> Result<()> {
        Ok(())
    }

    /// Once the sandbox is ready: what saves it for a copy with memory, and what writes its grants back.
    fn into_copiers(self) -> Copiers
    where
        Self: Sized,
    {
        (None, None)
    }

    /// A better error than `general` for a sandbox that never answered.
    fn explain(&self, general: Error) -> Error {
        general
    }
}
