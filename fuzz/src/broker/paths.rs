//! Where a path is redirected to, what the broker finds at it, and what it lets the code do there.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};

use crate::canary::Canary;
use crate::command::broker::caller::{self, Thread};
use crate::sys::abi::{O_NOFOLLOW, O_PATH};
use crate::sys::fd;
use crate::wire::{Allowed, Emulation, Inode, Place, Redirect};

#[path = "../../../plimsoll-supervisor/src/guest/command/broker/places.rs"]
#[allow(dead_code, reason = "the rest takes no path")]
mod places;
#[path = "../../../plimsoll-supervisor/src/guest/command/broker/resolve.rs"]
#[allow(dead_code, reason = "the rest takes no path")]
mod resolve;
#[path = "../../../plimsoll-supervisor/src/guest/command/broker/emulation/view.rs"]
#[allow(dead_code, reason = "the rest takes no path")]
mod view;

/// The view asks it only whether a relative path is worth a look.
mod proc {
    pub(super) fn is_name(_: &str) -> bool {
        false
    }
}

pub(super) const SEEDS: [&str; 9] = [
    "/tmp/a/../b/",
    "/tmp/g/f",
    "/tmp/../etc//hosts",
    "/w/x/../h/./f",
    "../tmp/g",
    "r/f",
    "/w/up/w/hidden",
    "./out/../w/r/.",
    "dangling",
];
/// Each leads to a folder beside the project's, or else stays the host's.
const REDIRECTS: [(&str, Option<&str>); 4] = [
    ("/tmp", Some("scratch/tmp")),
    ("/tmp/g", None),
    ("/etc/hosts", Some("scratch/broker/etc/hosts")),
    ("/w/h", Some("scratch/broker/w/h")),
];
const PLACES: [(&str, Allowed); 3] =
    [("w", Allowed::Write), ("w/r", Allowed::Read), ("w/h", Allowed::Nothing)];
const LINKS: [(&str, &str); 5] =
    [("up", ".."), ("out", "/outside"), ("hidden", "h/f"), ("loop", "loop"), ("dangling", "r/new")];

pub(super) fn feed(bytes: &[u8]) -> bool {
    let bytes = bytes.split(|byte| *byte == 0).next().unwrap();
    let Some(canary) = Canary::new("broker", bytes) else { return false };
    for name in ["w/f", "w/r/f", "w/h/f", "tmp/g/f", "scratch/tmp/f"] {
        canary.write(name, "");
    }
    redirect(OsStr::from_bytes(bytes).as_ref(), &canary) | find(&canary.confine(bytes), &canary)
}

/// This goes by the spelling alone, so an absolute path is never opened.
fn redirect(path: &Path, canary: &Canary) -> bool {
    let redirects = REDIRECTS.map(|(path, to)| Redirect {
        path: path.into(),
        to: to.map(|to| canary.inner.join(to)),
        is_only_name: path == "/tmp",
    });
    let plan = Emulation {
        filter: Vec::new(),
        folder: canary.inner.join("scratch/broker"),
        redirects: redirects.clone().into(),
        stand_ins: Vec::new(),
        has_proc: false,
        has_ptys: false,
    };
    let (view, tmp) = (view::View::new(&plan, true), canary.inner.join("scratch/tmp"));
    let cwd = File::open(&tmp).unwrap();
    let given = view.redirect(Thread { folder: cwd.as_raw_fd() }, cwd.as_raw_fd(), path);
    let reached = without_climbs(&tmp.join(given.as_deref().unwrap_or(path)));

    let meant = without_climbs(&Path::new("/tmp").join(path));
    let through = |one: &Redirect| {
        let rest = meant.strip_prefix(&one.path).ok()?;
        Some(one.to.as_ref().unwrap_or(&one.path).join(rest))
    };
    let ways =
        Vec::from_iter([meant.clone()].into_iter().chain(redirects.iter().filter_map(through)));
    // What `..` means depends on the links before it, so it may be left to the kernel, and miss a deeper redirect.
    let climbs = path.components().any(|part| part == Component::ParentDir);
    assert!(ways.last() == Some(&reached) || climbs && ways.contains(&reached), "{given:?}");
    if let Some(given) = &given {
        let ends_in_slash = |path: &Path| path.as_os_str().as_bytes().ends_with(b"/");
        assert!(ends_in_slash(given) || !ends_in_slash(path), "{given:?}");
    }
    if reached != meant {
        assert_eq!(view.name_of(&reached), Some(meant));
    }
    given.is_some()
}

/// The kernel says what a path leads to.
fn find(path: &Path, canary: &Canary) -> bool {
    let inner = &canary.inner;
    for (name, target) in LINKS {
        symlink(canary.confine(target.as_bytes()), inner.join("w").join(name)).unwrap();
    }
    let inode = |file: &File| Inode::of(&file.metadata().unwrap());
    let plan = PLACES.map(|(name, allowed)| Place {
        inode: Some(inode(&File::open(inner.join(name)).unwrap())),
        ..Place::new(inner.join(name), allowed)
    });
    let (places, cwd) = (places::Places::new(&plan), File::open(inner.join("w")).unwrap());
    let (thread, mut is_found) = (Thread { folder: cwd.as_raw_fd() }, false);
    for (follows, flags) in [(true, O_PATH), (false, O_PATH | O_NOFOLLOW)] {
        let found = resolve::find(thread, thread.folder, path, follows).ok();
        let file = found.as_ref().and_then(|found| found.file.as_ref());
        // The kernel follows a link before a last slash. The broker's callers ask for that by themselves.
        if (follows || !path.as_os_str().as_bytes().ends_with(b"/"))
            && path.as_os_str().len() < 1024
        {
            let opened = fd::openat(&cwd, path, flags, 0).ok();
            assert_eq!(file.map(inode), opened.as_ref().map(inode), "follows: {follows}");
        }
        if let Some(file) = file {
            let real = places::real_path(file).unwrap();
            let deepest = plan.iter().rfind(|place| real.starts_with(&place.path));
            let due = deepest.map_or(Allowed::Nothing, |place| place.allowed);
            assert_eq!(places.rights(file).unwrap().allowed, due, "{real:?}");
        }
        is_found |= found.is_some();
    }
    is_found
}

fn without_climbs(path: &Path) -> PathBuf {
    let mut names = Vec::new();
    for name in path.as_os_str().as_bytes().split(|byte| *byte == b'/') {
        match name {
            b"" | b"." => {}
            b".." => _ = names.pop(),
            name => names.push(name),
        }
    }
    Path::new("/").join(OsStr::from_bytes(&names.join(&b'/')))
}
