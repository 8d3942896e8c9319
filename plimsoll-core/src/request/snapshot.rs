use std::fmt;
use std::fs::File;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::image::Image;
use crate::error::Result;

/// A session's own files at one moment: its scratch folders, and the changes to its writable root.
///
/// [`Session::snapshot`](crate::Session::snapshot) makes one, and [`Spec::snapshot`](crate::Spec::snapshot)
/// starts from one. It holds no process, and nothing of the host's grants. Two are equal if their ids are.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub(crate) id: String,
    pub(crate) origin: SnapshotOrigin,
    pub(crate) archive: Arc<dyn SnapshotArchive>,
}

/// The kind of sandbox that a snapshot was taken of.
#[derive(Clone, Debug)]
pub struct SnapshotOrigin {
    /// The image that the code saw.
    pub image: Option<Image>,
    /// Whether the snapshot holds changes to that image.
    pub writable_root: bool,
    /// Whether its files can have several owners.
    pub has_users: bool,
    /// The class of workload.
    pub class: Option<String>,
}

/// The stored files of a snapshot.
pub trait SnapshotArchive: fmt::Debug + Send + Sync {
    /// Opens them, unless they have changed since they were stored. It blocks.
    fn open(&self) -> Result<File>;
}

impl Snapshot {
    /// Names it in its store, as `sha256:` and 64 hex digits.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The image that its sandbox showed.
    pub fn image(&self) -> Option<&Image> {
        self.origin.image.as_ref()
    }
}

impl PartialEq for Snapshot {
    fn eq(&self, other: &Snapshot) -> bool {
        self.id == other.id
    }
}

impl Eq for Snapshot {}

impl Hash for Snapshot {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

// Its archive has no state that a panic could leave half changed.
impl std::panic::UnwindSafe for Snapshot {}
impl std::panic::RefUnwindSafe for Snapshot {}
