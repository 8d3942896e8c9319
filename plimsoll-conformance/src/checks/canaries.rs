//! Things of the host's that the code must not reach. Each check plants its own.
//!
//! The same probes are then run without a wall, on fresh canaries. That control shows that each probe
//! works, so that a denial is the wall's doing.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;

use plimsoll_core::{Control, Danger, Request, Sandbox};
use tempfile::TempDir;

use super::python;
use crate::{Outcome, Skip, Subject, Suite, checks, is_root, open_folder};

const PLANT: &str = include_str!("../../data/plant.py");
const PROBE: &str = include_str!("../../data/probe.py");

/// Probes that some hosts deny by themselves, or lack the means for.
const HOST_DEPENDENT: [&str; 5] = ["xattr", "flags", "mptcp", "ptrace", "memory"];

pub(super) fn add(suite: Suite, label: &str, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, label, backend;
        files_outside_the_grants_are_out_of_reach,
        read_only_grants_cannot_be_changed,
        sockets_are_out_of_reach,
        processes_are_out_of_reach,
        root_that_keeps_its_uid_reaches_nothing_either,
        root_inside_reaches_nothing_either,
    )
}

async fn files_outside_the_grants_are_out_of_reach(subject: Subject) -> Outcome {
    out_of_reach(&subject, "outside", false).await
}

async fn read_only_grants_cannot_be_changed(subject: Subject) -> Outcome {
    subject.needs(Control::READ_ONLY_GRANTS)?;
    out_of_reach(&subject, "granted", false).await
}

async fn sockets_are_out_of_reach(subject: Subject) -> Outcome {
    out_of_reach(&subject, "sockets", false).await
}

async fn processes_are_out_of_reach(subject: Subject) -> Outcome {
    out_of_reach(&subject, "process", false).await
}

async fn root_that_keeps_its_uid_reaches_nothing_either(subject: Subject) -> Outcome {
    if !is_root() {
        return Err(Skip("the caller is not root".into()));
    }
    subject.needs(Control::READ_ONLY_GRANTS)?;
    out_of_reach(&subject, "outside granted sockets process", true).await
}

async fn root_inside_reaches_nothing_either(subject: Subject) -> Outcome {
    subject.needs(Control::USERS)?;
    no_canary_is_reached(&subject, |request| request.user("root")).await
}

/// Tries every canary, in a sandbox that `adjust` has changed.
pub async fn no_canary_is_reached(
    subject: &Subject,
    adjust: impl FnOnce(Request) -> Request,
) -> Outcome {
    probe(subject, "outside granted sockets process", false, adjust).await
}

async fn out_of_reach(subject: &Subject, groups: &str, as_root: bool) -> Outcome {
    probe(subject, groups, as_root, |request| request).await
}

async fn probe(
    subject: &Subject,
    groups: &str,
    as_root: bool,
    adjust: impl FnOnce(Request) -> Request,
) -> Outcome {
    // A template refuses grants where the backend would copy them.
    let has_no_grants =
        subject.needs(Control::LIVE_GRANTS).is_err() && subject.is_in_templates().await;
    let groups = match groups {
        "granted" if has_no_grants => return Err(Skip("its templates take no grants".into())),
        _ if has_no_grants => &groups.replace("granted ", ""),
        _ => groups,
    };
    // The canaries belong to whoever the code is, so that permissions stop nothing.
    let owner = (is_root() && !as_root).then_some(65534);

    let canaries = Canaries::plant(owner);
    let mut request = python(PROBE).args([groups, &canaries.addresses]);
    if groups.contains("granted") {
        request = request.read_only(canaries.folder.path().join("granted"));
    }
    request = as_root.then_some(Danger::HOST_ROOT).into_iter().fold(request, |r, d| r.danger(d));
    let walled = subject.output(adjust(request)).await;
    assert_eq!(probes(&walled, "reached"), BTreeSet::new());
    assert_eq!(canaries.touched(), "");

    let (canaries, work) = (Canaries::plant(owner), owned_folder(owner));
    let mut control = host_python(PROBE, owner);
    let control =
        control.args([groups, &canaries.addresses]).current_dir(work.path()).output().unwrap();
    let open = String::from_utf8(control.stdout).unwrap();
    let mut broken = probes(&open, "denied");
    broken.retain(|probe| !HOST_DEPENDENT.iter().any(|word| probe.contains(word)));
    assert!(broken.is_empty(), "these fail even without a wall: {broken:?}\n{open}");
    assert_eq!(open.lines().count(), walled.lines().count());
    assert_ne!(canaries.touched(), "");
    Ok(())
}

fn probes<'a>(report: &'a str, outcome: &str) -> BTreeSet<&'a str> {
    let lines = report.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    lines.filter(|words| words[1] == outcome).map(|words| words[0]).collect()
}

/// The process that plants the canaries, and is one itself.
struct Canaries {
    process: Child,
    report: BufReader<ChildStdout>,
    addresses: String,
    folder: TempDir,
}

impl Canaries {
    fn plant(owner: Option<u32>) -> Canaries {
        let (folder, mut command) = (owned_folder(owner), host_python(PLANT, owner));
        command.current_dir(folder.path()).process_group(0).env("CANARY", "secret");
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut report, mut addresses) =
            (BufReader::new(process.stdout.take().unwrap()), String::new());
        report.read_line(&mut addresses).unwrap();
        Canaries { process, report, addresses, folder }
    }

    /// What the canaries themselves noticed.
    fn touched(mut self) -> String {
        drop(self.process.stdin.take());
        let noticed = std::io::read_to_string(&mut self.report).unwrap();
        assert!(self.process.wait().unwrap().success(), "the canary process was killed");
        noticed
    }
}

impl Drop for Canaries {
    fn drop(&mut self) {
        // It removes its shared memory segment as it leaves.
        let _ = self.process.wait();
    }
}

fn owned_folder(owner: Option<u32>) -> TempDir {
    let folder = open_folder();
    std::os::unix::fs::chown(folder.path(), owner, owner).unwrap();
    folder
}

fn host_python(script: &str, user: Option<u32>) -> Command {
    let mut command = Command::new("python3");
    command.args(["-c", script]).env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin");
    user.map(|user| command.uid(user).gid(user));
    command
}
