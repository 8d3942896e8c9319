//! One look at a sandbox's processes, through the host's `/proc`.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::sys;

/// `USER_HZ` is 100 on every architecture that Plimsoll runs on.
const TICK: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(crate) struct Tree {
    pub(crate) ids: Vec<u32>,
    pub(crate) tasks: u64,
    pub(crate) cpu: Duration,
    /// Whether `/proc` showed even the first process.
    pub(crate) is_visible: bool,
    /// For each of the code's address spaces, the folders of its threads. Any of them may end at any
    /// moment, and then shows no memory and no descriptor.
    processes: Vec<Vec<PathBuf>>,
}

impl Tree {
    /// Stops early past `most_tasks`.
    pub(crate) fn read(root: u32, own_generations: usize, most_tasks: u64) -> Tree {
        let mut tree = Tree::default();
        let mut pending = vec![(root.to_string(), 0)];
        let mut spaces = Vec::new();
        while let Some((pid, generation)) = pending.pop().filter(|_| tree.tasks <= most_tasks) {
            let process = Path::new("/proc").join(&pid);
            // Parents are read first, so a child that is reaped meanwhile is not counted twice.
            let Some([user, system, reaped_user, reaped_system]) = times(&process) else {
                continue;
            };
            let threads = fs::read_dir(process.join("task")).into_iter().flatten().flatten();
            let threads: Vec<_> = threads.map(|thread| thread.path()).collect();
            for thread in &threads {
                let children = text(&thread.join("children"));
                pending.extend(children.split_whitespace().map(|pid| (pid.into(), generation + 1)));
            }
            tree.is_visible = true;
            tree.cpu += TICK * (reaped_user + reaped_system);
            if generation >= own_generations {
                tree.cpu += TICK * (user + system);
                tree.ids.extend(pid.parse::<u32>());
                tree.tasks += threads.len() as u64;
                let Some(thread) = threads.last() else { continue };
                // After `vfork`, and all through gVisor, several processes have one address space.
                let id = thread.file_name().and_then(|id| id.to_str()?.parse().ok()).unwrap_or(0);
                // They are parent and child, or siblings, so they come close together.
                let answers =
                    spaces.iter().rev().take(32).map(|other| sys::share_memory(*other, id));
                let answers = Vec::from_iter(answers);
                let is_vforked = || generation > own_generations && looks_vforked(&process);
                if !(answers.contains(&Some(true)) || answers.contains(&None) && is_vforked()) {
                    spaces.push(id);
                    tree.processes.push(threads);
                }
            }
        }
        tree
    }

    /// Resident bytes that no file backs. Below `exact_from`, shared pages may count several times.
    pub(crate) fn memory(&self, exact_from: u64) -> u64 {
        let memfds = self.open_files(|name| name.starts_with(b"/memfd:"));
        let total = |figures: &dyn Fn(&Path) -> Option<[u64; 2]>| {
            let each =
                self.processes.iter().filter_map(|threads| from_live_thread(threads, figures));
            let [own, shared] = each.fold([0, 0], |sum, one| [sum[0] + one[0], sum[1] + one[1]]);
            // A memfd that is mapped shows in both.
            own + shared.max(memfds)
        };
        let quick = |process: &Path| kibibytes(&process.join("status"), ["RssAnon:", "RssShmem:"]);
        let exact = |process: &Path| {
            let shares = kibibytes(&process.join("smaps_rollup"), ["Pss_Anon:", "Pss_Shmem:"]);
            shares.or_else(|| quick(process))
        };
        Some(total(&quick)).filter(|bytes| *bytes <= exact_from).unwrap_or_else(|| total(&exact))
    }

    /// Bytes in files that are open, but no longer have a name beneath one of `folders`.
    pub(crate) fn unlinked_in(&self, folders: &[PathBuf]) -> u64 {
        self.open_files(|name| {
            let path = Path::new(OsStr::from_bytes(name));
            name.ends_with(b" (deleted)") && folders.iter().any(|folder| path.starts_with(folder))
        })
    }

    fn open_files(&self, wanted: impl Fn(&[u8]) -> bool) -> u64 {
        let files_of = |thread: &Path| {
            let links = fs::read_dir(thread.join("fd")).ok()?.flatten().map(|entry| entry.path());
            let files: Vec<_> = links
                .filter(|link| {
                    link.read_link().is_ok_and(|name| wanted(name.as_os_str().as_bytes()))
                })
                .filter_map(|link| link.metadata().ok().filter(|file| file.nlink() == 0))
                .map(|file| (file.ino(), file.blocks() * 512))
                .collect();
            // The list is whole only if the thread is still alive, and so still has a current folder.
            thread.join("cwd").read_link().is_ok().then_some(files)
        };
        let files = self.processes.iter().filter_map(|threads| from_live_thread(threads, files_of));
        files.flatten().collect::<HashMap<_, _>>().values().sum()
    }
}

/// The oldest threads are the likeliest to last.
fn from_live_thread<T>(threads: &[PathBuf], read: impl Fn(&Path) -> Option<T>) -> Option<T> {
    threads.iter().find_map(|thread| read(thread))
}

/// For hosts that deny `kcmp`, as Docker does. A true fork maps fewer pages of files than its parent.
fn looks_vforked(process: &Path) -> bool {
    const PF_FORKNOEXEC: u32 = 0x40;
    let stat = text(&process.join("stat"));
    let fields =
        Vec::from_iter(stat.rsplit(')').next().unwrap_or_default().split_whitespace().take(7));
    let [_, parent, .., flags] = fields[..] else { return false };
    let sizes = |process: &Path| text(&process.join("statm"));
    let parent = Path::new("/proc").join(parent);
    // The parent's other threads may be changing them.
    flags.parse::<u32>().is_ok_and(|flags| flags & PF_FORKNOEXEC != 0)
        && (0..3).any(|_| sizes(process) == sizes(&parent))
}

fn times(process: &Path) -> Option<[u32; 4]> {
    let stat = text(&process.join("stat"));
    // The code chooses the name before this bracket.
    let fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(4);
    fields.map(|ticks| ticks.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn kibibytes(file: &Path, keys: [&str; 2]) -> Option<[u64; 2]> {
    let text = text(file);
    let [first, second] = keys.map(|key| {
        let value = text.lines().find_map(|line| line.strip_prefix(key))?;
        value.split_whitespace().next()?.parse::<u64>().ok()
    });
    Some([first? << 10, second? << 10])
}

/// Empty if the process is gone.
fn text(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::Tree;

    #[test]
    fn a_process_still_counts_when_its_newest_thread_has_just_ended() {
        let (end, ended) = mpsc::channel::<()>();
        let (tell, told) = mpsc::channel();
        let newest = std::thread::spawn(move || {
            tell.send(std::fs::canonicalize("/proc/thread-self").unwrap()).unwrap();
            let _ = ended.recv();
        });
        let folder = told.recv().unwrap();
        let mut tree = Tree::read(std::process::id(), 0, u64::MAX);
        // Other tests start threads and processes too.
        tree.processes.truncate(1);
        let position = tree.processes[0].iter().position(|thread| *thread == folder).unwrap();
        tree.processes[0].truncate(position + 1);
        drop(end);
        newest.join().unwrap();
        while folder.exists() {
            std::thread::yield_now();
        }
        assert!(tree.memory(u64::MAX) > 0 && tree.memory(0) > 0);
    }
}
