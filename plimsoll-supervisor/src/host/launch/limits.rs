//! Applies each limit by the best means at hand, and says which that was.

use std::hash::{BuildHasher, RandomState};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use plimsoll_core::{
    Boundary, Control, Danger, Enforcement, Error, ErrorKind, Image, Result, Setting, Tier, message,
};

use super::builder::Launch;
use crate::host::cgroup::{Bounds, Cgroup};
use crate::host::error::is_out_of_descriptors;
use crate::host::survey;
use crate::wire::{Entry, Rlimit, Wall};

/// Unlike 0, a limit of 1 keeps a crash from starting the host's core dump handler. The code can lower it.
const NO_CORE: Rlimit = Rlimit { resource: libc::RLIMIT_CORE as _, most: 1 };

impl Launch {
    /// Limits code that runs on the host's kernel, below `own_generations` of Plimsoll's processes.
    ///
    /// With `counts_own_tasks`, `RLIMIT_NPROC` counts this sandbox's tasks and no others.
    pub fn limit_commands(&mut self, own_generations: usize, counts_own_tasks: bool) -> Result<()> {
        let limits = self.admitted.limits().clone();
        self.monitor.own_generations = own_generations;
        self.make_cgroup(limits.memory(), Some(limits.tasks()))?;
        self.plan.wall.rlimits.push(NO_CORE);

        if self.monitor.polls_tasks && counts_own_tasks {
            // The supervisor and the command's keeper count too.
            self.limit_own_tasks(2);
        } else if self.monitor.polls_tasks {
            // The count is of all the user's tasks, so this only stops a flood between two polls.
            let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
            let running = load.split([' ', '/']).nth(4).and_then(|count| count.parse::<u64>().ok());
            if let Some(running) = running {
                self.set_rlimit(
                    libc::RLIMIT_NPROC as _,
                    running + u64::from(limits.tasks()) + 2048,
                );
            }
        }
        self.plan.wall.cpus = self.pin_cpus()?;
        Ok(())
    }

    /// Limits a runtime that has a kernel of its own, and that takes `overhead` bytes for itself.
    ///
    /// Call it once the sandbox's view is planned.
    pub fn limit_runtime(&mut self, wall: &mut Wall, overhead: u64) -> Result<()> {
        // The process that waits outside, and the launcher.
        self.monitor.own_generations = 2;
        self.monitor.overhead = overhead;
        // A limit on the host's tasks would crash the runtime instead of failing the code's fork.
        self.make_cgroup(self.admitted.limits().memory() + overhead, None)?;
        self.monitor.is_machine =
            self.plan.view.as_ref().is_some_and(|view| view.entry == Entry::Machine);
        // gVisor counts the supervisor under the user that it started as.
        self.limit_own_tasks((!self.monitor.is_machine).into());
        // gVisor counts each user apart, and its own pids cgroup checks only some forks.
        self.monitor.polls_tasks = self.admitted.has_users() && !self.monitor.is_machine;
        wall.rlimits.push(NO_CORE);
        self.plan.wall.rlimits.push(NO_CORE);
        wall.cpus = self.pin_cpus()?;
        Ok(())
    }

    /// A boundary with this sandbox's limits, as they were really applied.
    pub fn boundary(&self, tier: Tier, runtime_version: String) -> Boundary {
        let how = |polled| if polled { Enforcement::Monitored } else { Enforcement::Enforced };
        let monitor = &self.monitor;
        let is_root = self.host.code_user(&self.admitted).uid == 0;
        let cgroup = monitor.counters.as_ref().map_or("none", |c| if c.v2 { "v2" } else { "v1" });
        let boundary = Boundary::new(tier, runtime_version)
            .with_controls([Control::MEMORY], how(monitor.polls_memory()))
            .with_controls([Control::TASKS], how(monitor.polls_tasks))
            .with_controls([Control::DISK], how(monitor.scratch.is_some()))
            .with_controls(monitor.limits.cpu_time().map(|_| Control::CPU_TIME), how(true))
            .with_controls(self.limits_cpus.then_some(Control::CPUS), how(false))
            .with_controls(self.admitted.explain().map(|_| Control::EXPLAIN), how(false))
            .with_dangers(is_root.then_some(Danger::HOST_ROOT))
            .with_image(self.admitted.image().map(Image::digest))
            .with_notes(self.notes.clone())
            .with_evidence("cgroup", cgroup)
            .with_evidence("scratch", self.describe_scratch());
        let boundary = self.with_users(boundary);
        match &self.why_no_cgroup {
            Some(why) if monitor.polls_memory() => survey::advise(boundary, why),
            _ => boundary,
        }
    }

    fn make_cgroup(&mut self, memory: u64, tasks: Option<u32>) -> Result<()> {
        let host = self.host.clone();
        let limits = self.admitted.limits();
        let millicpus = limits.millicpus();
        let counts_cpu = limits.cpu_time().is_some() || self.monitor.overhead > 0;
        let in_scope = self.scope().map(|scope| scope.map(|scope| scope.parents.clone()));
        let made = match in_scope.as_ref().unwrap_or(&host.cgroups) {
            Err(why) => Err(why.clone()),
            Ok(parents) => self.step("make the cgroup", |_| {
                let cgroup = Cgroup::make(parents, Bounds { memory, tasks, millicpus, counts_cpu });
                match cgroup.and_then(|cgroup| Ok((cgroup.join_files()?, cgroup))) {
                    Err(e) if !host.cgroup_was_named && !is_out_of_descriptors(&e) => {
                        Ok(Err(format!("making a cgroup failed: {e}")))
                    }
                    made => made.map(Ok),
                }
            })?,
        };
        match made {
            Ok((join_files, cgroup)) => {
                self.join_files = join_files;
                self.limits_cpus = cgroup.limits_cpus;
                self.monitor.polls_tasks = cgroup.counters.pids.is_none();
                self.monitor.counters = Some(cgroup.counters.clone());
                self.resources.parts().cgroup = Some(cgroup);
            }
            Err(why) => self.why_no_cgroup = Some(why),
        }
        Ok(())
    }

    fn limit_own_tasks(&mut self, helpers: u64) {
        self.set_rlimit(
            libc::RLIMIT_NPROC as _,
            u64::from(self.admitted.limits().tasks()) + helpers,
        );
        self.monitor.polls_tasks = false;
    }

    fn set_rlimit(&mut self, resource: u32, most: u64) {
        self.plan.wall.rlimits.push(Rlimit { resource, most });
    }

    /// The CPUs to stay on, where no cgroup applies the limit. The code must not be able to leave them.
    fn pin_cpus(&mut self) -> Result<Vec<u32>> {
        let Some(millicpus) = self.admitted.limits().millicpus().filter(|_| !self.limits_cpus)
        else {
            return Ok(Vec::new());
        };
        if !millicpus.is_multiple_of(1000) {
            let why = message![
                "a fraction of a CPU needs a cgroup with the cpu controller, and there is none here: give ",
                Setting::CPUS,
                " a whole number, or name a cgroup in PLIMSOLL_CGROUP"
            ];
            return Err(Error::from_message(ErrorKind::Unsupported, why));
        }
        let allowed = self.step("list the CPUs", |_| Ok(sched_getaffinity(Pid::from_raw(0))?))?;
        let cpus = (0..CpuSet::count()).filter(|cpu| allowed.is_set(*cpu) == Ok(true));
        let mut cpus: Vec<u32> = cpus.map(|cpu| cpu as u32).collect();
        // Sandboxes should not all crowd onto the first ones.
        let first = RandomState::new().hash_one(millicpus) as usize % cpus.len();
        cpus.rotate_left(first);
        cpus.truncate(millicpus as usize / 1000);
        self.limits_cpus = true;
        Ok(cpus)
    }
}
