//! A plain folder as an image.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};

use crate::digest::{Digest, Hashing};
use crate::layer::{Root, make_folder, write_file};
use crate::{os, within};

/// Copies `source` into `root`. The digest covers each name, kind, executable bit and content.
pub(crate) fn copy(source: &Path, root: &mut Root) -> io::Result<Digest> {
    let (mut hasher, mut pending) =
        (Sha256::new_with_prefix("plimsoll folder 1\0"), vec![PathBuf::new()]);
    while let Some(folder) = pending.pop() {
        let named = |path: &Path, cause| within(format!("{path:?}"), cause);
        let entries = fs::read_dir(source.join(&folder)).map_err(|cause| named(&folder, cause))?;
        let mut names = entries
            .map(|entry| Ok(folder.join(entry?.file_name())))
            .collect::<io::Result<Vec<_>>>()?;
        names.sort();
        for name in names {
            let described = copy_one(&source.join(&name), &root.path.join(&name), root);
            let Some(described) = described.map_err(|cause| named(&name, cause))? else { continue };
            [name.as_os_str().as_encoded_bytes(), b"\0", &described, b"\0"]
                .iter()
                .for_each(|part| hasher.update(part));
            pending.extend((described == b"folder").then_some(name));
        }
    }
    Ok(Digest::from_hasher(hasher))
}

/// Says what was copied. Devices, sockets and FIFOs are left out.
fn copy_one(from: &Path, to: &Path, root: &mut Root) -> io::Result<Option<Vec<u8>>> {
    let found = from.symlink_metadata()?;
    root.admit(to)?;
    root.spend(found.len())?;
    Ok(Some(if found.is_dir() {
        make_folder(to).map(|()| b"folder".into())?
    } else if found.is_symlink() {
        let target = from.read_link()?;
        os::symlink(&target, to)
            .map(|()| [b"link ", target.as_os_str().as_encoded_bytes()].concat())?
    } else if found.is_file() {
        let mut content = Hashing::new(io::Read::take(File::open(from)?, found.len()));
        write_file(to, &mut content, found.len(), os::mode(&found), found.modified()?)?;
        format!("file {} {}", os::mode(&found) & 0o111 != 0, content.finish()?).into()
    } else {
        return Ok(None);
    }))
}
