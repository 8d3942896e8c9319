//! Where the code's paths lead: `/tmp` to its scratch space, and a hidden or made-up file to its stand-in.
//!
//! This goes by how a path is spelled. It decides no access, so a spelling that it misses just meets Landlock.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use crate::command::broker::caller::Thread;
use crate::wire::{Emulation, StandIn};

/// From some folder, these lead to places that every sandbox has redirected, or out of one.
const FIRST_NAMES: [&str; 7] = ["tmp", "var", "dev", "shm", "etc", "proc", ".."];

pub(super) struct View<'a> {
    plan: &'a Emulation,
    redirects: BTreeMap<&'a OsStr, Option<&'a Path>>,
    /// Those of its keys.
    lengths: BTreeSet<usize>,
    /// Real folders, each with the only name that the code knows it by.
    renamed: Vec<(&'a Path, &'a Path)>,
    /// The names that lead from a redirected folder back to the host's, such as to a grant in `/tmp`, each with the
    /// real and the known path of that folder. `mkdir -p` goes there one name at a time.
    ways_out: BTreeMap<&'a OsStr, Vec<(&'a Path, &'a Path)>>,
    /// With hidden paths, any relative path can lead to a redirected place.
    has_hidden: bool,
    has_stand_ins: OnceCell<()>,
}

/// An absolute path, as the code knows it.
pub(super) struct Located {
    pub(super) path: PathBuf,
    /// It was relative to a folder that is really elsewhere.
    began_elsewhere: bool,
}

impl<'a> View<'a> {
    pub(super) fn new(plan: &'a Emulation, has_hidden: bool) -> View<'a> {
        let redirects = plan.redirects.iter().map(|one| (one.path.as_os_str(), one.to.as_deref()));
        let renamed = plan.redirects.iter().filter(|one| one.is_only_name);
        let renamed = renamed.filter_map(|one| Some((one.to.as_deref()?, one.path.as_path())));
        let renamed = renamed.chain([(plan.folder.as_path(), Path::new("/"))]).collect();
        let redirects: BTreeMap<_, _> = redirects.collect();
        let mut ways_out = BTreeMap::<_, Vec<_>>::new();
        for kept in plan.redirects.iter().filter(|one| one.to.is_none()) {
            if let Some((name, above)) = kept.path.file_name().zip(kept.path.parent())
                && let Some(Some(real)) = redirects.get(above.as_os_str())
            {
                ways_out.entry(name).or_default().push((*real, above));
            }
        }
        View {
            plan,
            redirects,
            ways_out,
            lengths: plan.redirects.iter().map(|one| one.path.as_os_str().len()).collect(),
            renamed,
            has_hidden,
            has_stand_ins: OnceCell::new(),
        }
    }

    /// The broker's own folder.
    pub(super) fn folder(&self) -> &Path {
        &self.plan.folder
    }

    pub(super) fn is_stand_in(&self, real: &Path) -> bool {
        real.starts_with(self.folder())
    }

    /// The name that the code knows a real path by, if that is another.
    pub(super) fn name_of(&self, real: &Path) -> Option<PathBuf> {
        let rename = |(top, name): &(&Path, &Path)| {
            Some(name.iter().chain(real.strip_prefix(top).ok()?).collect())
        };
        self.renamed.iter().find_map(rename).map(|name| with_end_of(real, name))
    }

    /// The path that the kernel must be given in place of `path`, if that is another.
    pub(super) fn redirect(&self, thread: Thread, folder: i32, path: &Path) -> Option<PathBuf> {
        self.destination(self.locate(thread, folder, path)?)
    }

    /// `None` for a relative path that the kernel finds by itself.
    pub(super) fn locate(&self, thread: Thread, folder: i32, path: &Path) -> Option<Located> {
        if path.is_absolute() {
            return Some(Located { path: path.into(), began_elsewhere: false });
        }
        let mut parts = path.components().skip_while(|part| *part == Component::CurDir).peekable();
        let first = parts.peek().map(|first| first.as_os_str());
        let ways_out = first.and_then(|first| self.ways_out.get(first));
        let is_telling = |name: &str| FIRST_NAMES.contains(&name) || super::proc::is_name(name);
        let may_matter = self.has_hidden
            || ways_out.is_some()
            || first.is_none_or(|first| first.to_str().is_some_and(is_telling));
        if path.as_os_str().is_empty() || !may_matter {
            return None;
        }
        let real = thread.link_to(folder).read_link().ok().filter(|real| real.is_absolute())?;
        let left = ways_out.into_iter().flatten().find(|(folder, _)| *folder == real);
        let name = left.map(|(_, name)| name.into()).or_else(|| self.name_of(&real));
        let began_elsewhere = name.is_some();
        let mut located = name.unwrap_or(real.clone());
        while parts.next_if_eq(&Component::ParentDir).is_some() {
            located.pop();
        }
        located.extend(parts);
        let located = with_end_of(path, located);
        let is_found = began_elsewhere
            && self.look_up(&located).is_some_and(|to| to == plain(&real.join(path)));
        (!is_found).then_some(Located { path: located, began_elsewhere })
    }

    pub(super) fn destination(&self, located: Located) -> Option<PathBuf> {
        self.look_up(&located.path).or(located.began_elsewhere.then_some(located.path))
    }

    /// Where an absolute path leads, if not to the host's.
    pub(super) fn look_up(&self, path: &Path) -> Option<PathBuf> {
        if self.is_plainly_the_hosts(path.as_os_str().as_bytes()) {
            return None;
        }
        // What `..` means depends on the links before it, so it is left to the kernel where that can work.
        let head =
            PathBuf::from_iter(path.components().take_while(|part| *part != Component::ParentDir));
        let climbs = || path.components().any(|part| part == Component::ParentDir);
        let found =
            head.ancestors().find_map(|top| Some((top, *self.redirects.get(top.as_os_str())?)));
        let Some((top, Some(to))) = found else {
            let may_be_hidden = self.has_hidden && climbs();
            return may_be_hidden
                .then(|| self.look_up(&plain(path)))?
                .filter(|to| self.is_stand_in(to));
        };
        let rest = path.strip_prefix(top).ok()?;
        if leaves_folder(rest) {
            return self.look_up(&plain(path)).or_else(|| Some(plain(path)));
        }
        if self.is_stand_in(to) {
            // Without them, the path is missing.
            self.has_stand_ins.get_or_init(|| drop(self.make_stand_ins()));
        }
        Some(with_end_of(path, to.iter().chain(rest).collect()))
    }

    /// Most calls end here, so it works on bytes. It is false if the path has `//` or `/.` in it.
    fn is_plainly_the_hosts(&self, path: &[u8]) -> bool {
        let mut deepest = None;
        let ends =
            path.iter().enumerate().skip(1).filter(|(_, byte)| **byte == b'/').map(|(at, _)| at);
        for end in ends.chain([path.len()]).filter(|end| self.lengths.contains(end)) {
            deepest = self.redirects.get(OsStr::from_bytes(&path[..end])).or(deepest);
        }
        deepest.is_none_or(Option::is_none)
            && !path.windows(2).any(|pair| pair == b"//" || pair == b"/.")
    }

    /// What a new link in the real folder `above` must hold instead, since the kernel follows it without asking.
    ///
    /// A link in a grant outlasts the sandbox, so it stays as it was spelled.
    pub(super) fn link_target(&self, above: &Path, target: &Path) -> Option<PathBuf> {
        if !above.starts_with(self.folder().parent()?) {
            return None;
        }
        if target.is_absolute() {
            return self.look_up(target).filter(|to| !self.is_stand_in(to));
        }
        let meant = plain(&self.name_of(above)?.join(target));
        Some(self.look_up(&meant).unwrap_or(meant)).filter(|to| *to != plain(&above.join(target)))
    }

    /// Another command's keeper may be making them too.
    fn make_stand_ins(&self) -> io::Result<()> {
        let done = self.folder().join(".complete");
        if done.exists() {
            return Ok(());
        }
        let within =
            |path: &Path| PathBuf::from_iter(self.folder().iter().chain(path.iter().skip(1)));
        for stand_in in &self.plan.stand_ins {
            match stand_in {
                StandIn::Folder { path } => fs::create_dir_all(within(path))?,
                StandIn::File { path, content, is_program } => {
                    self.make_file(&within(path), *is_program, |file| file.write_all(content))?
                }
            }
        }
        File::create(done).map(drop)
    }

    /// Makes a file in the broker's folder, with its parents. Nobody sees it half written.
    pub(super) fn make_file(
        &self,
        path: &Path,
        is_program: bool,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        let part = self.folder().join(format!(".part-{}", std::process::id()));
        let mode = if is_program { 0o755 } else { 0o644 };
        let filled =
            fill(&mut File::options().write(true).create_new(true).mode(mode).open(&part)?);
        let placed = filled
            .and_then(|()| path.parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| fs::rename(&part, path));
        placed.inspect_err(|_| drop(fs::remove_file(&part)))
    }
}

/// A final `/` or `/.` demands a folder, and makes the kernel follow a link. `Path` drops it.
fn with_end_of(original: &Path, path: PathBuf) -> PathBuf {
    let mut path = path.into_os_string();
    let spelled = [b"/", original.as_os_str().as_bytes()].concat();
    path.extend(
        ["/", "/."].into_iter().find(|end| spelled.ends_with(end.as_bytes())).map(OsStr::new),
    );
    path.into()
}

/// An absolute path without its `..`, as if it passed through no link.
fn plain(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = plain.pop(),
            part => plain.push(part),
        }
    }
    with_end_of(path, plain)
}

/// Whether a relative path climbs above where it starts.
fn leaves_folder(path: &Path) -> bool {
    let mut steps = path.components().map(|part| if part == Component::ParentDir { -1 } else { 1 });
    steps.try_fold(0_usize, usize::checked_add_signed).is_none()
}
