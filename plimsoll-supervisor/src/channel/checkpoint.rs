//! Saves a running sandbox, and takes over the commands of a copy.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use plimsoll_core::internal::{Checkpoint, timeout};
use plimsoll_core::{Error, ErrorKind, Result};

use super::command::{self, CommandHandle};
use super::freeze::{Frozen, time_ns};
use super::host_side::Saved;
use super::mux::{Mux, closed};
use crate::wire::{Forked, HostMessage, Observation};

/// A supervisor answers at once. One that the code has stopped must not hold the caller.
const FREEZE_TIMEOUT: Duration = Duration::from_secs(30);

/// What a [`Checkpoint`] of Plimsoll's own backends holds.
pub(crate) struct SavedSandbox {
    pub(crate) state: Box<dyn Any + Send + Sync>,
    /// From the launch of the first sandbox in its line, before any code ran.
    pub(crate) observation: Observation,
    kept: Vec<u64>,
    daemons: Vec<u64>,
    last_id: u64,
}

pub(super) async fn take(mux: Arc<Mux>, kept: Vec<u64>) -> Result<Checkpoint> {
    // The original must be thawed even if the caller drops this future.
    let saved = tokio::spawn(async move { save(&mux, kept).await }).await.map_err(|_| closed())?;
    Ok(Checkpoint(Arc::new(saved?)))
}

async fn save(mux: &Mux, mut kept: Vec<u64>) -> Result<SavedSandbox> {
    let (checkpointer, observation) = mux.copying.checkpointer.as_ref().ok_or_else(|| {
        Error::new(ErrorKind::Unsupported, "this backend cannot copy a sandbox's memory")
    })?;
    let _turn = mux.freeze_turn.lock().await;
    let (hold, answer) = mux.freeze()?;
    let Some(Ok(Frozen { commands, daemons })) = timeout(FREEZE_TIMEOUT, answer).await else {
        mux.teardown.abandon();
        return Err(closed());
    };
    mux.pauses.fetch_add(1, Relaxed);
    let Saved { state, channel } = checkpointer.save().await;
    mux.pauses.fetch_add(1, Relaxed);
    if let Some(channel) = channel {
        hold.resume_on(channel);
    }
    kept.retain(|id| commands.contains(id));
    Ok(SavedSandbox {
        state: state?,
        observation: observation.clone(),
        kept,
        daemons,
        last_id: mux.last_id(),
    })
}

/// Wakes the supervisor of a copy, and returns the commands that it keeps.
pub(super) fn thaw(
    mux: &Arc<Mux>,
    saved: &SavedSandbox,
    seed: Vec<u8>,
) -> HashMap<u64, CommandHandle> {
    mux.inherit(saved.last_id, &saved.daemons);
    let handles = saved.kept.iter().map(|id| (*id, command::inherit(mux, *id))).collect();
    mux.send(HostMessage::Thaw {
        time_ns: time_ns(),
        copy: Some(Forked { kept: saved.kept.clone(), seed }),
    });
    handles
}
