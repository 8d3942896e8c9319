//! The time for each run when callers never pause, with the sandboxes' removal.

use plimsoll::assure::Policy;
use plimsoll::{Plimsoll, PoolConfig, Request, Spec, Tier};

use super::{AMPLE, Fallible, Group, Rig, Sampler, TOP, only, sustain};

/// `pool` is how many sandboxes to keep ready.
fn sampler(
    rig: &Rig,
    sandbox: Plimsoll,
    spec: Spec,
    callers: u32,
    each: u32,
    pool: Option<usize>,
) -> Sampler {
    rig.sampler(async move || {
        let pool = match pool {
            Some(count) => Some(sandbox.pool(spec.clone(), PoolConfig::new(count)).await?),
            None => None,
        };
        let (own, request) = (
            sandbox.clone(),
            Request::from_parts(spec.clone(), plimsoll::Command::new("/bin/true")).timeout(AMPLE),
        );
        let run = move || {
            let (sandbox, request) = (own.clone(), request.clone());
            async move { Ok(sandbox.run(request).await?.success()) }
        };
        let finish = async {
            // It started full, so it must end full.
            if let Some(pool) = &pool {
                pool.filled().await?;
            }
            sandbox.drain().await;
            Ok(())
        };
        sustain(callers, each, run, finish).await
    })
}

/// Two callers for each CPU, and then one caller.
pub(super) fn pools(rig: &Rig, group: &mut Group) -> Fallible<()> {
    for (callers, who) in
        [(2 * std::thread::available_parallelism()?.get() as u32, ""), (1, ", one caller")]
    {
        for (pool, how) in [(None, ""), (Some(4), ", with a pool")] {
            for (tier, sandbox) in rig.tiers(&Tier::ALL) {
                let runs: u32 = if tier < Tier::Kernel { 100 } else { 8 };
                group.add(
                    format!("{tier}{who}{how}"),
                    sampler(rig, sandbox, Spec::new(), callers, runs.div_ceil(callers), pool),
                );
            }
        }
    }
    Ok(())
}

/// 16 callers. Each start is on the disk before its code runs.
pub(super) fn logged(rig: &Rig, group: &mut Group) -> Fallible<()> {
    for backend in rig.backends.iter().filter(|backend| backend.tier() <= Tier::Container) {
        let (tier, plain) = (backend.tier(), only(backend));
        let folder = tempfile::tempdir_in(format!("{TOP}/target"))?;
        let path = folder.path().join("policy.toml");
        plimsoll::assure::make_signing_key(folder.path().join("audit.key"))?;
        std::fs::write(
            &path,
            format!(
                "version = 1\n[audit]\nsigning_key = \"audit.key\"\nrequired = true\n[class.a]\nfloor = \"{tier}\"\ntimeout = \"5m\""
            ),
        )?;
        let governed =
            Plimsoll::builder(tier).backend(backend.clone()).policy(&Policy::load(path)?).build();
        group.add(tier.as_str(), sampler(rig, plain, Spec::new(), 16, 12, None));
        let mut sample = sampler(rig, governed, Spec::new().class("a"), 16, 12, None);
        group.add(format!("{tier}, with a signed log"), Box::new(move || (&folder, sample()).1));
    }
    Ok(())
}
