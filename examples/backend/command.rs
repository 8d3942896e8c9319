//! One command, and the host's end of `init.py`. Core calls its methods from several tasks at once, and may cancel them.

use std::ffi::OsString;
use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use plimsoll::backend::{Exit, Process, async_trait};
use plimsoll::{Error, ErrorKind, Output, Result, Termination};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixStream, unix::pipe};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinHandle;

const KILL: (&str, i32) = ("all", 9);

pub(crate) struct Running {
    stdin: Mutex<Option<pipe::Sender>>,
    output: Mutex<mpsc::Receiver<Output>>,
    /// Who is to get which signal.
    signals: mpsc::UnboundedSender<(&'static str, i32)>,
    ending: Mutex<JoinHandle<Termination>>,
}

impl Running {
    /// `parts` are the folder, the arguments and the variables. The command is killed when its sandbox is closed or dropped.
    pub(crate) async fn start(
        mut bwrap: tokio::process::Command,
        parts: [Vec<OsString>; 3],
        user: Option<u32>,
        mut is_closed: watch::Receiver<bool>,
    ) -> io::Result<Result<Running>> {
        let (init, far) = std::os::unix::net::UnixStream::pair()?;
        let mut bubble = bwrap.stdin(OwnedFd::from(far)).spawn()?;
        drop(bwrap);
        let [(stdin, own_in), (own_out, stdout), (own_err, stderr)] =
            [io::pipe()?, io::pipe()?, io::pipe()?];
        let streams: [OwnedFd; 3] = [stdin.into(), stdout.into(), stderr.into()];
        // Only their owner can open them again, as `/dev/stdout`.
        streams.iter().try_for_each(|pipe| std::os::unix::fs::fchown(pipe, user, user))?;
        let rights = [ControlMessage::ScmRights(&streams.each_ref().map(AsRawFd::as_raw_fd))];
        sendmsg::<()>(init.as_raw_fd(), &[IoSlice::new(b" ")], &rights, MsgFlags::empty(), None)?;
        drop(streams);

        init.set_nonblocking(true)?;
        let (from_init, mut to_init) = UnixStream::from_std(init)?.into_split();
        let as_text =
            |word: &OsString| String::from_iter(word.as_bytes().iter().copied().map(char::from));
        let parts = parts.map(|part| Vec::from_iter(part.iter().map(as_text)));
        to_init.write_all(format!("{}\n", serde_json::json!(parts)).as_bytes()).await?;
        let mut lines = BufReader::new(from_init.take(4096)).lines();
        let (kind, errno) = parse(lines.next_line().await?).ok_or(io::ErrorKind::UnexpectedEof)?;
        if kind != "started" {
            return Ok(Err(not_started(&kind, io::Error::from_raw_os_error(errno))));
        }

        let ((pass, output), (signals, mut asked)) = (mpsc::channel(4), mpsc::unbounded_channel());
        tokio::spawn(pump(
            pipe::Receiver::from_owned_fd(own_out.into())?,
            Output::Stdout,
            pass.clone(),
        ));
        tokio::spawn(pump(pipe::Receiver::from_owned_fd(own_err.into())?, Output::Stderr, pass));
        let ending = tokio::spawn(async move {
            let mut is_killed = false;
            let said = loop {
                let signal = tokio::select! {
                    line = lines.next_line() => break parse(line.unwrap_or_default()),
                    signal = asked.recv(), if !is_killed => signal.unwrap_or(KILL),
                    _ = is_closed.changed(), if !is_killed => KILL,
                };
                is_killed = signal == KILL;
                // If this fails, the next line is the last.
                let _ =
                    to_init.write_all(format!("{}\n", serde_json::json!(signal)).as_bytes()).await;
            };
            match (said, bubble.wait().await) {
                (Some((kind, code)), Ok(_)) if kind == "exited" => Termination::Exited { code },
                (Some((_, 9)), Ok(_)) if is_killed => Termination::Cancelled,
                (Some((_, signal)), Ok(_)) => Termination::Signaled { signal },
                _ => Termination::SandboxLost,
            }
        });
        let stdin = Some(pipe::Sender::from_owned_fd(own_in.into())?).into();
        Ok(Ok(Running { stdin, output: output.into(), signals, ending: ending.into() }))
    }
}

#[async_trait]
impl Process for Running {
    async fn write(&self, bytes: &[u8]) -> Result<()> {
        let closed = || Error::new(ErrorKind::Closed, "the program's input is closed");
        let mut stdin = self.stdin.lock().await;
        stdin.as_mut().ok_or_else(closed)?.write_all(bytes).await.map_err(|_| closed())
    }

    fn close_stdin(&self) {
        self.stdin.try_lock().into_iter().for_each(|mut stdin| *stdin = None);
    }

    async fn read(&self) -> Option<Output> {
        self.output.lock().await.recv().await
    }

    async fn wait(&self) -> Exit {
        (&mut *self.ending.lock().await).await.unwrap_or(Termination::SandboxLost).into()
    }

    fn kill(&self) {
        let _ = self.signals.send(KILL);
    }

    fn interrupt(&self) {
        let _ = self.signals.send(("first", 2));
    }

    fn signal(&self, signal: i32) -> bool {
        let _ = self.signals.send(("group", signal));
        true
    }
}

fn parse(line: Option<String>) -> Option<(String, i32)> {
    serde_json::from_str(&line?).ok()
}

fn not_started(step: &str, cause: io::Error) -> Error {
    let kind = match cause.kind() {
        _ if step == "no_folder" => ErrorKind::InvalidRequest,
        io::ErrorKind::ArgumentListTooLong => ErrorKind::InvalidRequest,
        io::ErrorKind::NotFound => ErrorKind::ProgramNotFound,
        _ => ErrorKind::ProgramNotExecutable,
    };
    Error::new(kind, format!("cannot start the command: {cause}")).nothing_ran()
}

async fn pump(
    mut pipe: pipe::Receiver,
    label: fn(Vec<u8>) -> Output,
    pass: mpsc::Sender<Output>,
) -> Option<()> {
    loop {
        let mut bytes = Vec::with_capacity(64 << 10);
        pipe.read_buf(&mut bytes).await.ok().filter(|count| *count > 0)?;
        pass.send(label(bytes)).await.ok()?;
    }
}
