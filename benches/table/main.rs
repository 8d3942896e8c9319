//! Prints every figure of `docs/performance.md`, and draws its chart.
//!
//! `cargo bench --features assure --bench table [-- GROUP...]`. The measures of a group are sampled in turn, so that
//! whatever else the machine does falls on all of them alike.
#![allow(clippy::print_stdout, clippy::print_stderr, reason = "its output is its job")]

mod chart;
#[path = "../measures/mod.rs"]
mod measures;
mod targets;

use std::time::{Duration, Instant};

use measures::{Fallible, GROUPS, Group, Rig};
use plimsoll::{Cell, Language, Plimsoll, PoolConfig, Spec, Tier};

/// A group gets at least the fewest rounds, and then more until its time is up.
const ROUNDS: (usize, usize) = (5, 300);
const TIME: Duration = Duration::from_secs(15);

/// The samples of one measure, in order of size.
pub(crate) struct Figure {
    group: &'static str,
    name: String,
    samples: Vec<Duration>,
}

impl Figure {
    fn millis(&self, percentile: usize) -> f64 {
        self.samples[(self.samples.len() * percentile).div_ceil(100) - 1].as_secs_f64() * 1000.0
    }
}

fn main() -> Fallible<()> {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|word| word == name);
    let known = Vec::from_iter(GROUPS.iter().map(|(name, _)| *name));
    if let Some(word) =
        wanted.iter().find(|word| *word != "idle" && !known.contains(&word.as_str()))
    {
        return Err(format!("unknown group {word}: use idle, {}", known.join(", ")).into());
    }
    let (rig, mut figures) = (Rig::new()?, Vec::new());
    println!(
        "| Group | Measure | p50, ms | p99, ms | Ratio to the group's first | Samples |\n|---|---|---|---|---|---|"
    );
    for recipe in GROUPS.iter().copied().filter(|(name, _)| is_wanted(name)) {
        let (sampled, before) = (sample(rig.group(recipe)?)?, figures.len());
        figures.extend(sampled);
        for figure in &figures[before..] {
            let Figure { group, name, samples } = figure;
            let (middle, worst, count) = (figure.millis(50), figure.millis(99), samples.len());
            let ratio = middle / figures[before].millis(50);
            let rate = if ["sustained", "logged", "pandas"].contains(group) {
                format!(" ({:.0} a second)", 1000.0 / middle)
            } else {
                String::new()
            };
            println!(
                "| {group} | {name} | {middle:.2}{rate} | {worst:.2} | {ratio:.2} | {count} |"
            );
        }
    }
    targets::print(&figures);
    if is_wanted("idle") {
        print_idle(&rig)?;
    }
    if wanted.is_empty() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/performance.svg");
        std::fs::write(path, chart::draw(&figures))?;
    }
    Ok(())
}

fn sample(mut group: Group) -> Fallible<Vec<Figure>> {
    let figure = |(name, _): &(String, _)| Figure {
        group: group.name,
        name: name.clone(),
        samples: Vec::new(),
    };
    let (mut figures, mut began): (Vec<_>, _) =
        (group.measures.iter().map(figure).collect(), Instant::now());
    let (count, peak) = (figures.len(), reset_peak());
    for round in 0..=ROUNDS.1 {
        // A measure is not always the one that follows another's clean-up.
        let mut order: Vec<_> = (0..count).collect();
        let shuffle = std::hash::RandomState::new();
        order.sort_by_key(|index| std::hash::BuildHasher::hash_one(&shuffle, index));
        for index in order {
            std::thread::sleep(Duration::from_millis(10));
            let took = group.measures[index].1()?;
            // The first round warms the caches.
            figures[index].samples.extend((round > 0).then_some(took));
        }
        began = if round == 0 { Instant::now() } else { began };
        // Samples that are taken ten in a row, or that differ little, must be many to average out a drift.
        let fewest = match group.name {
            "large-host" | "crowded" => 99,
            "kubernetes" => 21,
            "languages" => ROUNDS.1,
            _ => ROUNDS.0,
        };
        if round >= fewest && began.elapsed() > TIME {
            break;
        }
    }
    if ["stream", "port", "port-200"].contains(&group.name) {
        let grown = peak_kibibytes().saturating_sub(peak) as f64 / 1024.0;
        eprintln!("during {}, the host's peak memory grew by {grown:.1} MiB", group.name);
    }
    figures.iter_mut().for_each(|figure| figure.samples.sort());
    Ok(figures)
}

/// Returns the memory that this process holds now, which is its peak from here on.
fn reset_peak() -> u64 {
    let _ = std::fs::write("/proc/self/clear_refs", "5");
    peak_kibibytes()
}

fn peak_kibibytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok())
        .unwrap_or(0)
}

fn print_idle(rig: &Rig) -> Fallible<()> {
    println!(
        "\n| Idle memory, MiB | Empty | With Python | A copy of a template with pandas |\n|---|---|---|---|"
    );
    for (tier, sandbox) in rig.tiers(&Tier::ALL) {
        print!("| {tier} |");
        for config in
            [PoolConfig::new(4), PoolConfig::new(4).interpreter(Language::Python, [""; 0])]
        {
            let pool = rig.runtime.block_on(sandbox.pool(Spec::new(), config))?;
            print!(" {:.1} |", pool.memory() as f64 / pool.ready() as f64 / f64::from(1 << 20));
            rig.runtime.block_on(pool.close());
        }
        match tier {
            // A guest cannot run the host's Python.
            Tier::Vm => println!(" |"),
            _ => println!(" {:.1} |", private_mebibytes_of_copy(rig, &sandbox)?),
        }
    }
    Ok(())
}

/// What the host has less of while 20 copies are open, each of which has run a snippet. So the kernel's share counts too.
fn private_mebibytes_of_copy(rig: &Rig, sandbox: &Plimsoll) -> Fallible<f64> {
    let template = measures::templates::with_pandas(rig, sandbox)?;
    let used = || -> Fallible<f64> {
        std::thread::sleep(Duration::from_secs(1));
        let table = std::fs::read_to_string("/proc/meminfo")?;
        let kinds = ["AnonPages:", "Shmem:", "PageTables:", "KernelStack:", "SUnreclaim:"];
        let sizes =
            table.lines().filter_map(|line| kinds.iter().find_map(|kind| line.strip_prefix(kind)));
        Ok(sizes.filter_map(|size| size.trim_end_matches("kB").trim().parse::<f64>().ok()).sum())
    };
    let (before, mut copies) = (used()?, Vec::new());
    for _ in 0..20 {
        let copy = rig.runtime.block_on(template.session())?;
        rig.runtime.block_on(copy.eval(Cell::python("pandas.Series([6]).sum()")))?;
        copies.push(copy);
    }
    let each = (used()? - before) / 1024.0 / copies.len() as f64;
    copies.iter().try_for_each(|copy| rig.runtime.block_on(copy.close()))?;
    Ok(each)
}
