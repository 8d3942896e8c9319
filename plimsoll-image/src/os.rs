//! What std has on Linux and not everywhere. Elsewhere, no store can be opened.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::path::Path;

use cap_std::fs::OpenOptions;

cfg_if::cfg_if! {
    if #[cfg(target_os = "linux")] {
        use std::fs::{self, DirBuilder, Permissions};
        use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};

        pub(crate) use std::os::unix::fs::symlink;

        pub(crate) fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
            fs::set_permissions(path, Permissions::from_mode(mode))
        }

        pub(crate) fn name(bytes: &[u8]) -> &OsStr {
            std::os::unix::ffi::OsStrExt::from_bytes(bytes)
        }

        pub(crate) fn mode(found: &Metadata) -> u32 {
            found.mode()
        }

        /// Names a file that has several names.
        pub(crate) fn shared_inode(found: &Metadata) -> Option<u64> {
            (found.nlink() > 1).then(|| found.ino())
        }

        /// Options to read a file with, which do not wait for a writer if it is a FIFO.
        pub(crate) fn nonblocking() -> OpenOptions {
            use cap_std::fs::OpenOptionsExt;
            OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).clone()
        }

        pub(crate) fn make_private_folder(path: &Path) -> io::Result<()> {
            DirBuilder::new().recursive(true).mode(0o700).create(path)
        }

        pub(crate) fn sync_file_system(file: &File) -> io::Result<()> {
            Ok(nix::unistd::syncfs(file)?)
        }
    } else {
        pub(crate) fn symlink(_: impl AsRef<Path>, _: impl AsRef<Path>) -> io::Result<()> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub(crate) fn set_mode(_: &Path, _: u32) -> io::Result<()> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub(crate) fn name(bytes: &[u8]) -> &OsStr {
            str::from_utf8(bytes).unwrap_or_default().as_ref()
        }

        pub(crate) fn mode(_: &Metadata) -> u32 {
            0
        }

        pub(crate) fn shared_inode(_: &Metadata) -> Option<u64> {
            None
        }

        pub(crate) fn nonblocking() -> OpenOptions {
            OpenOptions::new().read(true).clone()
        }

        pub(crate) fn make_private_folder(_: &Path) -> io::Result<()> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub(crate) fn sync_file_system(_: &File) -> io::Result<()> {
            Err(io::ErrorKind::Unsupported.into())
        }
    }
}
