//! Picks the modules that a stock kernel needs in a microVM. It takes no `depmod`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::kernel::{after, expand, until};

const NEEDED: [&str; 6] =
    ["virtio_mmio", "virtio_blk", "vmw_vsock_virtio_transport", "squashfs", "ext4", "overlay"];

/// Each module's name and content, in the order to load them. One that is not there is built in.
pub(crate) fn pick(folder: &Path) -> io::Result<Vec<(String, Vec<u8>)>> {
    let mut files = HashMap::new();
    let mut pending = vec![folder.to_owned()];
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                pending.push(entry.path());
            } else if let Some((name, _)) = entry.file_name().to_string_lossy().split_once(".ko") {
                files.insert(name.replace('-', "_"), entry.path());
            }
        }
    }
    let mut picked = Vec::new();
    NEEDED.into_iter().try_for_each(|name| add(name, &mut files, &mut picked)).map(|()| picked)
}

fn add(
    name: &str,
    files: &mut HashMap<String, PathBuf>,
    picked: &mut Vec<(String, Vec<u8>)>,
) -> io::Result<()> {
    let Some((name, path)) = files.remove_entry(&name.replace('-', "_")) else { return Ok(()) };
    let module = expand(&fs::read(path)?)?;
    let depends = after(&module, b"\0depends=").find_map(|rest| until(rest, 0)).unwrap_or("");
    depends.split(',').try_for_each(|name| add(name, files, picked))?;
    picked.push((name, module));
    Ok(())
}
