//! Changes to a file's mode, owner, times and length.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::caller::Request;
use super::places::Places;
use super::resolve;
use crate::sys::abi::{
    AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, EACCES, EINVAL, EPERM, O_NONBLOCK, O_WRONLY,
    S_ISGID, S_ISUID, timespec,
};
use crate::sys::{self, fd};
use crate::wire::{Allowed, Change, Target};

/// The bits of a mode that `chmod` can set.
const PERMISSION_BITS: u32 = 0o7777;

pub(super) fn perform(
    request: &Request<'_>,
    target: Target,
    change: Change,
    places: &Places<'_>,
    redirect: impl Fn(i32, &Path) -> Option<PathBuf>,
) -> io::Result<()> {
    let (thread, arguments) = (request.thread, &request.call.args);
    let find = |folder: i32, address: u64, flags: i32| {
        if flags & !(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) != 0 {
            return Err(sys::error(EINVAL));
        }
        let path = thread.path(address)?;
        if path.as_os_str().is_empty() && flags & AT_EMPTY_PATH != 0 {
            return thread.descriptor(folder);
        }
        let path = redirect(folder, &path).unwrap_or(path);
        resolve::find(thread, folder, &path, flags & AT_SYMLINK_NOFOLLOW == 0)?.existing()
    };
    let (file, values) = match target {
        Target::Descriptor => (thread.descriptor(arguments[0] as i32)?, &arguments[1..]),
        Target::Path { follow } => {
            let flags = if follow { 0 } else { AT_SYMLINK_NOFOLLOW };
            (find(AT_FDCWD, arguments[0], flags)?, &arguments[1..])
        }
        Target::At { flags } => {
            let flags = flags.map_or(0, |position| arguments[usize::from(position)] as i32);
            let is_times = matches!(change, Change::Microseconds | Change::Nanoseconds);
            let file = match (arguments[0] as i32, arguments[1]) {
                (fd, 0) if is_times && fd != AT_FDCWD => thread.descriptor(fd)?,
                (fd, path) => find(fd, path, flags)?,
            };
            (file, &arguments[2..])
        }
    };
    request.check_waiting()?;

    if places.rights(&file)?.allowed < Allowed::Write {
        return Err(sys::error(if change == Change::Length { EACCES } else { EPERM }));
    }
    let handle = fd::path_of(&file);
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
            let [accessed, modified] = thread.numbers(values[0])?;
            fd::utimensat(&handle, Some(&[time(accessed, 0), time(modified, 0)]))
        }
        Change::Microseconds => {
            let [accessed, accessed_us, modified, modified_us] = thread.numbers(values[0])?;
            let nanos = |micros: i64| micros.saturating_mul(1000);
            let times = [time(accessed, nanos(accessed_us)), time(modified, nanos(modified_us))];
            fd::utimensat(&handle, Some(&times))
        }
        Change::Nanoseconds => {
            let [accessed, accessed_ns, modified, modified_ns] = thread.numbers(values[0])?;
            let times = [time(accessed, accessed_ns), time(modified, modified_ns)];
            fd::utimensat(&handle, Some(&times))
        }
    }
}
