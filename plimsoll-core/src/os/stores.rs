//! Where this process keeps images, so that no grant lets code change them.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

/// Each store that was ever opened. A fork must guard its parent's too, so this is a list that takes no lock to read.
static OPENED: OnceLock<Box<Store>> = OnceLock::new();

struct Store {
    /// The store is open while this has another owner.
    folder: Arc<Path>,
    next: OnceLock<Box<Store>>,
}

/// `PLIMSOLL_STORE`, or else `plimsoll` under `XDG_DATA_HOME` or `~/.local/share`.
pub fn default_folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let data = variable("XDG_DATA_HOME").or_else(|| Some(variable("HOME")?.join(".local/share")));
    variable("PLIMSOLL_STORE").or_else(|| Some(data?.join("plimsoll")))
}

/// The store in this absolute folder is guarded for as long as the returned value lives.
pub fn register(folder: PathBuf) -> Arc<Path> {
    let (folder, mut slot) = (Arc::<Path>::from(folder), &OPENED);
    loop {
        let store =
            slot.get_or_init(|| Box::new(Store { folder: folder.clone(), next: OnceLock::new() }));
        if store.folder == folder {
            return store.folder.clone();
        }
        slot = &store.next;
    }
}

/// The default store, and each one that is open or has an image in use.
pub fn guarded() -> Vec<PathBuf> {
    let mut all: Vec<_> = std::iter::successors(OPENED.get(), |store| store.next.get())
        .filter(|store| Arc::strong_count(&store.folder) > 1)
        .map(|store| store.folder.to_path_buf())
        .collect();
    all.extend(default_folder().and_then(|folder| std::path::absolute(folder).ok()));
    all.sort();
    all.dedup();
    all
}
