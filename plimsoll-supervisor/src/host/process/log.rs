use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::runtime::Runtime;

const MAX_READ_BYTES: u64 = 64 << 10;

/// What a runtime prints. It is kept in memory, apart from the code's output.
#[derive(Debug)]
pub struct Log(File);

impl Log {
    /// An empty log.
    pub fn new() -> io::Result<Log> {
        let memory = File::from(memfd_create(c"runtime-log", MFdFlags::MFD_CLOEXEC)?);
        fcntl(&memory, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        Ok(Log(memory))
    }

    /// Runs short commands side by side with no variables, and returns all that each printed.
    pub fn ask<const N: usize>(commands: [Command; N]) -> io::Result<[String; N]> {
        let started = commands.map(|mut command| {
            let log = Log::new()?;
            command.env_clear().current_dir("/").stdout(log.stream()?).stderr(log.stream()?);
            io::Result::Ok((
                Runtime::start(move |stdin| Ok(command.stdin(stdin).spawn()?.id()))?,
                log,
            ))
        });
        let mut failure = None;
        let answers = started.map(|started| {
            let ended = started.and_then(|(mut runtime, log)| {
                runtime.end_within(Duration::from_secs(20)).map(|()| log.text())
            });
            ended.map_err(|cause| failure = Some(cause)).unwrap_or_default()
        });
        failure.map_or(Ok(answers), Err)
    }

    /// The first few lines that are `telling`, safe to show. A stack or an echo follows those.
    pub fn quote(&self, telling: impl Fn(&str) -> bool) -> String {
        let text = self.text();
        let lines =
            text.lines().map(str::trim).filter(|line| !line.is_empty() && telling(line)).take(4);
        let lines: Vec<_> =
            lines.map(|line| format!("{:?}", line.chars().take(400).collect::<String>())).collect();
        if lines.is_empty() { "nothing".to_owned() } else { lines.join(", ") }
    }

    /// The last of what was printed.
    fn text(&self) -> String {
        let length = self.0.metadata().map_or(0, |found| found.len());
        let mut bytes = vec![0; length.min(MAX_READ_BYTES) as usize];
        let count = self.0.read_at(&mut bytes, length.saturating_sub(MAX_READ_BYTES)).unwrap_or(0);
        String::from_utf8_lossy(&bytes[..count]).into_owned()
    }

    /// An output stream for a process, which adds to this log.
    pub fn stream(&self) -> io::Result<OwnedFd> {
        self.0.try_clone().map(OwnedFd::from)
    }
}
