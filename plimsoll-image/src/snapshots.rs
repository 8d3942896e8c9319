//! The store's snapshots. Each appears in `snapshots/` by one rename, and is never unpacked on the host.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use plimsoll_core::internal::{self, SnapshotArchive, SnapshotOrigin};
use plimsoll_core::{Error, Result, Snapshot};
use serde::Serialize;

use crate::digest::{Digest, Hashing};
use crate::error::{if_present, invalid_data};
use crate::layer::too_large;
use crate::os;
use crate::records::{self, SnapshotRecord};
use crate::store::{Store, failed};

const MIN_ID_DIGITS: usize = 8;
const BUFFER_BYTES: usize = 256 << 10;

/// One snapshot in a [`Store`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ListedSnapshot {
    /// What [`Store::snapshot`] takes.
    pub id: String,
    /// When it was taken, as RFC 3339 has it. It is empty if the snapshot is damaged.
    pub created: String,
    /// The bytes that it takes in the store.
    pub size: u64,
    /// The digest of its sandbox's image.
    pub image: Option<String>,
    /// Its sandbox's class of workload.
    pub class: Option<String>,
}

#[derive(Debug)]
struct StoredFiles {
    path: PathBuf,
    digest: Digest,
}

impl Store {
    /// The snapshot with this id. Its first eight hex digits will do.
    ///
    /// A snapshot that has changed since it was taken is refused, here or when a sandbox starts from it.
    pub fn snapshot(&self, id: &str) -> Result<Snapshot> {
        let digest = self.find_snapshot(id)?;
        let opened = self.lock(File::lock_shared).and_then(|_lock| {
            let record = self.snapshot_record(&digest)?;
            let image = record
                .image
                .as_deref()
                .map(|image| self.lease(&Digest::parse(image)?))
                .transpose()?;
            let SnapshotRecord { writable_root, has_users, class, files, .. } = record;
            Ok(self.handle(
                &digest,
                SnapshotOrigin { image, writable_root, has_users, class },
                Digest::parse(&files)?,
            ))
        });
        opened.map_err(|cause| failed(format!("use the snapshot {digest}"), cause))
    }

    /// All snapshots, oldest first.
    pub fn snapshots(&self) -> Result<Vec<ListedSnapshot>> {
        let describe = |digest: Digest| match self.snapshot_record(&digest) {
            Ok(SnapshotRecord { created, size, image, class, .. }) => {
                ListedSnapshot { id: digest.to_string(), created, size, image, class }
            }
            // It is listed all the same, so that it can be removed.
            Err(_) => ListedSnapshot {
                id: digest.to_string(),
                created: String::new(),
                size: 0,
                image: None,
                class: None,
            },
        };
        let mut listed: Vec<_> = self.snapshot_ids()?.into_iter().map(describe).collect();
        listed.sort_by(|a, b| a.created.cmp(&b.created));
        Ok(listed)
    }

    /// Removes a snapshot. Sandboxes that have started from it go on.
    pub fn remove_snapshot(&self, id: &str) -> Result<()> {
        let digest = self.find_snapshot(id)?;
        let removed = self.lock(File::lock).and_then(|_lock| {
            self.discard(&self.snapshot_folder(&digest))?;
            self.sweep()
        });
        removed.map_err(|cause| failed(format!("remove the snapshot {digest}"), cause))
    }

    pub(crate) fn keep_snapshot(
        &self,
        origin: SnapshotOrigin,
        archive: &mut dyn Read,
    ) -> io::Result<Snapshot> {
        let work = self.claim_work()?;
        let staged = work.path().join("snapshot");
        fs::create_dir(&staged)?;
        let file = File::create_new(staged.join("files"))?;
        let mut content = Hashing::new(archive.take(self.limit.saturating_add(1)));
        let mut buffered = BufWriter::with_capacity(BUFFER_BYTES, &file);
        let size = io::copy(&mut content, &mut buffered)?;
        if size > self.limit {
            return Err(too_large(self.limit));
        }
        buffered.flush()?;
        file.sync_all()?;

        let files = content.into_parts().0;
        let record = SnapshotRecord {
            created: humantime::format_rfc3339_nanos(SystemTime::now()).to_string(),
            files: files.to_string(),
            size,
            image: origin.image.as_ref().map(|image| image.digest().into()),
            writable_root: origin.writable_root,
            has_users: origin.has_users,
            class: origin.class.clone(),
        };
        records::write(&staged.join("snapshot.json"), record)?;
        let digest = Digest::of(&fs::read(staged.join("snapshot.json"))?);
        // After a power cut, the rename must not be there without the files, and must not be lost.
        File::open(&staged)?.sync_all()?;
        let (_lock, all) = (self.lock(File::lock)?, self.path().join("snapshots"));
        os::make_private_folder(&all)?;
        fs::rename(staged, self.snapshot_folder(&digest))?;
        File::open(all)?.sync_all()?;
        Ok(self.handle(&digest, origin, files))
    }

    fn handle(&self, id: &Digest, origin: SnapshotOrigin, digest: Digest) -> Snapshot {
        let files = StoredFiles { path: self.snapshot_folder(id).join("files"), digest };
        internal::snapshot(id.to_string(), origin, Arc::new(files))
    }

    fn snapshot_record(&self, digest: &Digest) -> io::Result<SnapshotRecord> {
        let path = self.snapshot_folder(digest).join("snapshot.json");
        let bytes = fs::read(&path)?;
        if Digest::of(&bytes) != *digest {
            return Err(changed());
        }
        records::parse(&path, &bytes)
    }

    fn find_snapshot(&self, id: &str) -> Result<Digest> {
        let lowercase = id.trim().to_ascii_lowercase();
        let digits = lowercase.strip_prefix("sha256:").unwrap_or(&lowercase);
        let mut found = self.snapshot_ids()?;
        found.retain(|digest| digits.len() >= MIN_ID_DIGITS && digest.hex().starts_with(digits));
        match <[_; 1]>::try_from(found) {
            Ok([digest]) => Ok(digest),
            Err(_) => Err(Error::invalid(format!(
                "{:?} is not the id of one snapshot in the store: see `plimsoll snapshot list`",
                internal::clip(id, 100)
            ))),
        }
    }

    fn snapshot_ids(&self) -> Result<Vec<Digest>> {
        let listing = if_present(fs::read_dir(self.path().join("snapshots")));
        let entries = listing
            .map_err(|cause| failed("list the snapshots", cause))?
            .into_iter()
            .flatten()
            .flatten();
        Ok(entries
            .flat_map(|entry| Digest::parse(&format!("sha256:{}", entry.file_name().display())))
            .collect())
    }

    fn snapshot_folder(&self, digest: &Digest) -> PathBuf {
        self.path().join("snapshots").join(digest.hex())
    }
}

impl SnapshotArchive for StoredFiles {
    fn open(&self) -> Result<File> {
        let verified = File::open(&self.path).and_then(|mut file| {
            if Hashing::new(&file).finish()? != self.digest {
                return Err(changed());
            }
            file.rewind().map(|()| file)
        });
        verified.map_err(|cause| failed("start from the snapshot", cause))
    }
}

fn changed() -> io::Error {
    invalid_data("it has changed since it was taken: remove it, and take another")
}
