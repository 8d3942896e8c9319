//! The points at which a policy can stop a run, and what it is shown for its log.
//!
//! Unless a method says otherwise it may block, and core calls it off the executor.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::isolation::{Boundary, Floor, Node, Tier};
use crate::outcome::ExecutionResult;
use crate::request::{Command, NetworkRequest};
use crate::resolve::Bounds;

/// A policy, as a [`Runner`](crate::Runner) sees it.
pub trait PolicyHook: Send + Sync {
    /// Starts the audit of one sandbox. It cannot fail, since a refusal must be logged too.
    fn open_audit(
        &self,
        class: Option<&str>,
        labels: BTreeMap<String, String>,
    ) -> Arc<dyn SandboxAudit>;
}

/// The audit of one sandbox.
pub trait SandboxAudit: Send + Sync {
    /// Names the sandbox in the log.
    fn id(&self) -> &str;

    /// What the class allows, if that is to be applied. It does not block.
    fn bounds(&self) -> Result<Option<&Bounds>>;

    /// Whether the class leaves this backend out, which then is not even looked at. It does not block.
    fn excludes(&self, backend: &str) -> bool;

    /// Whether this backend may serve. It is asked once the backend has met the floor.
    fn admit(&self, backend: &str, declared: &Boundary) -> Result<()>;

    /// If only some nodes of the admitted backend may serve: their names. It does not block.
    fn accepted_nodes(&self) -> Option<BTreeSet<String>>;

    /// Whether this node of the admitted backend may serve, as it is now. It is asked once a sandbox is on it.
    fn admit_node(&self, node: &Node) -> Result<()>;

    /// A regular file is about to move into or out of the sandbox. It does not block.
    fn transfer(&self, direction: Direction) -> Box<dyn FileAudit>;

    /// Asked before each command. `record` has its id and its wall.
    fn start(&self, record: &ExecutionResult, command: &Command) -> Result<Arc<dyn CommandAudit>>;

    /// Whether the sandbox may still be used. It is asked before a job's input, and before each connection to a port.
    fn recheck(&self) -> Result<()>;

    /// The code made this request of its network. An error denies it.
    fn requested(&self, request: &NetworkRequest) -> Result<()>;

    /// The caller is about to reach into the sandbox. An error stops that.
    fn cross(&self, crossing: &Crossing) -> Result<()>;

    /// The caller has read a file out of a session. After an error, the caller does not get it.
    fn file_was_read(&self) -> Result<()>;

    /// A request or a command got this error.
    fn refused(&self, floor: &Floor, error: &Error) -> Result<()>;
}

/// The audit of one command. It is dropped unfinished if the command never starts.
pub trait CommandAudit: Send + Sync {
    /// Bytes of one of its streams. It does not block.
    fn saw(&self, direction: Direction, bytes: &[u8]);

    /// It has ended. Only the first call counts.
    fn finish(&self, result: &ExecutionResult) -> Result<()>;
}

/// The audit of one file that moves. None of its methods blocks.
pub trait FileAudit: Send {
    /// The next bytes of the file.
    fn saw(&mut self, bytes: &[u8]);

    /// All of it has moved.
    fn finish(self: Box<Self>, name: &Path);
}

/// A way in which the caller reaches into a sandbox, other than a command.
#[derive(Debug)]
pub enum Crossing {
    /// Connections to a server of the code's.
    Port {
        /// The sandbox's port.
        port: u16,
        /// Where the host listens for it, unless this is one connection of the caller's own.
        address: Option<SocketAddr>,
    },
    /// A request for a file at any path.
    File {
        /// What is done to it.
        action: &'static str,
        /// Its path, and for a rename the new one too.
        paths: Vec<PathBuf>,
        /// Who does it, if not the default user.
        user: Option<String>,
    },
    /// The sandbox's own files go to a store, or come from one.
    Stored {
        /// `snapshot`, `restore` or `save_image`.
        action: &'static str,
        /// The snapshot's id or the image's digest. It is not known before they are stored.
        digest: Option<String>,
    },
    /// The sandbox is about to import these modules, and to be saved as a template.
    Template {
        /// Their names.
        imports: Vec<String>,
        /// The backend's name.
        backend: String,
        /// The tier that was observed.
        tier: Tier,
    },
    /// The sandbox is a copy of another.
    Fork {
        /// That one's [id](SandboxAudit::id).
        parent: String,
        /// Whether it has that one's processes too.
        memory: bool,
    },
}

/// One of a command's streams. A file moves `In` or `Out`.
#[derive(Clone, Copy, Debug)]
pub enum Direction {
    /// Standard input.
    In,
    /// Standard output.
    Out,
    /// Standard error.
    Err,
}
