//! Where the code's paths lead: `/tmp` to its scratch space, and a hidden or made-up file to its stand-in.
//!
//! This goes by how a path is spelled. It decides no access, so a spelling that it misses just meets Landlock.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use crate::command::broker::caller::Thread;
use crate::wire::{Emulation, StandIn};

/// From `/`, `/var` or `/dev`, these lead to places that every sandbox has redirected.
const FIRST_NAMES: [&str; 6] = ["tmp", "var", "dev", "shm", "etc", "proc"];

pub(super) struct View<'a> {
    plan: &'a Emulation,
    redirects: BTreeMap<&'a OsStr, Option<&'a Path>>,
    /// With hidden paths, any relative path can lead to a redirected place.
    has_hidden: bool,
    has_stand_ins: OnceCell<()>,
}

/// An absolute path, as the code knows it.
pub(super) struct Located {
    pub(super) path: PathBuf,
    /// It was relative to a stand-in, so the kernel would look in the wrong place.
    began_at_stand_in: bool,
}

impl<'a> View<'a> {
    pub(super) fn new(plan: &'a Emulation, has_hidden: bool) -> View<'a> {
        let redirects = plan.redirects.iter().map(|one| (one.path.as_os_str(), one.to.as_deref()));
        View { plan, redirects: redirects.collect(), has_hidden, has_stand_ins: OnceCell::new() }
    }

    /// The broker's own folder.
    pub(super) fn folder(&self) -> &Path {
        &self.plan.folder
    }

    pub(super) fn is_stand_in(&self, real: &Path) -> bool {
        real.starts_with(self.folder())
    }

    /// The path that the kernel must be given in place of `path`, if that is another.
    pub(super) fn redirect(&self, thread: Thread, folder: i32, path: &Path) -> Option<PathBuf> {
        self.destination(self.locate(thread, folder, path)?)
    }

    /// `None` for a relative path that needs no looking into.
    pub(super) fn locate(&self, thread: Thread, folder: i32, path: &Path) -> Option<Located> {
        if path.is_absolute() {
            return Some(Located { path: path.into(), began_at_stand_in: false });
        }
        let mut parts = path.components().skip_while(|part| *part == Component::CurDir).peekable();
        let is_telling = |name: &str| FIRST_NAMES.contains(&name) || super::proc::is_name(name);
        let may_matter = self.has_hidden
            || parts.peek().is_none_or(|first| first.as_os_str().to_str().is_some_and(is_telling));
        if path.as_os_str().is_empty() || !may_matter {
            return None;
        }
        let real = thread.link_to(folder).read_link().ok().filter(|real| real.is_absolute())?;
        let mut located = Path::new("/").join(real.strip_prefix(self.folder()).unwrap_or(&real));
        while parts.next_if_eq(&Component::ParentDir).is_some() {
            located.pop();
        }
        located.extend(parts);
        Some(Located {
            path: with_end_of(path, located),
            began_at_stand_in: self.is_stand_in(&real),
        })
    }

    pub(super) fn destination(&self, located: Located) -> Option<PathBuf> {
        self.look_up(&located.path).or(located.began_at_stand_in.then_some(located.path))
    }

    /// Where an absolute path leads, if not to the host's.
    pub(super) fn look_up(&self, path: &Path) -> Option<PathBuf> {
        // What `..` means depends on the links before it.
        let head =
            PathBuf::from_iter(path.components().take_while(|part| *part != Component::ParentDir));
        let (top, to) =
            head.ancestors().find_map(|top| Some((top, *self.redirects.get(top.as_os_str())?)))?;
        let rest = path.strip_prefix(top).ok().filter(|rest| !rest.starts_with(".."))?;
        if self.is_stand_in(to?) {
            // Without them, the path is missing.
            self.has_stand_ins.get_or_init(|| drop(self.make_stand_ins()));
        }
        Some(with_end_of(path, to?.iter().chain(rest).collect()))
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
