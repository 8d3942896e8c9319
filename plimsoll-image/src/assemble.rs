//! Makes the root of a saved image, on its first use. It shares all unchanged files with its parent, as hard links.

use std::fs::{self, File};
use std::io::{self, BufReader, Seek};
use std::path::{Path, PathBuf};

use plimsoll_core::internal::ATTRIBUTES;

use crate::attributes::Attributes;
use crate::digest::{Digest, Hashing};
use crate::layer::{Root, make_folder};

/// Builds `root` in `work`, from the `parent`'s folder in the store, and a layer that has this digest.
pub(crate) fn assemble(
    parent: &Path,
    layer: &Path,
    digest: &Digest,
    work: &Path,
) -> io::Result<()> {
    let mut layer = File::open(layer)?;
    digest.verify(&Hashing::new(&layer).finish()?)?;
    layer.rewind()?;

    // The layer's size was checked when it was saved.
    let mut root = Root::new(work.join("root"), u64::MAX)?;
    root.attributes = Attributes::load(&parent.join(ATTRIBUTES))?;
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(parent.join("root").join(&folder))? {
            let entry = entry?;
            let name = folder.join(entry.file_name());
            if entry.file_type()?.is_dir() {
                make_folder(&root.path.join(&name))?;
                pending.push(name);
            } else {
                // A layer replaces a file, and never writes into one.
                fs::hard_link(entry.path(), root.path.join(name))?;
            }
        }
    }
    root.apply(BufReader::with_capacity(128 << 10, layer))?;
    root.finish()
}
