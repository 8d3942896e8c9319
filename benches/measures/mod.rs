//! What is measured. Criterion and the table take their samples from the same code.

#[cfg(feature = "kubernetes")]
mod cluster;
mod copies;
mod languages;
mod launches;
mod packages;
mod peers;
mod ports;
mod sustained;
pub(crate) mod templates;
mod work;

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use plimsoll::{Plimsoll, Sandbox, Tier};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

const TOP: &str = env!("CARGO_MANIFEST_DIR");
/// Long enough for a guest under emulation.
const AMPLE: Duration = Duration::from_secs(300);

pub(crate) type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

/// Gives one sample each time. What it does before or after the time that it returns is not counted.
pub(crate) type Sampler = Box<dyn FnMut() -> Fallible<Duration>>;

/// Measures that are compared with each other, and so are sampled in turn.
pub(crate) struct Group {
    pub(crate) name: &'static str,
    pub(crate) measures: Vec<(String, Sampler)>,
}

/// Sets a group up. Dropping the group frees what it holds.
pub(crate) type Recipe = fn(&Rig, &mut Group) -> Fallible<()>;

pub(crate) const GROUPS: &[(&str, Recipe)] = &[
    ("true", launches::brief),
    ("true-strong", launches::heavy),
    ("python", launches::python),
    ("languages", languages::runs),
    ("large-host", launches::large_host),
    ("crowded", launches::crowded),
    ("sustained", sustained::pools),
    ("logged", sustained::logged),
    ("pandas", templates::pandas),
    ("human-eval", templates::human_eval),
    ("writable-root", copies::writable_root),
    ("snapshot", copies::snapshot),
    ("fork", copies::fork),
    ("stream", work::stream),
    ("shell", work::shell),
    ("port", ports::one_connection),
    ("port-200", ports::many_connections),
    ("files", work::files),
    ("cpu", work::cpu),
    ("syscalls", work::syscalls),
    ("small-files", work::small_files),
    ("small-files-tmp", work::small_files_in_tmp),
    ("small-files-hidden", work::small_files_beside_hidden),
    ("explain", work::explain),
    #[cfg(feature = "kubernetes")]
    ("kubernetes", cluster::pods),
];

/// The executor, and the tiers that launch here.
pub(crate) struct Rig {
    pub(crate) runtime: Rc<Runtime>,
    pub(crate) backends: Vec<Arc<dyn Sandbox>>,
}

impl Rig {
    pub(crate) fn new() -> Fallible<Rig> {
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
        let mut backends = Plimsoll::built_in();
        backends.sort_by_key(|backend| backend.tier());
        backends.retain(|backend| {
            let check = runtime.block_on(only(backend).check()).remove(0);
            check
                .outcome
                .inspect_err(|why| eprintln!("the {} tier is left out: {why}", check.tier))
                .is_ok()
        });
        let rig = Rig { runtime: runtime.into(), backends };
        languages::serve(&rig).map(|()| rig)
    }

    pub(crate) fn group(&self, (name, recipe): (&'static str, Recipe)) -> Fallible<Group> {
        let mut group = Group { name, measures: Vec::new() };
        recipe(self, &mut group).map(|()| group)
    }

    /// Each of these tiers that launches here, with a sandbox that has no pool.
    pub(crate) fn tiers(&self, wanted: &[Tier]) -> Vec<(Tier, Plimsoll)> {
        let chosen = self.backends.iter().filter(|backend| wanted.contains(&backend.tier()));
        chosen.map(|backend| (backend.tier(), only(backend))).collect()
    }

    fn sampler(&self, mut sample: impl AsyncFnMut() -> Fallible<Duration> + 'static) -> Sampler {
        let runtime = self.runtime.clone();
        Box::new(move || runtime.block_on(sample()))
    }
}

impl Group {
    fn add(&mut self, name: impl Into<String>, sampler: Sampler) {
        self.measures.push((name.into(), sampler));
    }

    /// A peer that this host lacks, or cannot run, is left out.
    fn add_peer(&mut self, name: &str, sampler: Fallible<Sampler>) {
        match sampler.and_then(|mut sampler| sampler().map(|_| sampler)) {
            Ok(sampler) => self.add(name, sampler),
            Err(why) => eprintln!("{name} is left out: {why}"),
        }
    }
}

fn only(backend: &Arc<dyn Sandbox>) -> Plimsoll {
    Plimsoll::builder(backend.tier()).backend(backend.clone()).build()
}

/// The time for each run, when each caller makes `each` without a pause. A run says whether it succeeded.
async fn sustain<F: Future<Output = plimsoll::Result<bool>> + Send>(
    callers: u32,
    each: u32,
    run: impl Fn() -> F + Clone + Send + 'static,
    finish: impl Future<Output = plimsoll::Result<()>>,
) -> Fallible<Duration> {
    let (mut running, began) = (JoinSet::<Result<(), String>>::new(), Instant::now());
    for run in vec![run; callers as usize] {
        running.spawn(async move {
            for _ in 0..each {
                run()
                    .await
                    .map_err(|error| error.to_string())?
                    .then_some(())
                    .ok_or("a run failed")?;
            }
            Ok(())
        });
    }
    running.join_all().await.into_iter().collect::<Result<(), _>>()?;
    finish.await?;
    Ok(began.elapsed() / (callers * each))
}

/// The time from the call to its result, which must be a success.
async fn timed(
    call: impl Future<Output = plimsoll::Result<plimsoll::ExecutionResult>>,
) -> Fallible<Duration> {
    let began = Instant::now();
    let (result, took) = (call.await?, began.elapsed());
    match result.success() {
        true => Ok(took),
        false => Err(format!("{}: {}", result.termination(), result.stderr_text()).into()),
    }
}
