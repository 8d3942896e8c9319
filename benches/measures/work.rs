//! Work in a sandbox that is already open, against the same work with no sandbox.

use std::io::Read;
use std::process::Stdio;
use std::time::{Duration, Instant};

use plimsoll::{Command, Explain, Spec, Tier};

use super::{Fallible, Group, Rig, peers, timed};

const AMPLE: Duration = Duration::from_secs(3600);
const FLOOD: [&str; 6] =
    ["dd", "if=/dev/zero", "bs=64K", "count=16K", "status=none", "iflag=fullblock"];

fn inside(rig: &Rig, group: &mut Group, words: &'static [&'static str]) -> Fallible<()> {
    for (tier, sandbox) in rig.tiers(&Tier::ALL) {
        let session = rig.runtime.block_on(sandbox.session(Spec::new()))?;
        // Nothing is kept, and the caller is handed every piece.
        let command = || {
            Command::new(words[0])
                .args(&words[1..])
                .timeout(AMPLE)
                .max_output(0)
                .output_ceiling(u64::MAX)
        };
        group.add(tier.as_str(), rig.sampler(async move || timed(session.run(command())).await));
    }
    Ok(())
}

fn compare(rig: &Rig, group: &mut Group, words: &'static [&'static str]) -> Fallible<()> {
    group.add_peer("no sandbox", Ok(peers::plain(words)));
    inside(rig, group, words)
}

/// 1 GiB of output.
pub(super) fn stream(rig: &Rig, group: &mut Group) -> Fallible<()> {
    let plain = || {
        let (began, mut piece) = (Instant::now(), vec![0; 64 << 10]);
        let mut child = std::process::Command::new(FLOOD[0])
            .args(&FLOOD[1..])
            .stdout(Stdio::piped())
            .spawn()?;
        let mut pipe = child.stdout.take().ok_or("no pipe")?;
        while pipe.read(&mut piece)? > 0 {}
        Ok(child.wait().map(|_| began.elapsed())?)
    };
    group.add("no sandbox", Box::new(plain));
    inside(rig, group, &FLOOD)
}

/// `/bin/true`, as a command and as a call to the lasting shell.
pub(super) fn shell(rig: &Rig, group: &mut Group) -> Fallible<()> {
    for (tier, sandbox) in rig.tiers(&Tier::ALL) {
        let open = || rig.runtime.block_on(sandbox.session(Spec::new()));
        let (one, other) = (open()?, open()?);
        let command = async move || timed(one.run(Command::new("/bin/true"))).await;
        group.add(format!("{tier}, a command"), rig.sampler(command));
        let call = async move || timed(other.shell("/bin/true")).await;
        group.add(format!("{tier}, the lasting shell"), rig.sampler(call));
    }
    Ok(())
}

/// 64 MiB into a file, and out again.
pub(super) fn files(rig: &Rig, group: &mut Group) -> Fallible<()> {
    let (bytes, folder) = (std::rc::Rc::new(vec![7; 64 << 20]), tempfile::tempdir()?);
    let own = bytes.clone();
    let plain = move || {
        let (began, path) = (Instant::now(), folder.path().join("file"));
        let took = std::fs::write(&path, &*own)
            .and_then(|()| std::fs::read(&path))
            .map(|_| began.elapsed())?;
        Ok(std::fs::remove_file(path).map(|()| took)?)
    };
    group.add("no sandbox", Box::new(plain));
    for (tier, sandbox) in rig.tiers(&Tier::ALL) {
        let bytes = bytes.clone();
        let sample = async move || {
            let (session, began) = (sandbox.session(Spec::new()).await?, Instant::now());
            session.write_file("file", &*bytes).await?;
            let took = session.read_file("file").await.map(|_| began.elapsed())?;
            Ok(session.close().await.map(|()| took)?)
        };
        group.add(tier.as_str(), rig.sampler(sample));
    }
    Ok(())
}

pub(super) fn cpu(rig: &Rig, group: &mut Group) -> Fallible<()> {
    compare(rig, group, &["/usr/bin/python3", "-c", "sum(n * n for n in range(5_000_000))"])
}

/// 200,000 system calls.
pub(super) fn syscalls(rig: &Rig, group: &mut Group) -> Fallible<()> {
    compare(
        rig,
        group,
        &["dd", "if=/dev/zero", "of=/dev/null", "bs=1", "count=100000", "status=none"],
    )
}

/// 2,000 files are made, read and removed, in the folder that the argument names or else in `TMPDIR`.
const SMALL_FILES: &str = "
import pathlib, sys, tempfile
with tempfile.TemporaryDirectory(dir=sys.argv[1] or None) as folder:
    for n in range(2000):
        pathlib.Path(folder, str(n)).write_text('x' * 1000)
    assert all(path.read_text() for path in pathlib.Path(folder).iterdir())";

pub(super) fn small_files(rig: &Rig, group: &mut Group) -> Fallible<()> {
    compare(rig, group, &["/usr/bin/python3", "-c", SMALL_FILES, ""])
}

/// The process tier must redirect each of these paths.
pub(super) fn small_files_in_tmp(rig: &Rig, group: &mut Group) -> Fallible<()> {
    compare(rig, group, &["/usr/bin/python3", "-c", SMALL_FILES, "/tmp"])
}

/// In a new folder of a grant that has a hidden file. At the process tier, the broker makes each call.
pub(super) fn small_files_beside_hidden(rig: &Rig, group: &mut Group) -> Fallible<()> {
    let project = std::rc::Rc::new(tempfile::tempdir()?);
    let (top, hidden) =
        (project.path().to_str().ok_or("TMPDIR is not UTF-8")?, project.path().join(".env"));
    std::fs::write(&hidden, "")?;
    let words = ["/usr/bin/python3", "-c", SMALL_FILES, top];
    group.add_peer("no sandbox", Ok(peers::plain(&words)));
    for (tier, sandbox) in rig.tiers(&Tier::ALL) {
        let session =
            rig.runtime.block_on(sandbox.session(Spec::new().writable(top).hide(&hidden)))?;
        let (command, project) =
            (Command::new(words[0]).args(&words[1..]).timeout(AMPLE), project.clone());
        let sample = async move || timed(session.run(command.clone().cwd(project.path()))).await;
        group.add(tier.as_str(), rig.sampler(sample));
    }
    Ok(())
}

/// Python starts and imports some of its library, with and without the tracer.
pub(super) fn explain(rig: &Rig, group: &mut Group) -> Fallible<()> {
    for (tier, sandbox) in rig.tiers(&Tier::ALL) {
        let explained = Spec::new().explain(Explain::ForCaller);
        for (name, spec) in [("plain", Spec::new()), ("explained", explained)] {
            let session = rig.runtime.block_on(sandbox.session(spec))?;
            let command = || Command::new("/usr/bin/python3").args(["-c", "import asyncio, json"]);
            let run = async move || timed(session.run(command())).await;
            group.add(format!("{tier}, {name}"), rig.sampler(run));
        }
    }
    Ok(())
}
