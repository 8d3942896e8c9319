//! From the call to the result, for programs that do nothing.

use std::hint::black_box;
use std::time::Duration;

use plimsoll::{Cell, Command, Language, Plimsoll, PoolConfig, Request, Spec, Tier};

use super::peers::{self, settle};
use super::{AMPLE, Fallible, Group, Rig, Sampler, timed};

fn nothing() -> Request {
    Request::new("/bin/true").timeout(AMPLE)
}

fn snippet() -> Cell {
    Cell::python("print(6 * 7)").timeout(AMPLE)
}

fn cold(rig: &Rig, sandbox: Plimsoll) -> Sampler {
    rig.sampler(async move || timed(sandbox.run(nothing())).await)
}

/// Each sample waits until the pool is full again, as it is between an agent's calls.
fn pooled(rig: &Rig, sandbox: Plimsoll, python: bool) -> Fallible<Sampler> {
    let config = PoolConfig::new(2);
    let config = if python { config.interpreter(Language::Python, [""; 0]) } else { config };
    let pool = rig.runtime.block_on(sandbox.pool(Spec::new(), config))?;
    Ok(rig.sampler(async move || {
        let took = match python {
            true => timed(async { Ok(sandbox.eval(Spec::new(), snippet()).await?.result) }).await,
            false => timed(sandbox.run(nothing())).await,
        };
        pool.filled().await?;
        took
    }))
}

fn add_tiers(rig: &Rig, group: &mut Group, tiers: &[Tier]) -> Fallible<()> {
    for ((tier, sandbox), (_, apart)) in rig.tiers(tiers).into_iter().zip(rig.tiers(tiers)) {
        let session = rig.runtime.block_on(sandbox.session(Spec::new()))?;
        // By now the vm tier has launched twice, and so restores.
        let how = if tier == Tier::Vm { "from a snapshot" } else { "cold" };
        group.add(format!("{tier}, {how}"), cold(rig, sandbox));
        group.add(format!("{tier}, from a pool"), pooled(rig, apart, false)?);
        let command = || Command::new("/bin/true").timeout(AMPLE);
        group.add(
            format!("{tier}, in a session"),
            rig.sampler(async move || timed(session.run(command())).await),
        );
    }
    Ok(())
}

pub(super) fn brief(rig: &Rig, group: &mut Group) -> Fallible<()> {
    group.add("plain spawn", peers::plain(&["/bin/true"]));
    group.add_peer("bwrap", peers::bwrap());
    group.add_peer("runc run", peers::run("runc"));
    group.add_peer("plimsoll run", peers::command());
    add_tiers(rig, group, &[Tier::Process, Tier::Container])
}

pub(super) fn heavy(rig: &Rig, group: &mut Group) -> Fallible<()> {
    group.add_peer("runsc run", peers::run("runsc"));
    group.add_peer("runsc exec", peers::runsc_exec());
    if !rig.tiers(&[Tier::Vm]).is_empty() {
        // A new backend has no snapshot yet.
        let boot = async || timed(Plimsoll::new(Tier::Vm).run(nothing())).await;
        group.add("vm, booted", rig.sampler(boot));
    }
    add_tiers(rig, group, &[Tier::Kernel, Tier::Vm])
}

pub(super) fn python(rig: &Rig, group: &mut Group) -> Fallible<()> {
    let words = ["/usr/bin/python3", "-c", "print(6 * 7)"];
    group.add_peer("python3 -c", Ok(peers::plain(&words)));
    for ((tier, sandbox), (_, apart)) in
        rig.tiers(&Tier::ALL).into_iter().zip(rig.tiers(&Tier::ALL))
    {
        let run = async move || {
            timed(sandbox.run(Request::new(words[0]).args(&words[1..]).timeout(AMPLE))).await
        };
        group.add(format!("{tier}, cold"), rig.sampler(run));
        group.add(format!("{tier}, snippet from a pool"), pooled(rig, apart, true)?);
    }
    Ok(())
}

/// Gives `run` a burden that takes long to take on, and so keeps it for some samples in a row.
fn burdened<T: 'static>(
    mut run: Sampler,
    mut take_on: impl FnMut() -> Fallible<T> + 'static,
) -> Sampler {
    let mut taken: Vec<Duration> = Vec::new();
    Box::new(move || {
        if taken.is_empty() {
            let burden = take_on()?;
            std::thread::sleep(Duration::from_millis(200));
            taken = (0..10).map(|_| (settle(), run()).1).collect::<Fallible<_>>()?;
            drop(burden);
            std::thread::sleep(Duration::from_millis(300));
        }
        Ok(taken.pop().unwrap_or_default())
    })
}

pub(super) fn large_host(rig: &Rig, group: &mut Group) -> Fallible<()> {
    for (tier, sandbox) in rig.tiers(&[Tier::Process, Tier::Container]) {
        group.add(format!("{tier}, small host"), burdened(cold(rig, sandbox.clone()), || Ok(())));
        let fill = || Ok(black_box(vec![1_u8; 2 << 30]));
        group.add(format!("{tier}, 2 GiB resident"), burdened(cold(rig, sandbox), fill));
    }
    Ok(())
}

pub(super) fn crowded(rig: &Rig, group: &mut Group) -> Fallible<()> {
    for (tier, sandbox) in rig.tiers(&[Tier::Container]) {
        group.add(format!("{tier}, none open"), burdened(cold(rig, sandbox.clone()), || Ok(())));
        let (runtime, own) = (rig.runtime.clone(), sandbox.clone());
        let open = move || {
            Ok((0..200)
                .map(|_| runtime.block_on(own.session(Spec::new())))
                .collect::<Result<Vec<_>, _>>()?)
        };
        group.add(format!("{tier}, 200 open"), burdened(cold(rig, sandbox), open));
    }
    Ok(())
}
