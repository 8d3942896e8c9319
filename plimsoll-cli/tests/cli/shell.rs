//! Starts the command as a shell would.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use plimsoll_conformance::{Footprint, Subject, open_folder};
use tempfile::TempDir;

/// A folder to work in, with a state folder of its own.
pub(crate) struct Shell {
    pub(crate) here: TempDir,
    pub(crate) state: TempDir,
    pub(crate) wall: [String; 2],
}

pub(crate) struct Ran {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Shell {
    pub(crate) fn new(subject: &Subject) -> Shell {
        let wall = [
            format!("--backend={}", subject.backend.name()),
            format!("--floor={}", subject.tier()),
        ];
        Shell { here: open_folder(), state: open_folder(), wall }
    }

    /// Beside the test's own executable, so that both can be copied to another machine.
    pub(crate) fn program() -> PathBuf {
        std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("plimsoll")
    }

    pub(crate) fn bare(&self, arguments: &str) -> Command {
        let mut command = Command::new(Shell::program());
        command.current_dir(self.here.path()).env("PLIMSOLL_STATE_DIR", self.state.path());
        command.args(arguments.split_whitespace()).stdin(Stdio::null());
        command
    }

    pub(crate) fn command(&self, flags: &str, script: &str) -> Command {
        let mut command = self.bare(&format!("run {} {flags}", self.wall.join(" ")));
        command.args(["--", "sh", "-c", script]);
        command
    }

    pub(crate) fn run(&self, flags: &str, script: &str) -> Ran {
        finish(&mut self.command(flags, script))
    }

    /// Starts a command with a child in another session, and lists all processes of its sandbox.
    pub(crate) fn start_tree(&self) -> (Child, Vec<u32>) {
        let mut command = self.command("--timeout 5m", "setsid sleep 300 & echo up; sleep 300");
        let mut host = command.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(host.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        let processes = Footprint::descendants(host.id());
        assert!(!processes.is_empty());
        (host, processes)
    }
}

pub(crate) fn finish(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        status: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

/// Sends the signal of this name to a process that the test started.
pub(crate) fn signal(name: &str, process: &Child) {
    let script = format!("kill -{name} {}", process.id());
    assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
}
