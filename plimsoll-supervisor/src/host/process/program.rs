//! The supervisor's executable, which the library carries.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

/// The supervisor's executable.
pub static PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/supervisor"));

/// A path to the program in sealed memory, for this process and the moment of its children's exec.
pub(crate) fn in_memory() -> io::Result<PathBuf> {
    static SEALED: OnceLock<File> = OnceLock::new();
    let file = match SEALED.get() {
        Some(file) => file,
        None => seal().map(|file| SEALED.get_or_init(|| file))?,
    };
    Ok(format!("/proc/self/fd/{}", file.as_raw_fd()).into())
}

/// Writes the program for a host that forbids executable memory.
pub(crate) fn write_to(path: &Path) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    file.write_all(PROGRAM)?;
    file.set_permissions(std::fs::Permissions::from_mode(0o555))
}

fn seal() -> io::Result<File> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    // Linux 6.3 and later may want to be told that it is a program. Earlier ones reject the flag.
    let executable = flags | MFdFlags::from_bits_retain(libc::MFD_EXEC);
    let memory = memfd_create(c"sandbox-init", executable);
    let mut file = File::from(memory.or_else(|_| memfd_create(c"sandbox-init", flags))?);
    file.write_all(PROGRAM)?;
    let fixed = SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK;
    fcntl(&file, FcntlArg::F_ADD_SEALS(fixed | SealFlag::F_SEAL_SEAL))?;
    // The copy is above 2, so it survives the redirections even in a host without standard streams.
    file.try_clone()
}
