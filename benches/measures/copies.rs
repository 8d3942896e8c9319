//! A writable root, snapshots and forks.

use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use plimsoll::image::Store;
use plimsoll::{Cell, Request, Spec, Tier};

use super::packages::python_with;
use super::{Fallible, Group, Rig, TOP, timed};

/// A cold launch on a Debian image. `lab/run --fetch` builds it.
pub(super) fn writable_root(rig: &Rig, group: &mut Group) -> Fallible<()> {
    let (folder, debian) =
        (Rc::new(tempfile::tempdir()?), Path::new(TOP).join("target/lab/root.tar"));
    let imported = Store::open(folder.path())?.import(debian, "debian");
    let Ok(image) = imported.inspect_err(|why| eprintln!("writable roots are left out: {why}"))
    else {
        return Ok(());
    };
    for (tier, sandbox) in rig.tiers(&[Tier::Container, Tier::Kernel]) {
        let plain = Request::new("/bin/true").image(image.clone());
        let writable = plain.clone().writable_root();
        for (name, request) in [
            ("read-only", plain),
            ("writable", writable.clone()),
            ("writable, as root", writable.user("root")),
        ] {
            let (sandbox, folder) = (sandbox.clone(), folder.clone());
            let run = async move || {
                let _store_stays = &folder;
                timed(sandbox.run(request.clone())).await
            };
            group.add(format!("{tier}, {name}"), rig.sampler(run));
        }
    }
    Ok(())
}

/// Ten files, in a store on the disk of the build folder.
pub(super) fn snapshot(rig: &Rig, group: &mut Group) -> Fallible<()> {
    for (tier, sandbox) in rig.tiers(&[Tier::Container, Tier::Kernel]) {
        for megabytes in [0, 10, 100] {
            let (folder, session) = (
                tempfile::tempdir_in(format!("{TOP}/target"))?,
                rig.runtime.block_on(sandbox.session(Spec::new()))?,
            );
            let fill =
                format!("for n in $(seq 10); do head -c {megabytes}00000 /dev/urandom > $n; done");
            rig.runtime.block_on(timed(session.shell(fill)))?;
            let take = async move || {
                let (store, began) = (Store::open(folder.path())?, Instant::now());
                let (snapshot, took) = (session.snapshot(&store).await?, began.elapsed());
                Ok(store.remove_snapshot(snapshot.id()).map(|()| took)?)
            };
            group.add(format!("{tier}, {megabytes} MB"), rig.sampler(take));
        }
    }
    Ok(())
}

/// Each is timed to the answer of a first cell that uses pandas.
pub(super) fn fork(rig: &Rig, group: &mut Group) -> Fallible<()> {
    let spec = Spec::new().python(python_with("pandas")?);
    let cell = || {
        Cell::python("import pandas; pandas.Series([6]).sum()").timeout(Duration::from_secs(120))
    };
    for (tier, sandbox) in rig.tiers(&[Tier::Kernel]) {
        let original = Rc::new(rig.runtime.block_on(sandbox.session(spec.clone()))?);
        rig.runtime.block_on(original.eval(cell()))?;
        for (name, is_fork) in [("a new session", false), ("a fork", true)] {
            let (sandbox, original, spec) = (sandbox.clone(), original.clone(), spec.clone());
            let sample = async move || {
                let began = Instant::now();
                let session = if is_fork {
                    original.fork().await
                } else {
                    sandbox.session(spec.clone()).await
                }?;
                let (answer, took) = (session.eval(cell()).await?, began.elapsed());
                session.close().await?;
                answer.traceback.map_or(Ok(took), |why| Err(why.into()))
            };
            group.add_peer(&format!("{tier}, {name}"), Ok(rig.sampler(sample)));
        }
    }
    Ok(())
}
