//! The soak itself. `PLIMSOLL_SOAK_RUNS` and `PLIMSOLL_SOAK_SEED` make it longer, and different.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use fastrand::Rng;
use plimsoll::{ErrorKind, Plimsoll, PoolConfig, Spec, Tier};
use plimsoll_conformance::{Footprint, Outcome, Subject, eventually, open_folder};
use tokio::task::JoinSet;

use crate::backends::Setup;
use crate::fates::{FATES, Run};
use crate::sabotage;

const AT_ONCE: usize = 32;
const HANG: Duration = Duration::from_secs(240);
/// How much the allocator may keep, beyond what it held after the first fifth.
const SLACK_KIB: u64 = 24 << 10;

pub(crate) async fn mixed_runs_get_their_own_verdicts_and_leave_nothing(_: Subject) -> Outcome {
    let setting =
        |name, usual| std::env::var(name).map_or(usual, |text| text.parse::<u64>().unwrap());
    let (runs, seed) =
        (setting("PLIMSOLL_SOAK_RUNS", 300).max(10), setting("PLIMSOLL_SOAK_SEED", 1));
    let (state, mark) = (open_folder(), format!("soak{}x", std::process::id()));
    let tiers = available(state.path()).await;
    let (before, held) = (Footprint::take(state.path()), (descriptors(), mounts()));
    let mut pools = Vec::new();
    for (_, sandbox) in &tiers {
        pools.push(sandbox.pool(Spec::new(), PoolConfig::new(2)).await.unwrap());
    }

    let (mut rng, mut running, began) = (Rng::with_seed(seed), JoinSet::new(), Instant::now());
    let (mut counts, mut memory) = (BTreeMap::<_, u32>::new(), Vec::new());
    for number in 1..=runs {
        // gVisor's launch costs thirty times as much, so it gets half as many.
        let weighted =
            tiers.iter().flat_map(|one| vec![one; if one.0 < Tier::Kernel { 2 } else { 1 }]);
        let (tier, sandbox) = rng.choice(Vec::from_iter(weighted)).unwrap().clone();
        let fate = rng.choice(FATES).unwrap();
        let run = Run { sandbox, tier, token: format!("{mark}{number}y"), rng: rng.fork() };
        for key in [tier.to_string(), format!("{fate:?}")] {
            *counts.entry(key).or_default() += 1;
        }
        running.spawn(async move {
            let ended = tokio::time::timeout(HANG, tokio::spawn(run.meet(fate))).await;
            (!matches!(ended, Ok(Ok(()))))
                .then(|| format!("run {number}, {fate:?} on {tier}: {ended:?}"))
        });
        while running.len() >= if number == runs { 1 } else { AT_ONCE } {
            assert_eq!(running.join_next().await.unwrap().unwrap(), None, "with seed {seed}");
        }
        memory.extend(number.is_multiple_of(runs / 10).then(resident_kib));
    }
    println!(
        "\n{runs} runs in {:.0?}: {counts:?}\nresident KiB at each tenth: {memory:?}",
        began.elapsed()
    );

    for pool in pools {
        pool.close().await;
    }
    eventually("all was removed", || Footprint::take(state.path()).is_within(&before)).await;
    eventually("no process was left", || {
        !sabotage::all_processes().any(|pid| sabotage::shows(pid, &mark))
    })
    .await;
    eventually("no descriptor or mount was left", || (descriptors(), mounts()) == held).await;
    assert!(memory[9] < memory[1] + SLACK_KIB, "{memory:?}");
    Ok(())
}

/// The tiers that launch here. One that is required and does not fails its own checks.
async fn available(state: &std::path::Path) -> Vec<(Tier, Plimsoll)> {
    let mut tiers = Vec::new();
    // Thirty-two guests at once are no bounded load. The vm tier's faults are in `tests/vm.rs`.
    for usual in Plimsoll::built_in().into_iter().filter(|backend| backend.tier() < Tier::Vm) {
        let backend = Setup::default().backend(usual.name(), state);
        let sandbox = Plimsoll::builder(usual.tier()).backend(backend).build();
        match sandbox.check().await.remove(0).outcome {
            Ok(_) => tiers.push((usual.tier(), sandbox)),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}"),
        }
    }
    tiers
}

fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

fn mounts() -> String {
    fs::read_to_string("/proc/self/mountinfo").unwrap()
}

fn resident_kib() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let figure = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    figure.trim_end_matches("kB").trim().parse().unwrap()
}
