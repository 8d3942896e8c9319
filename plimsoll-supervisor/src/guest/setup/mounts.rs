//! Builds a view from the host's list of steps.
//!
//! Code in another sandbox may be changing a granted folder meanwhile, so no path here is allowed to
//! pass through a link.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::idmap;
use crate::step::step;
use crate::sys::abi::{
    CLONE_NEWNS, EBADF, EPERM, MS_NOATIME, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY, O_PATH,
    RESOLVE_NO_SYMLINKS,
};
use crate::sys::{self, fd, mount};
use crate::wire::{Entry, Failure, Mount, Step, View};

/// A copy of each host tree that the view needs, in the order of its steps.
pub(crate) struct Sources(VecDeque<File>);

impl Sources {
    pub(crate) fn open(view: &View) -> Result<Sources, Failure> {
        let mut trees = VecDeque::new();
        let mut lenders = BTreeMap::new();
        for wanted in &view.mounts {
            let (path, flags, lender) = match wanted {
                Mount::Bind { source, writable, lender, .. } => {
                    (source, flags_for(*writable), *lender)
                }
                // A read-only mount keeps the node's mode and times. The device can still be written.
                Mount::Device { source, .. } => (source, MS_RDONLY | MS_NOSUID | MS_NOEXEC, None),
                _ => continue,
            };
            let name = match lender {
                Some(_) => Step::CloneIdmappedTree { path: path.clone() },
                None => Step::CloneTree { path: path.clone() },
            };
            trees.push_back(step(name, || {
                // Process 1 of new namespaces has no capability on the host's file systems.
                if lender.is_some() && view.entry == Entry::Isolated && std::process::id() == 1 {
                    return Err(sys::error(EPERM));
                }
                // Each of these namespaces costs a fork, and most grants have the same owner.
                if let Some(ids) = lender.filter(|ids| !lenders.contains_key(&(ids.uid, ids.gid))) {
                    lenders.insert((ids.uid, ids.gid), idmap::user_namespace(ids, view.host_user)?);
                }
                let owners = lender.and_then(|ids| lenders.get(&(ids.uid, ids.gid)));
                copy(&fd::openat2(None, path, 0, RESOLVE_NO_SYMLINKS)?, flags, owners)
            })?);
        }
        Ok(Sources(trees))
    }
}

/// Builds the view on an empty root, and leaves the host's behind. Returns the upper layer of a writable root.
pub(crate) fn replace_root(view: &View, mut sources: Sources) -> Result<Option<File>, Failure> {
    let mut root = step(Step::MakeRoot, || {
        let root = mount::detached_tmpfs()?;
        mount::move_mount(&root, &fd::open("/", O_PATH)?).map(|()| root)
    })?;
    let mut upper = None;
    for steps in view.mounts.split_inclusive(|step| matches!(step, Mount::ChangeRoot { .. })) {
        build(view, steps, &mut sources, &root)?;
        if let Some(Mount::ChangeRoot { path, changes }) = steps.last() {
            root = step(Step::MakeRoot, || {
                upper = Some(find(&root, changes)?);
                let tree = mount::open_tree(&find(&root, path)?)?;
                // Only one mount may lie on the host's root, since `pivot_root` takes only one away.
                mount::umount(&root)?;
                mount::move_mount(&tree, &fd::open("/", O_PATH)?).map(|()| tree)
            })?;
        }
    }
    step(Step::EnterRoot, || match view.entry {
        Entry::Machine => sys::machine::chroot(&root),
        _ => mount::pivot_root(&root),
    })?;
    Ok(upper)
}

/// Puts the view's mounts over the host's, for this process and its children alone.
pub(crate) fn overlay_host(view: &View) -> Result<(), Failure> {
    let root = step(Step::CreateMountNamespace, || {
        mount::unshare(CLONE_NEWNS)?;
        mount::make_all_private()?;
        fd::open("/", O_PATH)
    })?;
    build(view, &view.mounts, &mut Sources::open(view)?, &root)
}

fn find(root: &File, path: &Path) -> io::Result<File> {
    let relative = Path::new(".").join(path.strip_prefix("/").unwrap_or(path));
    fd::openat2(Some(root), &relative, 0, RESOLVE_NO_SYMLINKS)
}

fn build(
    view: &View,
    steps: &[Mount],
    Sources(trees): &mut Sources,
    root: &File,
) -> Result<(), Failure> {
    let find = |path: &Path| find(root, path);
    // Most steps are in the same folder as the one before.
    let mut entered: Option<&Path> = None;
    for wanted in steps {
        let name = Path::new(wanted.path().file_name().unwrap_or_default());
        let needs_folder = !matches!(
            wanted,
            Mount::Overlay { .. }
                | Mount::Insulate { .. }
                | Mount::ChangeRoot { .. }
                | Mount::Unmount { .. }
                | Mount::Seal { .. }
        );
        // A mount in that folder leaves it what it is. After any other step, its path may lead to another.
        let (folder, before) = (wanted.path().parent().filter(|_| needs_folder), entered);
        entered = folder;
        let place = || match folder {
            Some(_) => fd::openat2(None, name, 0, RESOLVE_NO_SYMLINKS),
            None => find(wanted.path()),
        };
        step(name_of(wanted), || {
            if let Some(folder) = folder.filter(|_| folder != before) {
                fd::fchdir(find(folder)?)?;
            }
            match wanted {
                Mount::Folder { .. } => fs::create_dir(name),
                Mount::File { content, .. } => File::create_new(name)?.write_all(content),
                Mount::Mode { mode, .. } => {
                    fs::set_permissions(name, Permissions::from_mode(*mode))
                }
                Mount::Supervisor { .. } => fs::copy("/proc/self/exe", name).map(drop),
                Mount::Link { target, .. } => std::os::unix::fs::symlink(target, name),
                Mount::Bind { .. } | Mount::Device { .. } => {
                    mount::move_mount(&trees.pop_front().ok_or(sys::error(EBADF))?, &place()?)
                }
                Mount::Rebind { path, source, writable } => {
                    let tree = copy(&find(source)?, flags_for(*writable), None)?;
                    mount::move_mount(&tree, &find(path)?)
                }
                Mount::Tmpfs { path, options } => {
                    mount::mount_new(c"tmpfs", &find(path)?, flags_for(true), options)
                }
                Mount::Proc { path, writable } => {
                    // A machine has no pid namespace to hide its kernel's threads.
                    let options = if view.entry == Entry::Machine { "hidepid=2" } else { "" };
                    let place = find(path)?;
                    let flags = flags_for(*writable) | MS_NOEXEC;
                    // In a user namespace, it must treat access times as the host's `/proc` does.
                    let attempt = |times| mount::mount_new(c"proc", &place, flags | times, options);
                    attempt(0).or_else(|cause| attempt(MS_NOATIME).map_err(|_| cause))
                }
                Mount::Ptys { path } => {
                    // Ptys come from a pool that the whole host shares.
                    let options = "newinstance,ptmxmode=0666,mode=0620,max=64";
                    mount::mount_new(c"devpts", &find(path)?, MS_NOSUID | MS_NOEXEC, options)
                }
                Mount::Overlay { path, options } => {
                    fd::fchdir(root)?;
                    mount::mount_new(c"overlay", &find(path)?, flags_for(true), options)
                }
                Mount::Insulate { path, empty } => {
                    let layers = [find(path)?, find(empty)?];
                    let [top, bottom] = layers.each_ref().map(fd::path_of);
                    let options = format!("lowerdir={}:{}", top.display(), bottom.display());
                    mount::mount_new(c"overlay", &layers[0], flags_for(false), &options)
                }
                Mount::ChangeRoot { .. } => Ok(()),
                Mount::Unmount { path } => mount::umount(&find(path)?),
                Mount::Seal { path } => mount::set_read_only(&find(path)?),
            }
        })?;
    }
    Ok(())
}

pub(super) fn name_of(step: &Mount) -> Step {
    match step {
        Mount::Overlay { .. } => Step::MountOverlay,
        _ => Step::Mount { path: step.path().into() },
    }
}

fn copy(source: &File, flags: u64, owners: Option<&File>) -> io::Result<File> {
    let tree = mount::open_tree(source)?;
    mount::restrict_tree(&tree, flags, owners).map(|()| tree)
}

fn flags_for(writable: bool) -> u64 {
    MS_NOSUID | MS_NODEV | if writable { 0 } else { MS_RDONLY }
}
