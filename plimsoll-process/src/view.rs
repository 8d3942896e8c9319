//! Plans what the broker shows in place of the host's `/tmp`, of hidden paths and of some files in `/etc`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use plimsoll_core::Danger;
use plimsoll_core::backend::Access;
use plimsoll_supervisor::mounts::{self, Share};
use plimsoll_supervisor::wire::{Emulation, Mount, Redirect, StandIn};
use plimsoll_supervisor::{Launch, NOBODY};

use crate::files::Scratch;
use crate::places::{Grants, rules_of};

const CGROUPS: &str = "/sys/fs/cgroup";

struct Planner<'a> {
    folder: &'a Path,
    redirects: BTreeMap<PathBuf, Option<PathBuf>>,
    stand_ins: Vec<StandIn>,
}

/// `shares` are the caller's grants, and `grants` are all that the code may use.
pub(crate) fn plan(
    launch: &Launch,
    scratch: &Scratch,
    shares: &[Share],
    grants: &Grants,
    filter: Vec<u8>,
) -> Emulation {
    let mut planner =
        Planner { folder: &scratch.broker, redirects: BTreeMap::new(), stand_ins: Vec::new() };
    let rules = rules_of(grants);
    let is_closed = |path: &Path| rules.access_at(path) == Access::Hidden;

    let routes =
        shares.iter().filter(|share| share.access != Access::Hidden).flat_map(|share| &share.route);
    let shown =
        grants.iter().filter(|(_, access)| **access != Access::Hidden).map(|(path, _)| path);
    let shown = Vec::from_iter(shown.chain(routes.map(|(place, _)| place)));
    for (top, own) in
        [("/tmp", &scratch.tmp), ("/var/tmp", &scratch.var_tmp), ("/dev/shm", &scratch.shm)]
    {
        if is_closed(top.as_ref()) {
            planner.redirects.insert(top.into(), Some(own.clone()));
            // The way to a grant stays the host's.
            let first_names =
                shown.iter().filter_map(|path| path.strip_prefix(top).ok()?.iter().next());
            planner.redirects.extend(first_names.map(|name| (Path::new(top).join(name), None)));
        }
    }

    let is_in_view = |share: &&Share| share.path.parent().is_some_and(|above| !is_closed(above));
    for share in shares.iter().filter(|share| is_closed(&share.path)).filter(is_in_view) {
        planner.hide(share);
    }
    for path in shown {
        let covering = path.ancestors().skip(1).find_map(|above| planner.redirects.get(above));
        if covering.is_some_and(Option::is_some) {
            planner.redirects.insert(path.clone(), None);
            if !path.starts_with(launch.state_root()) {
                planner.add_empty(
                    path,
                    if path.is_dir() { mounts::StandIn::Folder } else { mounts::StandIn::File },
                );
            }
        }
    }

    let mut files = git_files(&launch.git_settings);
    // A file that exists and cannot be read is fatal to git.
    files.entry("/etc/gitconfig".into()).or_default();
    if !launch.admitted.allows(&Danger::HOST_NETWORK) {
        let hosts = format!(
            "127.0.0.1 localhost\n127.0.0.1 {}\n127.0.1.1 sandbox\n::1 localhost\n",
            launch.host.name
        );
        files.insert("/etc/hosts".into(), (hosts.into(), false));
    }
    // DuckDB and joblib look for their limits in these two, and give up if they can see them but not read them.
    files.insert("/proc/self/cgroup".into(), ("0::/\n".into(), false));
    if is_closed(CGROUPS.as_ref()) {
        planner.lead_to_stand_in(CGROUPS.as_ref());
    }
    files.retain(|path, _| is_closed(path));
    files.extend(passwd(launch, scratch).map(|text| ("/etc/passwd".into(), (text, false))));
    for (path, (content, is_program)) in files {
        planner.lead_to_stand_in(&path);
        planner.stand_ins.push(StandIn::File { path, content, is_program });
    }

    Emulation {
        filter,
        folder: scratch.broker.clone(),
        redirects: planner
            .redirects
            .into_iter()
            .map(|(path, to)| Redirect {
                is_only_name: to
                    .as_ref()
                    .is_some_and(|to| [&scratch.tmp, &scratch.shm].contains(&to)),
                path,
                to,
            })
            .collect(),
        stand_ins: planner.stand_ins,
        has_proc: !launch.admitted.allows(&Danger::HOST_PROC),
        has_ptys: !launch.admitted.allows(&Danger::HOST_PTYS),
    }
}

impl Planner<'_> {
    fn hide(&mut self, share: &Share) {
        self.lead_to_stand_in(&share.path);
        self.add_empty(
            &share.path,
            if share.is_folder() { mounts::StandIn::Folder } else { mounts::StandIn::File },
        );
        for (path, kind) in &share.stand_ins {
            self.add_empty(path, *kind);
        }
    }

    fn lead_to_stand_in(&mut self, path: &Path) {
        self.redirects
            .insert(path.into(), Some(self.folder.iter().chain(path.iter().skip(1)).collect()));
    }

    fn add_empty(&mut self, path: &Path, kind: mounts::StandIn) {
        let path = path.to_owned();
        self.stand_ins.push(match kind {
            mounts::StandIn::Folder => StandIn::Folder { path },
            _ => StandIn::File {
                path,
                content: Vec::new(),
                is_program: kind == mounts::StandIn::Program,
            },
        });
    }
}

/// The content of each, and whether it is a program. A link becomes a copy.
fn git_files(steps: &[Mount]) -> BTreeMap<PathBuf, (Vec<u8>, bool)> {
    let mut files = BTreeMap::new();
    for step in steps {
        let file = match step {
            Mount::File { content, .. } => Some((content.clone(), false)),
            Mount::Mode { path, mode } => {
                files.remove(path).map(|(content, _)| (content, mode & 0o100 != 0))
            }
            Mount::Link { target, .. } => files.get(target).cloned(),
            _ => None,
        };
        files.extend(file.map(|file| (step.path().to_owned(), file)));
    }
    files
}

/// Where the host's gives the code's user no home and no shell, or has no line for it, as after `docker run --user 1234`.
fn passwd(launch: &Launch, scratch: &Scratch) -> Option<Vec<u8>> {
    let user = launch.host.code_user(&launch.admitted);
    let name = Some(launch.host.name_of(user))
        .filter(|name| user == NOBODY || name.parse() == Ok(user.uid))?;
    let own = format!("{name}:x:{}:{}::{}:/bin/sh\n", user.uid, user.gid, scratch.home.display());
    Some([own.into_bytes(), std::fs::read("/etc/passwd").unwrap_or_default()].concat())
}
