//! The writable drive that holds a guest's scratch space on the host's disk.

use std::fs::File;
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use plimsoll_core::{Error, ErrorKind, Result, Setting, message};
use plimsoll_supervisor::mounts::USER;
use plimsoll_supervisor::{Launch, Log, Tool};

/// The smallest file system with room for the scratch folders and a few files.
const MIN_BYTES: u64 = 1 << 20;
/// An ordinary user's `PATH` often lacks it.
const USUAL_PLACE: &str = "/sbin/mke2fs";

/// A sparse file of the disk limit's size, with an empty ext4 in it. It blocks.
pub(crate) fn make_drive(launch: &mut Launch) -> Result<PathBuf> {
    let size = launch.admitted.limits().disk();
    if size < MIN_BYTES {
        let why = message![
            Setting::SCRATCH_ON_DISK,
            " needs at least 1MiB in a VM: raise ",
            Setting::DISK
        ];
        return Err(Error::from_message(ErrorKind::Unsupported, why));
    }
    let find = |named| Tool::find("mke2fs", "PLIMSOLL_MKE2FS", named, "install e2fsprogs");
    let mke2fs =
        find(None).or_else(|missing| find(Some(Path::new(USUAL_PLACE))).map_err(|_| missing))?;
    let path = launch.scratch_folder()?.join("scratch");
    launch.step("make a drive for the scratch space", |launch| {
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        file.set_len(size)?;
        let log = Log::new()?;
        // No journal, since nothing outlives the guest. Checksums would need a further kernel module.
        let status = Command::new(&mke2fs.path)
            .args([
                "-q",
                "-t",
                "ext4",
                "-m",
                "0",
                "-i",
                "8192",
                "-O",
                "^has_journal,^metadata_csum,uninit_bg",
                "-E",
            ])
            .arg(format!("root_owner={}:{},nodiscard", USER.uid, USER.gid))
            .arg(&path)
            .stdin(Stdio::null())
            .stdout(log.stream()?)
            .stderr(log.stream()?)
            .status()?;
        if !status.success() {
            return Err(std::io::Error::other(format!("mke2fs said {}", log.quote(|_| true))));
        }
        fchown(&file, launch.borrower().map(|user| user.uid), None)
    })?;
    Ok(path)
}
