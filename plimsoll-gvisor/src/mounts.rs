//! Which parts of the view gVisor gets as mounts of its own, and the flags that go with them.
//!
//! A grant needs one, or it would be cached and read-only with the root. The host's kernel enforces what is
//! read-only or hidden either way.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use nix::sys::resource::{Resource, getrlimit};
use plimsoll_core::backend::Access;
use plimsoll_core::{Error, ErrorKind, Result, Setting, message};
use plimsoll_supervisor::mounts::Rules;
use plimsoll_supervisor::wire::Mount;

/// runsc passes a descriptor for each mount in one message, and a message takes 253.
const MAX_MOUNTS: usize = 200;
/// How many names gVisor caches for each mount by default. Each holds up to three of the host's descriptors.
const CACHED_NAMES: u64 = 1000;

pub(crate) struct GrantMounts {
    /// With whether anything in it is writable.
    pub(crate) places: Vec<(PathBuf, bool)>,
    /// Whether one mount can hold several rules.
    is_merged: bool,
}

impl GrantMounts {
    /// Each mount of the view that belongs to a grant, if gVisor can take them all.
    pub(crate) fn plan(view: &[Mount], rules: &Rules<'_>) -> Result<GrantMounts> {
        let is_shown =
            |path: &Path| rules.covering(path).is_some_and(|(_, access)| access != Access::Hidden);
        let places = view.iter().filter_map(|step| match step {
            // An image's folder can have the name of one that is hidden on the host.
            Mount::Bind { path, .. } if !path.ancestors().any(is_shown) => None,
            Mount::Bind { path, writable, .. } | Mount::Rebind { path, writable, .. } => {
                Some((path.clone(), *writable))
            }
            Mount::Tmpfs { path, .. } => Some((path.clone(), false)),
            _ => None,
        });
        let places: Vec<_> = places.filter(|(path, _)| rules.covering(path).is_some()).collect();
        // The bundle is JSON, so it can name only paths that are text.
        if places.len() <= MAX_MOUNTS && places.iter().all(|(path, _)| path.to_str().is_some()) {
            return Ok(GrantMounts { places, is_merged: false });
        }
        let places = merge(places);
        if places.len() > MAX_MOUNTS || places.iter().any(|(path, _)| path.parent().is_none()) {
            let why = format!(
                "gVisor takes grants in at most {MAX_MOUNTS} folders of /, whose names must be UTF-8: move \
                 them into one, or use "
            );
            return Err(Error::from_message(ErrorKind::Unsupported, message![why, Setting::COPY]));
        }
        Ok(GrantMounts { places, is_merged: true })
    }

    pub(crate) fn flags(&self) -> Vec<String> {
        let mut flags = Vec::new();
        if self.is_merged {
            // Linux keeps a mount point from being moved or removed only by a process of the same mount
            // namespace. gVisor's kernel is in another, so its gofer must make every change.
            flags.push("--directfs=false".into());
        }
        // The rest of the descriptors are for the files that the code has open.
        let affordable = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(_, hard)| hard) / 8;
        if affordable < CACHED_NAMES * (self.places.len() as u64 + 1) {
            flags.push(format!("--dcache={}", affordable.max(1)));
        }
        flags
    }
}

/// For each folder of `/`, the deepest place that holds all that is granted in it.
fn merge(places: Vec<(PathBuf, bool)>) -> Vec<(PathBuf, bool)> {
    let mut merged = BTreeMap::new();
    for (path, writable) in places {
        let top: PathBuf = path.iter().take(2).collect();
        let (common, any_writable) = merged.entry(top).or_insert_with(|| (path.clone(), false));
        let holds_both = |above: &&Path| path.starts_with(above) && above.to_str().is_some();
        *common = common.ancestors().find(holds_both).unwrap_or(Path::new("/")).to_owned();
        *any_writable |= writable;
    }
    merged.into_values().collect()
}
