//! A temporary folder for the targets that write files, nested so deep that an escape stays inside it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tempfile::TempDir;

/// How often an input may have `..` in it.
const MAX_CLIMBS: usize = 6;

pub(crate) struct Canary {
    top: TempDir,
    /// A target makes its own folders in this one, beside `outside`.
    pub(crate) inner: PathBuf,
}

/// What a name is. A folder has no time, since its content shows each change.
#[derive(Debug, PartialEq)]
pub(crate) struct Found {
    pub(crate) mode: u32,
    /// A file's content, or a link's target.
    pub(crate) bytes: Vec<u8>,
    links_and_time: Option<(u64, i64, i64)>,
}

pub(crate) type Tree = BTreeMap<PathBuf, Found>;

impl Canary {
    /// `None` if `input` could climb out of it.
    pub(crate) fn new(target: &str, input: &[u8]) -> Option<Canary> {
        // Core remembers the folder of every store, so each input gets the same one.
        static RUN: LazyLock<String> =
            LazyLock::new(|| plimsoll_core::internal::random_id().unwrap());
        if input.windows(2).filter(|pair| pair == b"..").count() > MAX_CLIMBS {
            return None;
        }
        let mut builder = tempfile::Builder::new();
        let name = format!("plimsoll-{target}-{}", *RUN);
        builder.prefix(&name).rand_bytes(0);
        // A store waits for the disk after each image.
        let top = builder.tempdir_in("/dev/shm").or_else(|_| builder.tempdir()).unwrap();
        let inner = top.path().canonicalize().unwrap().join(["n"; MAX_CLIMBS].join("/"));
        let canary = Canary { top, inner };
        canary.write("outside/a", "canary");
        Some(canary)
    }

    /// Makes a file in `inner`, with its parents.
    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.inner.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Moves an absolute path into `inner`.
    pub(crate) fn confine(&self, path: &[u8]) -> PathBuf {
        let start = if path.starts_with(b"/") { self.inner.as_os_str().as_bytes() } else { b"" };
        OsStr::from_bytes(&[start, path].concat()).into()
    }

    /// Everything in it but the names in `inner` for which `may_change` holds.
    pub(crate) fn guarded(&self, may_change: impl Fn(&Path) -> bool) -> Tree {
        let mut all = tree(&self.top.path().canonicalize().unwrap());
        all.retain(|path, _| !path.strip_prefix(&self.inner).is_ok_and(&may_change));
        all
    }
}

impl Found {
    pub(crate) fn is_set_id_file(&self) -> bool {
        self.links_and_time.is_some() && self.mode & 0o6000 != 0
    }
}

/// All at and beneath `top`. It opens each folder to its owner, who can then also remove it.
pub(crate) fn tree(top: &Path) -> Tree {
    let (mut all, mut pending) = (Tree::new(), vec![top.to_owned()]);
    while let Some(path) = pending.pop() {
        let Ok(found) = path.symlink_metadata() else { continue };
        let mut bytes = Vec::new();
        if found.is_dir() {
            if found.mode() & 0o700 != 0o700 {
                fs::set_permissions(&path, Permissions::from_mode(0o700)).unwrap();
            }
            pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        } else if found.is_symlink() {
            bytes = path.read_link().unwrap().as_os_str().as_bytes().into();
        } else if found.is_file() {
            bytes = fs::read(&path).unwrap_or_default();
        }
        let links_and_time =
            (!found.is_dir()).then(|| (found.nlink(), found.mtime(), found.mtime_nsec()));
        all.insert(path, Found { mode: found.mode(), bytes, links_and_time });
    }
    all
}
