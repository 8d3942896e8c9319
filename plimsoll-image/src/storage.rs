//! What a sandbox puts into the store.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read};
use std::sync::Arc;

use plimsoll_core::internal::SnapshotOrigin;
use plimsoll_core::{Image, Result, Snapshot, Storage};

use crate::changes::write_layer;
use crate::digest::{Digest, Hashing};
use crate::error::invalid_data;
use crate::parent::Parent;
use crate::records::{self, ImageRecord, SavedRecord};
use crate::store::{MAX_LAYERS, Store, check_name, failed};

impl Storage for Store {
    fn shared(&self) -> Arc<dyn Storage> {
        Arc::new(self.clone())
    }

    fn check_image(&self, parent: &Image, name: &str) -> Result<()> {
        let checked =
            check_name(name).and_then(|()| match self.lineage(&self.own_digest(parent)?).count() {
                ..=MAX_LAYERS => Ok(()),
                _ => Err(invalid_data(format!(
                    "its parent has {MAX_LAYERS} saved layers: export that and import it again"
                ))),
            });
        checked.map_err(|cause| failed(format!("save the image {name:?}"), cause))
    }

    fn add_image(&self, parent: &Image, name: &str, archive: &mut dyn Read) -> Result<String> {
        self.check_image(parent, name)?;
        self.save(parent, name, archive)
            .map_err(|cause| failed(format!("save the image {name:?}"), cause))
    }

    fn add_snapshot(&self, origin: SnapshotOrigin, archive: &mut dyn Read) -> Result<Snapshot> {
        let kept = origin.image.iter().try_for_each(|image| self.own_digest(image).map(drop));
        kept.and_then(|()| self.keep_snapshot(origin, archive))
            .map_err(|cause| failed("keep the snapshot", cause))
    }
}

impl Store {
    fn own_digest(&self, image: &Image) -> io::Result<Digest> {
        let digest = Digest::parse(image.digest())?;
        match self.image_folder(&digest).try_exists()? {
            true => Ok(digest),
            false => Err(invalid_data(
                "the sandbox's image is not in this store: use the store that it came from",
            )),
        }
    }

    /// It keeps the changes alone. The root is assembled when the image is first used.
    fn save(&self, parent: &Image, name: &str, changes: &mut dyn Read) -> io::Result<String> {
        let own = self.own_digest(parent)?;
        let (ImageRecord { env, saved }, work) = (self.record(&own)?, self.claim_work()?);
        let base = Parent::open(&self.image_folder(&own), saved.is_some())?;
        let staged = work.path().join("image");
        fs::create_dir(&staged)?;
        let file = File::create_new(staged.join("layer.tar"))?;
        let mut layer = Hashing::new(BufWriter::with_capacity(256 << 10, &file));
        write_layer(changes, &base, &mut layer, self.limit)?;
        file.sync_all()?;

        let saved =
            SavedRecord { parent: parent.digest().into(), layer: layer.into_parts().0.to_string() };
        let digest =
            Digest::of(format!("plimsoll saved 1\0{}\0{}", saved.parent, saved.layer).as_bytes());
        records::write(&staged.join("image.json"), ImageRecord { env, saved: Some(saved) })?;
        // After a power cut, the rename must not be there without the files.
        File::open(&staged)?.sync_all()?;
        self.publish(&work, &staged, &digest, name).map(|_lock| digest.to_string())
    }
}
