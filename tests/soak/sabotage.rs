//! Kills a supervisor, a keeper or a runtime, of a sandbox that this process started.

use std::fs;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use plimsoll_conformance::Footprint;

const OWN: [&str; 4] = ["sandbox-init", "/runtime/runsc", "runsc-sandbox", "runsc-gofer"];

/// Waits until the sandbox with this token can be told from the others. Returns what it killed.
pub(crate) async fn kill_one(token: String, pick: usize) -> String {
    loop {
        let token = token.clone();
        match tokio::task::spawn_blocking(move || try_to_kill(&token, pick)).await.unwrap() {
            Some(victim) => return victim,
            None => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

fn try_to_kill(token: &str, pick: usize) -> Option<String> {
    let tree = |top| [vec![top], Footprint::descendants(top)].concat();
    let mut trees = Footprint::children().into_iter().map(tree);
    let tree = trees.find(|tree| tree.iter().any(|pid| shows(*pid, token)))?;
    let victims = tree.into_iter().filter_map(|pid| {
        let name = text(pid, "cmdline").split('\0').next()?.to_owned();
        // gVisor's helpers end by themselves, and have one thread.
        let is_lasting = name == OWN[0] || !text(pid, "status").contains("Threads:\t1\n");
        (OWN.contains(&&*name) && is_lasting).then_some((pid, name))
    });
    let victims = Vec::from_iter(victims);
    let (pid, name) = victims.get(pick % victims.len().max(1))?;
    kill(Pid::from_raw(*pid as i32), Signal::SIGKILL).ok()?;
    Some(format!("{name}, number {} of {victims:?}", pick % victims.len()))
}

/// Whether the process has this text in its command line or its mounts.
pub(crate) fn shows(pid: u32, token: &str) -> bool {
    ["cmdline", "mountinfo"].iter().any(|file| text(pid, file).contains(token))
}

pub(crate) fn all_processes() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

fn text(pid: u32, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into()
}
