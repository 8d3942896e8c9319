use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};

use super::admitted::Admitted;
use super::archive_task::ArchiveTask;
use super::file_request::{FileReply, FileRequest};
use crate::error::{Error, ErrorKind, Result};
use crate::isolation::{Administrator, Boundary, Node, Note, Tier};
use crate::outcome::Exit;
use crate::request::{Command, Entry, Name, TerminalSize, Tunnel};
use crate::resolve::Checkpoint;

/// A backend: something that can raise one kind of wall.
///
/// A backend is trusted code. Core compares what it declares with what it shows, and both with the
/// floor; it cannot see through a backend that lies about what it observed.
#[async_trait]
pub trait Sandbox: Send + Sync {
    /// The name that results and refusals give.
    fn name(&self) -> &str;

    /// The tier that this backend is built for. Below the floor, nothing else is called.
    fn tier(&self) -> Tier;

    /// What this backend can raise on this host: every control that it could apply.
    ///
    /// It is called before each launch, so keep what is costly to find out. An acceptance is pinned to
    /// its version, image, controls, evidence and files, so these change only when the wall does.
    /// [`ErrorKind::Unavailable`](crate::ErrorKind::Unavailable) lets the next backend try.
    async fn declare(&self) -> Result<Boundary>;

    /// Raises the wall, and observes it. None of the caller's code runs yet.
    ///
    /// An error of kind `Unavailable`, `Unsupported` or `FloorNotMet` that says that
    /// [nothing ran](crate::Error::nothing_ran) lets the next backend try.
    async fn open(&self, admitted: Admitted) -> Result<Box<dyn Instance>>;

    /// For Plimsoll's own backends: the nodes of its cluster that a sandbox can be put on now.
    #[doc(hidden)]
    async fn nodes(&self) -> Result<Vec<Node>> {
        Ok(Vec::new())
    }

    /// For Plimsoll's own backends: who may change those nodes, or their runtimes.
    #[doc(hidden)]
    async fn administrators(&self) -> Result<Vec<Administrator>> {
        Ok(Vec::new())
    }
}

#[async_trait]
impl<T: Sandbox + ?Sized> Sandbox for Arc<T> {
    fn name(&self) -> &str {
        T::name(self)
    }

    fn tier(&self) -> Tier {
        T::tier(self)
    }

    async fn declare(&self) -> Result<Boundary> {
        T::declare(self).await
    }

    async fn open(&self, admitted: Admitted) -> Result<Box<dyn Instance>> {
        T::open(self, admitted).await
    }

    async fn nodes(&self) -> Result<Vec<Node>> {
        T::nodes(self).await
    }

    async fn administrators(&self) -> Result<Vec<Administrator>> {
        T::administrators(self).await
    }
}

/// One open sandbox. Dropping it kills all that runs in it.
#[async_trait]
pub trait Instance: Send + Sync {
    /// What was observed of this very sandbox, before any of the caller's code ran.
    fn boundary(&self) -> &Boundary;

    /// Starts a command. Core feeds its input and applies its time and output limits.
    ///
    /// The backend applies its arguments, its variables and its folder. It gets a command with
    /// [`get_merge_stderr`](Command::get_merge_stderr), [`get_tty`](Command::get_tty), [`get_user`](Command::get_user) or
    /// [`get_keep_daemons`](Command::get_keep_daemons) only if it shows the control for that. Once the sandbox
    /// is closed, it fails with [`ErrorKind::Closed`].
    async fn spawn(&self, command: &Command) -> Result<Box<dyn Process>>;

    /// Makes `entry` in the working folder, with any missing parents. A file is read from `content`.
    ///
    /// Without this method and the next two, a request that moves files is told so.
    async fn put(
        &self,
        entry: &Entry,
        _content: &mut (dyn AsyncRead + Send + Unpin),
    ) -> Result<()> {
        Err(cannot("write", entry.path()))
    }

    /// Copies a regular file of at most `limit` bytes out, following no link. Returns its size.
    async fn get(
        &self,
        name: &Name,
        _limit: u64,
        _sink: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<u64> {
        Err(cannot("read", name.as_path()))
    }

    /// The files, folders and links directly in one folder of the working folder.
    async fn list(&self, folder: &Name) -> Result<Vec<Entry>> {
        Err(cannot("list", folder.as_path()))
    }

    /// The working folder's path, as the code sees it.
    fn working_folder(&self) -> &Path {
        Path::new(".")
    }

    /// For [`Control::FILE_ACCESS`](crate::Control::FILE_ACCESS): acts on a path as the code could, with its
    /// view and its permissions. An error keeps the operating system's as its source.
    async fn access(&self, path: &Path, request: FileRequest<'_>) -> Result<FileReply> {
        Err(cannot(request.verb(), path))
    }

    /// For [`Control::USERS`](crate::Control::USERS): as [`access`](Instance::access), with this user's permissions.
    async fn access_as(
        &self,
        _user: &str,
        path: &Path,
        request: FileRequest<'_>,
    ) -> Result<FileReply> {
        Err(cannot(request.verb(), path))
    }

    /// For Plimsoll's own backends: starts a process that packs or unpacks the sandbox's own files. If it fails,
    /// its standard error says why.
    #[doc(hidden)]
    async fn archive(&self, _task: ArchiveTask) -> Result<Box<dyn Process>> {
        Err(cannot("copy", self.working_folder()))
    }

    /// For Plimsoll's own backends: saves the running sandbox. A copy keeps its daemons, and the commands with
    /// these [ids](Process::id).
    #[doc(hidden)]
    async fn checkpoint(&self, _kept: Vec<u64>) -> Result<Checkpoint> {
        Err(cannot("copy", self.working_folder()))
    }

    /// For Plimsoll's own backends: takes a command that this copy has kept.
    #[doc(hidden)]
    fn adopt(&self, _id: u64) -> Option<Box<dyn Process>> {
        None
    }

    /// For Plimsoll's own backends: how often a checkpoint has begun or ended. While it is odd, nothing answers.
    #[doc(hidden)]
    fn pauses(&self) -> u64 {
        0
    }

    /// For Plimsoll's own backends: makes `user` the owner of each part of this name in the working folder.
    #[doc(hidden)]
    async fn give(&self, _name: &Path, _user: &str) -> Result<()> {
        Ok(())
    }

    /// The next connection that the code has made to [`Admitted::gateway`], or `None` for good.
    async fn accept(&self) -> Option<Box<dyn Tunnel>> {
        None
    }

    /// A connection to a server of the code's, on the sandbox's own loopback, if one listens there. It
    /// must never lead to the host's loopback.
    async fn connect(&self, _address: SocketAddr) -> Option<Box<dyn Tunnel>> {
        None
    }

    /// It is about to wait in a pool. Returns the bytes of memory that it holds, or else its limit counts.
    async fn park(&self) -> Option<u64> {
        None
    }

    /// For Plimsoll's own backends: as [`park`](Instance::park), if the pool knows its memory already.
    #[doc(hidden)]
    async fn park_unmeasured(&self) {
        self.park().await;
    }

    /// It leaves its pool, and its CPU time should count from now. Returns whether it is still alive.
    async fn unpark(&self) -> bool {
        true
    }

    /// For Plimsoll's own backends: a command of a session was stopped at the memory limit after running for `elapsed`. Makes room for
    /// the next command, or else closes the sandbox. The notes say what was lost.
    #[doc(hidden)]
    async fn recover(&self, _elapsed: Duration) -> Vec<Note> {
        Vec::new()
    }

    /// For Plimsoll's own backends: its one command has ended, and it is about to be closed.
    #[doc(hidden)]
    fn retire(&self) {}

    /// Kills all that runs, and returns once the sandbox is gone. It may be called again.
    async fn close(&self) -> Result<()>;
}

fn cannot(verb: &str, name: &Path) -> Error {
    let message = format!(
        "this backend cannot {verb} files ({name:?}): use another, or the standard streams"
    );
    Error::new(ErrorKind::Unsupported, message).nothing_ran()
}

/// One started command. Its methods are called from several tasks at once, and may be cancelled.
#[async_trait]
pub trait Process: Send + Sync {
    /// Writes to standard input, waiting while the program does not read.
    async fn write(&self, bytes: &[u8]) -> Result<()>;

    /// Ends standard input. No write is under way when it is called.
    fn close_stdin(&self);

    /// The next piece of output, or `None` once the command has ended and all of it was read.
    async fn read(&self) -> Option<Output>;

    /// Waits until the command and every process that it started are gone, but for daemons that it may
    /// keep. It is called once.
    async fn wait(&self) -> Exit;

    /// Checks what takes too long to count as the command's own time. It is called once, last.
    async fn review(&self, _exit: &mut Exit) {}

    /// Kills the command and every process that it started, which ends it as `Cancelled`.
    fn kill(&self);

    /// Sends SIGINT to the command's first process. Without it, a cell that times out loses its state.
    fn interrupt(&self) {}

    /// Sends a signal to the command's process group, and returns whether this backend can.
    fn signal(&self, _signal: i32) -> bool {
        false
    }

    /// Changes the size of the command's terminal.
    fn resize(&self, _size: TerminalSize) {}

    /// For Plimsoll's own backends: this command is a lasting shell, about to be given a call. From now on,
    /// [`interrupt`](Process::interrupt) ends the children that it starts, and then the shell gets `SIGVTALRM`.
    #[doc(hidden)]
    fn mark_children(&self) {}

    /// For Plimsoll's own backends: names the command, in its sandbox and in the copies of that.
    #[doc(hidden)]
    fn id(&self) -> u64 {
        0
    }

    /// For Plimsoll's own backends: this command is an interpreter, and is about to be given a cell that may take `timeout`.
    #[doc(hidden)]
    fn begin_cell(&self, _timeout: Duration) {}

    /// For Plimsoll's own backends: the cell has ended, and the interpreter lives on. Adds what [`wait`](Process::wait) and
    /// [`review`](Process::review) would have found, had the cell been a command.
    #[doc(hidden)]
    async fn end_cell(&self, _exit: &mut Exit) {}
}

/// A piece of a command's output. Pieces can split a character.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    /// Bytes from standard output.
    Stdout(Vec<u8>),
    /// Bytes from standard error.
    Stderr(Vec<u8>),
}
