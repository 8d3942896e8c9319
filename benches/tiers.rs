//! Criterion's view of each measure, on whichever tiers launch here: `cargo bench --features assure --bench tiers [-- GROUP]`.
#![allow(clippy::print_stderr, reason = "it says what it leaves out")]

mod measures;

use std::time::Duration;

use criterion::{Criterion, SamplingMode};
use measures::{Fallible, GROUPS, Rig};

fn main() -> Fallible<()> {
    let usual = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(20));
    let (mut criterion, rig) =
        (usual.measurement_time(Duration::from_millis(200)).configure_from_args(), Rig::new()?);
    for &recipe in GROUPS {
        let group = rig.group(recipe)?;
        let mut benches = criterion.benchmark_group(group.name);
        benches.sampling_mode(SamplingMode::Flat);
        for (name, mut sampler) in group.measures {
            let mut sample = || sampler().unwrap_or_else(|why| panic!("{name}: {why}"));
            benches.bench_function(&name, |bencher| {
                bencher.iter_custom(|count| (0..count).map(|_| sample()).sum())
            });
        }
    }
    criterion.final_summary();
    Ok(())
}
