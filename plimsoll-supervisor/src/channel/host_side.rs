//! All that the channel needs from the machine that a sandbox runs on.

use std::any::Any;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use plimsoll_core::backend::{Exit, async_trait};
use plimsoll_core::internal::Checkpoint;
use plimsoll_core::{Command, Error, Note, Result, Termination};
use tokio::io::{AsyncRead, AsyncWrite};

use super::attempts::Explainer;
use crate::wire::{MonitorReport, Observation, SpawnError, Stamped};

/// What a launch hands to the channel, besides the stream.
pub(crate) struct HostSide {
    pub(crate) monitor: Box<dyn Monitor>,
    pub(crate) teardown: Box<dyn Teardown>,
    /// Words the error for a command that did not start. It may block.
    pub(crate) explain: fn(SpawnError, &Command) -> Error,
    /// If failures are to be explained.
    pub(crate) explainer: Option<Arc<dyn Explainer>>,
    pub(crate) copying: Copying,
}

/// How a sandbox's files and memory get out of it.
#[derive(Default)]
pub(crate) struct Copying {
    /// The names that are not its own, as an archive has them.
    pub(crate) skipped: Vec<PathBuf>,
    /// The size of its scratch space.
    pub(crate) disk: u64,
    /// With what its first launch showed, since a copy's own word counts for nothing.
    pub(crate) checkpointer: Option<(Box<dyn Checkpointer>, Observation)>,
    pub(crate) grant_writer: Option<Arc<Mutex<dyn GrantWriter>>>,
    /// Where the sandbox has saved a template's Python by itself: what gives that out.
    pub(crate) take_python: Option<Box<dyn Fn() -> Result<Checkpoint> + Send + Sync>>,
}

/// Saves a runtime with all that runs in it.
#[async_trait]
pub trait Checkpointer: Send + Sync {
    /// The supervisor is frozen meanwhile. The runtime goes on afterwards.
    async fn save(&self) -> Saved;
}

/// What a [`Checkpointer`] has done.
pub struct Saved {
    /// What its backend needs to start a copy.
    pub state: Result<Box<dyn Any + Send + Sync>>,
    /// If saving broke the channel: the one that the supervisor has opened since.
    pub channel: Option<NewChannel>,
}

/// The two halves of a channel.
pub type NewChannel = (Box<dyn AsyncRead + Send + Unpin>, Box<dyn AsyncWrite + Send + Unpin>);

/// Brings the changes in a sandbox's copy of its writable grants to the host.
pub trait GrantWriter: Send {
    /// The files that it has been given, as they were then.
    fn known(&self) -> Vec<Stamped>;

    /// Applies an archive of all changes since the launch, which is hostile. It blocks. The note is on what it left out.
    fn apply(&mut self, changes: &mut dyn io::Read) -> Option<Note>;
}

/// Removes a sandbox.
#[async_trait]
pub(crate) trait Teardown: Send + Sync {
    /// Returns once all is gone, whoever removed it. A failure is returned to every later call too.
    async fn remove(&self) -> Result<()>;

    /// Kills the sandbox now, and removes the rest in the background. It does not block.
    fn abandon(&self);
}

/// Watches a sandbox from outside its wall, where the code cannot forge or stall the figures.
///
/// The defaults are those of a sandbox that cannot be watched. Whoever sets a field of [`Coverage`]
/// implements the methods that the field names.
#[async_trait]
pub(crate) trait Monitor: Send + Sync {
    /// What is watched. It is asked once.
    fn coverage(&self) -> Coverage {
        Coverage::default()
    }

    /// How things stand as a command or a cell begins.
    fn baseline(&self) -> Baseline {
        Baseline::default()
    }

    /// Adds what was seen since `baseline` to what the supervisor reported.
    fn account(&self, _baseline: Baseline, _exit: &mut Exit) {}

    /// Tells the poller what is running. The channel awaits this before it starts a command.
    async fn set_activity(&self, _activity: Activity) -> io::Result<()> {
        Ok(())
    }

    /// Waits until more reports may have arrived. It fails once the poller is gone.
    async fn wait_for_reports(&self) -> io::Result<()> {
        std::future::pending().await
    }

    /// Every report of the poller's that has not been taken yet.
    fn take_reports(&self) -> Vec<MonitorReport> {
        Vec::new()
    }

    /// Measures the scratch space after a command, which may have been too quick for any poll.
    async fn check_disk(&self, _wrote_nothing: bool) -> Option<Termination> {
        None
    }

    /// Whether the kernel has killed a process for the memory limit since this was last asked.
    fn has_new_memory_kill(&self) -> bool {
        false
    }

    /// Whether such a kill has hit a runtime, which then cannot be relied on.
    fn runtime_was_killed(&self) -> bool {
        false
    }

    /// Waits for the sandbox to be back within its memory limit, and returns whether it is.
    async fn wait_for_memory(&self) -> bool {
        true
    }

    /// The sandbox goes idle in a pool.
    fn park(&self) {}

    /// The bytes of memory that it holds.
    async fn footprint(&self) -> Option<u64> {
        None
    }

    /// The sandbox leaves its pool. Returns whether it can be watched again.
    async fn unpark(&self) -> bool {
        true
    }

    /// Nothing more will run in the sandbox.
    fn retire(&self) {}
}

/// What a [`Monitor`] watches.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Coverage {
    /// A limit is polled: `set_activity`, `wait_for_reports` and `take_reports`.
    pub(crate) polls_limits: bool,
    /// Nothing bounds the scratch space, so it is measured: `check_disk`.
    pub(crate) polls_disk: bool,
    /// The kernel enforces the memory limit: `has_new_memory_kill`.
    pub(crate) counts_memory_kills: bool,
    /// The memory limit, if scratch files count against it: `runtime_was_killed` and `wait_for_memory`.
    pub(crate) memory_with_files: Option<u64>,
    /// The scratch files are on disk after all, so emptying them would free no memory.
    pub(crate) files_are_on_disk: bool,
}

/// The counters as a command starts.
#[derive(Debug, Default)]
pub(crate) struct Baseline {
    pub(crate) memory_kills: u64,
    pub(crate) denied_forks: u64,
    /// Only while no other command has run beside this one.
    pub(crate) cpu: Option<Duration>,
    /// A note on another sandbox that could write to the same folder at that moment.
    pub(crate) conflict: Option<Note>,
}

/// What is going on in a sandbox, as far as its poller needs to know.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Activity {
    /// The id of the newest command, while any runs.
    pub(crate) newest_command: Option<u64>,
    /// How many of the poller's reports the channel has acted on.
    pub(crate) reports_handled: u64,
    pub(crate) is_parked: bool,
}

/// Watches nothing, and has nothing to remove.
struct Detached;

impl Monitor for Detached {}

#[async_trait]
impl Teardown for Detached {
    async fn remove(&self) -> Result<()> {
        Ok(())
    }

    fn abandon(&self) {}
}

impl HostSide {
    /// For a channel that has no sandbox behind it.
    pub(crate) fn detached(explain: fn(SpawnError, &Command) -> Error) -> HostSide {
        HostSide {
            monitor: Box::new(Detached),
            teardown: Box::new(Detached),
            explain,
            explainer: None,
            copying: Copying::default(),
        }
    }
}
