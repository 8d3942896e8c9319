//! The soak itself. `PLIMSOLL_SOAK_RUNS` and `PLIMSOLL_SOAK_SEED` make it longer, and different.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use plimsoll::image::Store;
use plimsoll::{PoolConfig, Spec};
use plimsoll_conformance::{Footprint, Outcome, Subject, eventually, open_folder};
use tokio::task::JoinSet;

use crate::fates::{Fate, Run};
use crate::sabotage;
use crate::walls::Wall;

const HANG: Duration = Duration::from_secs(500);
/// How much the allocator may keep, beyond what it held after the first fifth.
const SLACK_KIB: u64 = 24 << 10;

pub(crate) async fn mixed_runs_get_their_own_verdicts_and_leave_nothing(_: Subject) -> Outcome {
    let setting =
        |name, usual| std::env::var(name).map_or(usual, |text| text.parse::<u64>().unwrap());
    let (runs, seed) =
        (setting("PLIMSOLL_SOAK_RUNS", 300).max(10), setting("PLIMSOLL_SOAK_SEED", 1));
    let (state, mark) = (open_folder(), format!("soak{}x", std::process::id()));
    let (at_once, stored) = (setting("PLIMSOLL_SOAK_AT_ONCE", 32) as usize, open_folder());
    let before = Footprint::take(state.path());
    let walls = Wall::available(state.path(), &Store::open(stored.path()).unwrap()).await;
    let held = (descriptors(), mounts());
    let mut pools = Vec::new();
    for same in walls.chunk_by(Arc::ptr_eq) {
        pools.push(same[0].sandbox.pool(Spec::new(), PoolConfig::new(2)).await.unwrap());
    }

    let (mut rng, mut running, began) = (Rng::with_seed(seed), JoinSet::new(), Instant::now());
    let (mut counts, mut memory) = (BTreeMap::<_, u32>::new(), Vec::new());
    for number in 1..=runs {
        let wall = rng.choice(&walls).unwrap().clone();
        let (tier, fate) = (wall.tier, Fate::choose(&wall, &mut rng));
        let run = Run { wall, token: format!("{mark}{number}y"), rng: rng.fork() };
        for key in fate.names().into_iter().chain([tier.to_string()]) {
            *counts.entry(key).or_default() += 1;
        }
        running.spawn(async move {
            let ended = tokio::time::timeout(HANG, tokio::spawn(run.meet(fate))).await;
            (!matches!(ended, Ok(Ok(()))))
                .then(|| format!("run {number}, {fate:?} on {tier}: {ended:?}"))
        });
        while running.len() >= if number == runs { 1 } else { at_once } {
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
    // A backend keeps its templates, and on the vm tier a booted guest of each size.
    drop(walls);
    eventually("all was removed", || Footprint::take(state.path()).is_within(&before)).await;
    eventually("no process was left", || {
        !sabotage::all_processes().any(|pid| sabotage::shows(pid, &mark))
    })
    .await;
    eventually("no descriptor or mount was left", || descriptors() <= held.0 && mounts() == held.1)
        .await;
    assert!(memory[9] < memory[1] + SLACK_KIB, "{memory:?}");
    Ok(())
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
