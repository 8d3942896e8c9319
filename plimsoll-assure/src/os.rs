//! What only Unix has. Elsewhere, policies and logs can be read and checked, and nothing is written.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::path::Path;
use std::time::SystemTime;

use plimsoll_core::{Error, ErrorKind};

cfg_if::cfg_if! {
    if #[cfg(unix)] {
        use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};

        /// Options that make a file with this mode.
        pub(crate) fn with_mode(mode: u32) -> io::Result<OpenOptions> {
            Ok(File::options().mode(mode).clone())
        }

        /// Evidence is for its owner, and for a group of reviewers to read.
        pub(crate) fn make_folder(path: &Path) -> io::Result<()> {
            std::fs::DirBuilder::new().recursive(true).mode(0o750).create(path)
        }

        pub(crate) fn read_at(file: &File, bytes: &mut [u8], at: u64) -> io::Result<()> {
            file.read_exact_at(bytes, at)
        }

        /// Whoever changes a file can set its other times back, but not the one in this.
        pub(crate) fn identity(found: &Metadata) -> io::Result<String> {
            let parts = (found.dev(), found.ino(), found.len(), found.ctime(), found.ctime_nsec());
            Ok(format!("{parts:?}"))
        }

        /// Its [`identity`], unless it has changed since `time`.
        pub(crate) fn stamp(found: &Metadata, time: SystemTime) -> Option<String> {
            let changed = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(found.ctime().try_into().ok()?);
            identity(found).ok().filter(|_| changed < time)
        }

        /// Its device and its number there.
        pub(crate) fn inode(found: &Metadata) -> Option<(u64, u64)> {
            Some((found.dev(), found.ino()))
        }

        /// The kernel's release and build.
        pub(crate) fn kernel() -> io::Result<String> {
            let names = nix::sys::utsname::uname()?;
            Ok(format!("{} {}", names.release().display(), names.version().display()))
        }
    } else {
        pub(crate) fn stamp(_: &Metadata, _: SystemTime) -> Option<String> {
            None
        }

        pub(crate) fn inode(_: &Metadata) -> Option<(u64, u64)> {
            None
        }

        pub(crate) fn with_mode(_: u32) -> io::Result<OpenOptions> {
            lack()
        }

        pub(crate) fn make_folder(_: &Path) -> io::Result<()> {
            lack()
        }

        pub(crate) fn read_at(_: &File, _: &mut [u8], _: u64) -> io::Result<()> {
            lack()
        }

        pub(crate) fn identity(_: &Metadata) -> io::Result<String> {
            lack()
        }

        pub(crate) fn kernel() -> io::Result<String> {
            lack()
        }

        fn lack<T>() -> io::Result<T> {
            Err(io::Error::other(needs_linux("keeping evidence")))
        }
    }
}

#[cfg_attr(target_os = "linux", allow(dead_code))]
pub(crate) fn needs_linux(what: &str) -> Error {
    let why = format!("{what} needs Linux, and this is {}", std::env::consts::OS);
    Error::new(ErrorKind::Unavailable, why).nothing_ran()
}
