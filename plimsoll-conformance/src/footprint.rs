use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// What Plimsoll's own backends hold on this host, for finding leaks. It only reads.
#[derive(Debug, PartialEq, Eq)]
pub struct Footprint {
    /// This process's children.
    pub children: BTreeSet<u32>,
    /// Sandboxes' cgroups near this process's own, and sandboxes' folders.
    pub folders: BTreeSet<PathBuf>,
}

impl Footprint {
    /// Looks now. `state_dir` is what the backend was given.
    pub fn take(state_dir: &Path) -> Footprint {
        let named = std::env::var("PLIMSOLL_CGROUP").unwrap_or_default();
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let cgroups = own.lines().map(|line| {
            let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
                panic!()
            };
            Path::new("/sys/fs/cgroup").join(controllers).join(&path[1..]).join(&named)
        });
        let mut folders: BTreeSet<_> =
            cgroups.chain(entries(state_dir)).flat_map(|p| entries(&p)).collect();
        folders.retain(|path| path.file_name().unwrap().to_string_lossy().starts_with("plimsoll-"));
        Footprint { children: Footprint::children(), folders }
    }

    /// Whether this holds nothing that `before` did not.
    pub fn is_within(&self, before: &Footprint) -> bool {
        self.children.is_subset(&before.children) && self.folders.is_subset(&before.folders)
    }

    /// This process's children.
    pub fn children() -> BTreeSet<u32> {
        children_of(std::process::id())
    }

    /// The live descendants of a process.
    pub fn descendants(pid: u32) -> Vec<u32> {
        let with_own = |child| Footprint::descendants(child).into_iter().chain([child]);
        children_of(pid).into_iter().flat_map(with_own).collect()
    }

    /// Whether a process exists and is no zombie.
    pub fn is_alive(pid: u32) -> bool {
        fs::read_to_string(format!("/proc/{pid}/status"))
            .is_ok_and(|text| !text.contains("State:\tZ"))
    }
}

fn children_of(pid: u32) -> BTreeSet<u32> {
    let threads = entries(format!("/proc/{pid}/task").as_ref()).into_iter();
    let listed: String =
        threads.flat_map(|thread| fs::read_to_string(thread.join("children"))).collect();
    listed.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
