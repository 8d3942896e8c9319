//! Changes to a file's mode, owner, times and length.
//!
//! The path is copied once, opened, and checked as the open file. The change is then made to that
//! same open file, so nothing that the code does meanwhile can redirect it.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::sys::abi::{
    AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, EACCES, EBADF, EFAULT, EINVAL, ENAMETOOLONG,
    ENOENT, EPERM, O_NOFOLLOW, O_NONBLOCK, O_PATH, O_RDONLY, O_WRONLY, PATH_MAX,
    RESOLVE_NO_MAGICLINKS, S_ISGID, S_ISUID, seccomp_notif, timespec,
};
use crate::sys::{self, fd};
use crate::wire::{Change, Target};

/// The bits of a mode that `chmod` can set.
const PERMISSION_BITS: u32 = 0o7777;

pub(super) fn perform(
    notif: &seccomp_notif,
    listener: &OwnedFd,
    target: Target,
    change: Change,
    writable: &[PathBuf],
) -> io::Result<()> {
    let caller = Caller(fd::open(format!("/proc/{}", notif.pid), O_PATH)?);
    notif.check_id_valid(listener)?;

    let arguments = &notif.data.args;
    let (file, values) = match target {
        Target::Descriptor => (caller.descriptor(arguments[0] as i32)?, &arguments[1..]),
        Target::Path { follow } => {
            let flags = if follow { 0 } else { AT_SYMLINK_NOFOLLOW };
            (caller.find(AT_FDCWD, arguments[0], flags)?, &arguments[1..])
        }
        Target::At { flags } => {
            let flags = flags.map_or(0, |position| arguments[usize::from(position)] as i32);
            let is_times = matches!(change, Change::Microseconds | Change::Nanoseconds);
            let file = match (arguments[0] as i32, arguments[1]) {
                (fd, 0) if is_times && fd != AT_FDCWD => caller.descriptor(fd)?,
                (fd, path) => caller.find(fd, path, flags)?,
            };
            (file, &arguments[2..])
        }
    };

    let handle = fd::path_of(&file);
    let real = handle.read_link()?;
    if !writable.iter().any(|root| real.starts_with(root)) {
        return Err(sys::error(if change == Change::Length { EACCES } else { EPERM }));
    }
    let time = |tv_sec, tv_nsec| timespec { tv_sec, tv_nsec };
    match change {
        Change::Mode | Change::ModeQuietly => {
            // On a folder, the setgid bit only passes its group on to new files.
            let mode = values[0] as u32 & PERMISSION_BITS;
            let denied = mode & if file.metadata()?.is_dir() { S_ISUID } else { S_ISUID | S_ISGID };
            if denied != 0 && change == Change::Mode {
                return Err(sys::error(EPERM));
            }
            fs::set_permissions(handle, Permissions::from_mode(mode & !denied))
        }
        Change::Owner => {
            let id = |value: u64| Some(value as u32).filter(|id| *id != u32::MAX);
            std::os::unix::fs::chown(handle, id(values[0]), id(values[1]))
        }
        Change::OwnerPretended => std::os::unix::fs::chown(handle, None, None),
        Change::Length => match i64::try_from(values[0]) {
            Ok(_) => fd::open(handle, O_WRONLY | O_NONBLOCK)?.set_len(values[0]),
            Err(_) => Err(sys::error(EINVAL)),
        },
        _ if values[0] == 0 => fd::utimensat(&handle, None),
        Change::Seconds => {
            let [accessed, modified] = caller.numbers(values[0])?;
            fd::utimensat(&handle, Some(&[time(accessed, 0), time(modified, 0)]))
        }
        Change::Microseconds => {
            let [accessed, accessed_us, modified, modified_us] = caller.numbers(values[0])?;
            let nanos = |micros: i64| micros.saturating_mul(1000);
            let times = [time(accessed, nanos(accessed_us)), time(modified, nanos(modified_us))];
            fd::utimensat(&handle, Some(&times))
        }
        Change::Nanoseconds => {
            let [accessed, accessed_ns, modified, modified_ns] = caller.numbers(values[0])?;
            let times = [time(accessed, accessed_ns), time(modified, modified_ns)];
            fd::utimensat(&handle, Some(&times))
        }
    }
}

/// The calling thread's folder in `/proc`.
struct Caller(File);

impl Caller {
    fn descriptor(&self, fd: i32) -> io::Result<File> {
        let name = if fd == AT_FDCWD { "cwd".to_owned() } else { format!("fd/{fd}") };
        fd::openat(&self.0, name.as_ref(), O_PATH, 0)
            .map_err(|cause| if sys::errno(&cause) == ENOENT { sys::error(EBADF) } else { cause })
    }

    fn find(&self, folder: i32, address: u64, flags: i32) -> io::Result<File> {
        if flags & !(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) != 0 {
            return Err(sys::error(EINVAL));
        }
        let mut bytes = [0; PATH_MAX];
        let count = self.read(address, &mut bytes)?;
        let end = bytes[..count].iter().position(|byte| *byte == 0);
        let path = Path::new(OsStr::from_bytes(&bytes[..end.ok_or(sys::error(ENAMETOOLONG))?]));
        let follow = flags & AT_SYMLINK_NOFOLLOW == 0;

        if path.as_os_str().is_empty() && flags & AT_EMPTY_PATH != 0 {
            return self.descriptor(folder);
        }
        // The C library spells `lchmod` this way. Here, `self` would mean the keeper.
        let own = ["/proc/self/fd", "/dev/fd"].iter().find_map(|fds| path.strip_prefix(fds).ok());
        if let Some(fd) = own.and_then(|name| name.to_str()?.parse::<u16>().ok()).filter(|_| follow)
        {
            return self.descriptor(fd.into());
        }
        let start = path.is_relative().then(|| self.descriptor(folder)).transpose()?;
        fd::openat2(
            start.as_ref(),
            path,
            if follow { 0 } else { O_NOFOLLOW },
            RESOLVE_NO_MAGICLINKS,
        )
    }

    fn numbers<const N: usize>(&self, address: u64) -> io::Result<[i64; N]> {
        let mut words = [[0; size_of::<i64>()]; N];
        if self.read(address, words.as_flattened_mut())? < size_of::<[i64; N]>() {
            return Err(sys::error(EFAULT));
        }
        Ok(words.map(i64::from_ne_bytes))
    }

    /// Stops early at a page that is not mapped.
    fn read(&self, address: u64, bytes: &mut [u8]) -> io::Result<usize> {
        let memory = fd::openat(&self.0, "mem".as_ref(), O_RDONLY, 0)?;
        memory.read_at(bytes, address).map_err(|_| sys::error(EFAULT))
    }
}
