//! Writes an image as an OCI archive: one layer for what was imported, and one for each time that it was saved.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use oci_spec::image::Arch;
use plimsoll_core::Result;
use plimsoll_core::internal::ATTRIBUTES;
use serde_json::{Value, json};
use tar::{EntryType, Header};

use crate::attributes::{Attributes, Ownership};
use crate::changes::append_symlink;
use crate::digest::{Digest, Hashing};
use crate::os;
use crate::store::{Store, failed};

const OCI: &str = "application/vnd.oci.image";

impl Store {
    /// Writes the image with this name or digest as an OCI archive, which skopeo, podman and
    /// [`import`](Store::import) read. The file appears whole or not at all.
    ///
    /// The store keeps an imported image's files and variables, and not its layers, entry point or labels. So
    /// the archive's digests are new ones.
    pub fn export(&self, name: &str, to: impl AsRef<Path>) -> Result<()> {
        let (image, to) = (self.get(name)?, to.as_ref());
        let written = Digest::parse(image.digest()).and_then(|digest| {
            let path = std::path::absolute(to)?;
            let partial =
                tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path).canonicalize()?)?;
            self.write_archive(
                &digest,
                Some(name).filter(|_| name != image.digest()),
                partial.as_file(),
            )?;
            partial.as_file().sync_all()?;
            partial.persist(path).map(drop).map_err(|failure| failure.error)
        });
        written.map_err(|cause| failed(format!("export {name:?} to {to:?}"), cause))
    }

    fn write_archive(&self, digest: &Digest, name: Option<&str>, to: &File) -> io::Result<()> {
        let (work, mut layers) = (self.claim_work()?, Vec::new());
        let mut archive = tar::Builder::new(BufWriter::new(to));
        for folder in ["blobs/", "blobs/sha256/"] {
            let mut header = callers_header(to, 0)?;
            header.set_entry_type(EntryType::Directory);
            header.set_mode(0o755);
            archive.append_data(&mut header, folder, io::empty())?;
        }
        for ancestor in Vec::from_iter(self.lineage(digest)).iter().rev() {
            let folder = self.image_folder(ancestor);
            let layer = match self.record(ancestor)?.saved {
                Some(_) => File::open(folder.join("layer.tar"))?,
                None => pack_root(&folder, tempfile::tempfile_in(work.path())?)?,
            };
            layers.push(add_blob(&mut archive, "layer.v1.tar", layer)?);
        }
        let mut add = |kind, document: Value| {
            add_blob(&mut archive, kind, io::Cursor::new(document.to_string()))
        };
        let rootfs = json!({"type": "layers", "diff_ids": Vec::from_iter(layers.iter().map(|layer| &layer["digest"]))});
        let process = json!({"Env": self.record(digest)?.env});
        let config = add(
            "config.v1+json",
            json!({"architecture": Arch::default(), "os": "linux", "config": process, "rootfs": rootfs}),
        )?;
        let manifest = json!({"schemaVersion": 2, "mediaType": format!("{OCI}.manifest.v1+json"), "config": config, "layers": layers});
        let mut manifest = add("manifest.v1+json", manifest)?;
        if let Some(name) = name {
            manifest["annotations"] = json!({"org.opencontainers.image.ref.name": name});
        }
        let index = json!({"schemaVersion": 2, "manifests": [manifest]});
        for (path, document) in
            [("index.json", index), ("oci-layout", json!({"imageLayoutVersion": "1.0.0"}))]
        {
            let text = document.to_string();
            archive.append_data(
                &mut callers_header(to, text.len() as u64)?,
                path,
                text.as_bytes(),
            )?;
        }
        archive.into_inner()?.flush()
    }
}

/// Returns its descriptor.
fn add_blob(
    archive: &mut tar::Builder<BufWriter<&File>>,
    kind: &str,
    mut blob: impl Read + Seek,
) -> io::Result<Value> {
    blob.rewind()?;
    let digest = Hashing::new(&mut blob).finish()?;
    let size = blob.stream_position()?;
    blob.rewind()?;
    let mut header = callers_header(archive.get_ref().get_ref(), size)?;
    archive.append_data(&mut header, format!("blobs/sha256/{}", digest.hex()), blob)?;
    Ok(json!({"mediaType": format!("{OCI}.{kind}"), "digest": digest.to_string(), "size": size}))
}

/// Packs the root in an image's `folder` into `to`.
fn pack_root(folder: &Path, to: File) -> io::Result<File> {
    let (root, attributes) = (folder.join("root"), Attributes::load(&folder.join(ATTRIBUTES))?);
    let mut layer = tar::Builder::new(BufWriter::new(to));
    let (mut pending, mut first_names) = (vec![PathBuf::new()], HashMap::new());
    while let Some(parent) = pending.pop() {
        let names =
            fs::read_dir(root.join(&parent))?.map(|entry| Ok(parent.join(entry?.file_name())));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.sort();
        for name in names {
            let (path, mut header) = (root.join(&name), header(0));
            let found = path.symlink_metadata()?;
            let Ownership { uid, gid, mode } = attributes.get(&name).unwrap_or(Ownership {
                uid: 0,
                gid: 0,
                mode: os::mode(&found) & 0o777,
            });
            header.set_uid(uid.into());
            header.set_gid(gid.into());
            header.set_mode(mode);
            if found.is_dir() {
                header.set_entry_type(EntryType::Directory);
                layer.append_data(&mut header, &name, io::empty())?;
                pending.push(name);
            } else if found.is_symlink() {
                header.set_entry_type(EntryType::Symlink);
                append_symlink(&mut layer, &mut header, &name, &path.read_link()?)?;
            } else {
                header.set_mtime(
                    found.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
                );
                let first = os::shared_inode(&found)
                    .map(|inode| first_names.entry(inode).or_insert_with(|| name.clone()));
                if let Some(first) = first.filter(|first| **first != name) {
                    header.set_entry_type(EntryType::Link);
                    layer.append_link(&mut header, &name, first)?;
                } else {
                    header.set_size(found.len());
                    layer.append_data(&mut header, &name, File::open(path)?)?;
                }
            }
        }
    }
    Ok(layer.into_inner()?.into_inner()?)
}

/// skopeo gives each entry of an archive to its owner, and a missing folder to root. An ordinary user can do neither.
fn callers_header(archive: &File, size: u64) -> io::Result<Header> {
    let mut owned = Header::new_gnu();
    owned.set_metadata(&archive.metadata()?);
    owned.set_size(size);
    owned.set_mode(0o644);
    Ok(owned)
}

fn header(size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header
}
