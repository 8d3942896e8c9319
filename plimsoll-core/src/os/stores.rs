//! Where this process keeps images, so that no grant lets code change them.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use super::blocking::lock;

static OPEN: Mutex<Vec<Weak<Path>>> = Mutex::new(Vec::new());

/// `PLIMSOLL_STORE`, or else `plimsoll` under `XDG_DATA_HOME` or `~/.local/share`.
pub fn default_folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let data = variable("XDG_DATA_HOME").or_else(|| Some(variable("HOME")?.join(".local/share")));
    variable("PLIMSOLL_STORE").or_else(|| Some(data?.join("plimsoll")))
}

/// The store in this absolute folder is guarded for as long as the returned value lives.
pub fn register(folder: PathBuf) -> Arc<Path> {
    let (folder, mut open) = (Arc::from(folder), lock(&OPEN));
    open.retain(|known| known.strong_count() > 0);
    open.push(Arc::downgrade(&folder));
    folder
}

/// The default store, and each one that is open or has an image in use.
pub fn guarded() -> Vec<PathBuf> {
    let open = lock(&OPEN);
    let mut all: Vec<_> =
        open.iter().filter_map(|known| Some(known.upgrade()?.to_path_buf())).collect();
    all.extend(default_folder().and_then(|folder| std::path::absolute(folder).ok()));
    all.sort();
    all.dedup();
    all
}
