use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, eaccess};

use super::files;
use crate::host::state::locked_dir::LockedDir;

/// The cgroups below which sandboxes' cgroups are made, by controller.
#[derive(Clone, Debug)]
pub(crate) struct Parents {
    pub(super) v2: bool,
    pub(super) memory: PathBuf,
    pub(super) pids: Option<PathBuf>,
    pub(super) cpu: Option<PathBuf>,
    pub(super) cpuacct: Option<PathBuf>,
}

/// Where one hierarchy is mounted, and the caller's own cgroup in it.
#[derive(Debug, PartialEq)]
struct Hierarchy {
    mount: PathBuf,
    own: PathBuf,
}

impl Parents {
    /// The caller's own cgroups, or the named one. An error is worded to follow "since".
    pub(crate) fn find(named: Option<&Path>) -> Result<Parents, String> {
        let read = |path| fs::read(path).map(|text| String::from_utf8_lossy(&text).into_owned());
        let tables = read("/proc/self/mountinfo").and_then(|m| Ok((m, read("/proc/self/cgroup")?)));
        let (mounts, own) = tables.map_err(|cause| format!("/proc cannot be read: {cause}"))?;
        let find = |controller| Hierarchy::find(&mounts, &own, controller);

        if let Some(memory) = find("memory") {
            // The named path is in the memory hierarchy, and means the same path in the others.
            let below = |hierarchy: &Hierarchy| match named {
                None => hierarchy.own.clone(),
                Some(path) => match path.strip_prefix(&memory.mount) {
                    Ok(within) => hierarchy.mount.join(within),
                    Err(_) if path.is_relative() || *hierarchy == memory => {
                        hierarchy.own.join(path)
                    }
                    Err(_) => PathBuf::new(),
                },
            };
            let other = |controller| usable(&below(&find(controller)?), "tasks").ok();
            let memory = usable(&below(&memory), "memory.limit_in_bytes")?;
            let pids = other("pids");
            let cpu = other("cpu");
            let cpuacct = other("cpuacct");
            return Ok(Parents { v2: false, memory, pids, cpu, cpuacct });
        }

        let unified = find("").ok_or("no cgroup file system is mounted")?;
        let parent =
            usable(&unified.own.join(named.unwrap_or(Path::new(""))), "cgroup.controllers")?;
        let passes_on = |controller: &str| {
            let listed = || {
                let listed = fs::read_to_string(parent.join("cgroup.subtree_control"));
                listed.is_ok_and(|listed| listed.split_whitespace().any(|name| name == controller))
            };
            // Only a parent that the user has handed over is changed.
            let enable =
                || files::write(&parent, "cgroup.subtree_control", format!("+{controller}"));
            (listed() || named.is_some() && enable().is_ok()).then(|| parent.clone())
        };
        let memory = passes_on("memory").ok_or_else(|| {
            format!(
                "{parent:?} cannot pass on the memory controller: it lacks it, or has processes"
            )
        })?;
        let pids = passes_on("pids");
        let cpu = passes_on("cpu");
        Ok(Parents { v2: true, memory, pids, cpu, cpuacct: Some(parent) })
    }

    pub(crate) fn limits_tasks(&self) -> bool {
        self.pids.is_some()
    }

    /// Removes the cgroups of callers that died.
    pub(crate) fn sweep(&self) {
        let mut parents = vec![&self.memory];
        parents.extend([&self.pids, &self.cpu, &self.cpuacct].into_iter().flatten());
        parents.dedup();
        for dir in parents.into_iter().flat_map(|parent| LockedDir::abandoned(parent)) {
            // The next sweep tries again.
            let _ = dir.end(files::remove);
        }
    }
}

fn usable(parent: &Path, sign: &str) -> Result<PathBuf, String> {
    let real = parent.canonicalize().ok().filter(|real| real.join(sign).exists());
    let real = real.ok_or_else(|| format!("{parent:?} is not a cgroup"))?;
    match eaccess(&real, AccessFlags::W_OK) {
        Ok(()) => Ok(real),
        Err(_) => Err(format!("this user cannot make cgroups in {real:?}")),
    }
}

impl Hierarchy {
    /// The hierarchy of one v1 controller, or for `""` the v2 hierarchy.
    fn find(mounts: &str, own: &str, controller: &str) -> Option<Hierarchy> {
        let lists = |names: &str| names.split(',').any(|name| name == controller);
        let own = own.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            lists(controllers).then_some(Path::new(path))
        })?;
        mounts.lines().rev().find_map(|line| {
            let (place, filesystem) = line.split_once(" - ")?;
            let mut place = place.split(' ').skip(3);
            let mut filesystem = filesystem.split(' ');
            let wanted = match filesystem.next()? {
                "cgroup" => !controller.is_empty() && lists(filesystem.nth(1)?),
                kind => kind == "cgroup2" && controller.is_empty(),
            };
            // In a container, the mount may show only the subtree that the container is in.
            let within = own.strip_prefix(place.next().filter(|_| wanted)?).ok()?;
            let mount = PathBuf::from(place.next()?);
            Some(Hierarchy { own: mount.join(within), mount })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Hierarchy;

    const MOUNTS: &str = "\
        30 25 0:26 / /sys/fs/cgroup/unified rw shared:5 - cgroup2 cgroup2 rw,nsdelegate\n\
        31 25 0:27 /docker/ab /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
        32 25 0:28 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n";
    const OWN: &str = "3:cpuset:/\n2:cpu,cpuacct:/docker/ab/job\n0::/user.slice/a:b\n";

    #[test]
    fn finds_the_callers_cgroup_in_shared_and_partial_mounts() {
        let own = |controller| Hierarchy::find(MOUNTS, OWN, controller).map(|found| found.own);
        assert_eq!(own("cpu"), Some("/sys/fs/cgroup/cpu,cpuacct/job".into()));
        assert_eq!(own(""), Some("/sys/fs/cgroup/unified/user.slice/a:b".into()));
        assert_eq!(own("memory"), None);
    }
}
