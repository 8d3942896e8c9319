use std::fmt;
use std::io::Read;
use std::sync::Arc;

use super::image::Image;
use super::snapshot::{Snapshot, SnapshotOrigin};
use crate::error::Result;

/// Where saved images and snapshots go: the `Store` of the `plimsoll-image` crate.
///
/// It is not meant to be implemented elsewhere. Its hidden methods block, and can change in any release.
pub trait Storage: fmt::Debug + Send + Sync {
    /// Another handle on it.
    #[doc(hidden)]
    fn shared(&self) -> Arc<dyn Storage>;

    /// Fails if [`add_image`](Storage::add_image) would, whatever the changes.
    #[doc(hidden)]
    fn check_image(&self, parent: &Image, name: &str) -> Result<()>;

    /// Keeps `parent` with the changes in `archive`, which is hostile. Returns the new image's digest.
    #[doc(hidden)]
    fn add_image(&self, parent: &Image, name: &str, archive: &mut dyn Read) -> Result<String>;

    /// Keeps `archive`, which is hostile.
    #[doc(hidden)]
    fn add_snapshot(&self, origin: SnapshotOrigin, archive: &mut dyn Read) -> Result<Snapshot>;
}

/// Where a sandbox's root is to be saved.
#[derive(Clone, Debug)]
pub(crate) struct ImageTarget {
    pub(crate) store: Arc<dyn Storage>,
    pub(crate) name: String,
}

// A store has no state that a panic could leave half changed.
impl std::panic::UnwindSafe for ImageTarget {}
impl std::panic::RefUnwindSafe for ImageTarget {}
