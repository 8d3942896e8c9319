use std::fs::File;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The name of an image's archive of owners and modes, beside its root.
pub const ATTRIBUTES: &str = "attributes";

/// A root file system that the code sees instead of the host's programs.
///
/// Get one from the store of the `plimsoll-image` crate. Two are equal if their digests are.
#[derive(Clone, Debug)]
pub struct Image {
    digest: String,
    pub(crate) parent: Option<String>,
    root: PathBuf,
    env: Vec<(String, String)>,
    _lease: Arc<File>,
    /// It keeps its store guarded against grants.
    _store: Arc<Path>,
}

impl Image {
    pub(crate) fn new(
        digest: String,
        root: PathBuf,
        env: Vec<(String, String)>,
        lease: File,
        store: Arc<Path>,
    ) -> Image {
        Image { digest, parent: None, root, env, _lease: Arc::new(lease), _store: store }
    }

    /// Names its content, as `sha256:` and 64 hex digits.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// The digest of the image that it was saved from, if a sandbox's root was saved to make it.
    pub fn parent(&self) -> Option<&str> {
        self.parent.as_deref()
    }

    /// The real path of its files on the host.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The variables that it sets.
    pub fn env(&self) -> &[(String, String)] {
        &self.env
    }

    /// The archive of the owners and modes that `root` does not show. Not every image has one.
    pub(crate) fn attributes(&self) -> PathBuf {
        self.root.with_file_name(ATTRIBUTES)
    }
}

impl PartialEq for Image {
    fn eq(&self, other: &Image) -> bool {
        self.digest == other.digest
    }
}

impl Eq for Image {}

impl Hash for Image {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}
