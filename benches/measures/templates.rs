//! Python in a fresh sandbox for each snippet, against a new Python with no sandbox.

use std::process::Command;
use std::time::Instant;

use plimsoll::{Cell, Plimsoll, PoolConfig, Request, Spec, Template, Tier};

use super::packages::python_with;
use super::{AMPLE, Fallible, Group, Rig, peers, sustain, timed};

const PANDAS: &str = "import pandas; assert pandas.Series([6]).sum() * 7 == 42";

/// Each problem's own solution with its tests, as one program.
const SOLUTIONS: &str = r#"
import human_eval.data, json
program = "{prompt}{canonical_solution}\n{test}\ncheck({entry_point})\n"
print(json.dumps([program.format(**problem) for problem in human_eval.data.read_problems().values()]))"#;

pub(crate) fn with_pandas(rig: &Rig, sandbox: &Plimsoll) -> Fallible<Template> {
    Ok(rig
        .runtime
        .block_on(sandbox.template(Spec::new().python(python_with("pandas")?), ["pandas"]))?)
}

/// The time for each snippet, when one caller for each CPU never pauses.
pub(super) fn pandas(rig: &Rig, group: &mut Group) -> Fallible<()> {
    let (callers, python) =
        (std::thread::available_parallelism()?.get() as u32, python_with("pandas")?);
    let plain = move || {
        let mut command = tokio::process::Command::new(&python);
        async move {
            Ok(command
                .args(["-c", PANDAS])
                .output()
                .await
                .is_ok_and(|output| output.status.success()))
        }
    };
    group.add(
        "no sandbox",
        rig.sampler(async move || sustain(callers, 2, plain.clone(), async { Ok(()) }).await),
    );
    for (tier, sandbox) in rig.tiers(&[Tier::Process, Tier::Container, Tier::Kernel]) {
        let template = with_pandas(rig, &sandbox)?;
        let run = move || {
            let template = template.clone();
            async move { Ok(template.eval(Cell::python(PANDAS).timeout(AMPLE)).await?.result.success()) }
        };
        let each = if tier < Tier::Kernel { 25 } else { 2 };
        let sample = async move || {
            sustain(callers, each, run.clone(), async {
                sandbox.drain().await;
                Ok(())
            })
            .await
        };
        group.add(tier.as_str(), rig.sampler(sample));
    }
    Ok(())
}

/// The time for all 164, one after another.
pub(super) fn human_eval(rig: &Rig, group: &mut Group) -> Fallible<()> {
    let listed =
        Command::new(python_with("human-eval==1.0.3")?).args(["-c", SOLUTIONS]).output()?;
    let programs: Vec<String> = serde_json::from_slice(&listed.stdout)?;
    let mut plain = Vec::from_iter(
        programs.iter().map(|program| peers::plain(&["/usr/bin/python3", "-c", program])),
    );
    group.add("no sandbox", Box::new(move || plain.iter_mut().map(|run| run()).sum()));
    for (tier, sandbox) in rig.tiers(&[Tier::Process, Tier::Container]) {
        for pool in [None, Some(PoolConfig::new(4))] {
            // Some problems' prompts import these.
            let template = rig
                .runtime
                .block_on(sandbox.template(Spec::new(), ["typing", "math", "random"]))?;
            let name = format!("{tier}{}", if pool.is_some() { ", with a pool" } else { "" });
            let pool =
                pool.map(|config| rig.runtime.block_on(template.pool(config))).transpose()?;
            let (programs, sandbox) = (programs.clone(), sandbox.clone());
            let sample = async move || {
                let began = Instant::now();
                for program in &programs {
                    timed(template.run(Request::new("python3").args(["-c", program]))).await?;
                }
                if let Some(pool) = &pool {
                    pool.filled().await?;
                }
                sandbox.drain().await;
                Ok(began.elapsed())
            };
            group.add(name, rig.sampler(sample));
        }
    }
    Ok(())
}
