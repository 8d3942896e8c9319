//! A plain folder as an image.
//!
//! Sandboxed code may be changing the folder, so it is read through a handle that no link can lead out of.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use sha2::{Digest as _, Sha256};

use crate::digest::{Digest, Hashing};
use crate::error::{invalid_data, with_context};
use crate::layer::{Root, make_folder, write_file};
use crate::os;

/// Copies `source` into `root`. The digest covers each name, kind, executable bit and content.
pub(crate) fn copy(source: &Path, root: &mut Root) -> io::Result<Digest> {
    let source = Dir::open_ambient_dir(source, ambient_authority())?;
    let mut hasher = Sha256::new_with_prefix("plimsoll folder 1\0");
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        let named = |path: &Path, cause| with_context(format!("{path:?}"), cause);
        let entries = source.read_dir(Path::new(".").join(&folder));
        let entries = entries.map_err(|cause| named(&folder, cause))?;
        let mut names = entries
            .map(|entry| Ok(folder.join(entry?.file_name())))
            .collect::<io::Result<Vec<_>>>()?;
        names.sort();
        for name in names {
            let described = copy_one(&source, &name, &root.path.join(&name), root);
            let Some(described) = described.map_err(|cause| named(&name, cause))? else { continue };
            for part in [name.as_os_str().as_encoded_bytes(), b"\0", &described, b"\0"] {
                hasher.update(part);
            }
            if described == b"folder" {
                pending.push(name);
            }
        }
    }
    Ok(Digest::from_hasher(hasher))
}

/// Opens a regular file beneath `folder`.
pub(crate) fn open_file(folder: &Dir, name: &Path) -> io::Result<File> {
    let file = folder.open_with(name, &os::nonblocking())?.into_std();
    if !file.metadata()?.is_file() {
        return Err(invalid_data("it is not a regular file"));
    }
    Ok(file)
}

/// Says what was copied. Devices, sockets and FIFOs are left out.
fn copy_one(source: &Dir, name: &Path, to: &Path, root: &mut Root) -> io::Result<Option<Vec<u8>>> {
    let found = source.symlink_metadata(name)?;
    root.check_depth(to)?;
    root.add_size(found.len())?;
    Ok(Some(if found.is_dir() {
        make_folder(to).map(|()| b"folder".into())?
    } else if found.is_symlink() {
        let target = source.read_link_contents(name)?;
        os::symlink(&target, to)
            .map(|()| [b"link ", target.as_os_str().as_encoded_bytes()].concat())?
    } else if found.is_file() {
        let file = open_file(source, name)?;
        let opened = file.metadata()?;
        if opened.len() != found.len() {
            return Err(invalid_data("it changed while it was being copied: try again"));
        }
        let mut content = Hashing::new(io::Read::take(file, opened.len()));
        write_file(to, &mut content, opened.len(), os::mode(&opened), opened.modified()?)?;
        format!("file {} {}", os::mode(&opened) & 0o111 != 0, content.finish()?).into()
    } else {
        return Ok(None);
    }))
}
