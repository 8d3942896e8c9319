//! File descriptors: opening, polling, reading and passing them.

use std::ffi::{CStr, c_int, c_uint, c_ulong, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::ptr;
use std::time::Duration;

use super::abi::*;
use super::convert::{adopt, c_string, check, done};
use super::ffi::{self, syscall};
use super::process;

/// Opens a folder as a handle that only names it, and follows no link to it.
pub(crate) const FOLDER_HANDLE_FLAGS: c_int = O_PATH | O_DIRECTORY | O_NOFOLLOW;

const MAX_POLL_MILLIS: u128 = 60_000;
const MAX_PASSED_FDS: usize = 16;

/// An `SCM_RIGHTS` control message. See `cmsg(3)`.
#[repr(C)]
#[derive(Default)]
struct ScmRights {
    header: cmsghdr,
    fds: [RawFd; MAX_PASSED_FDS],
}

impl pollfd {
    /// An entry that `poll` skips.
    pub(crate) const IGNORED: pollfd = pollfd { fd: -1, events: 0, revents: 0 };

    /// Without a file descriptor, the entry is skipped.
    pub(crate) fn new(fd: Option<impl AsFd>, events: i16) -> pollfd {
        match fd {
            Some(fd) => pollfd { fd: fd.as_fd().as_raw_fd(), events, revents: 0 },
            None => pollfd::IGNORED,
        }
    }
}

/// `poll(2)`. It may also return early, with no event.
pub(crate) fn poll(fds: &mut [pollfd], timeout: Option<Duration>) {
    let millis =
        timeout.map_or(-1, |time| time.as_micros().div_ceil(1000).min(MAX_POLL_MILLIS) as c_int);
    // SAFETY: the pointer and the count are those of one live slice.
    let polled = check(unsafe { ffi::poll(fds.as_mut_ptr(), fds.len() as c_ulong, millis) });
    // Only a limit that the code has lowered can cause this. Exiting ends the sandbox.
    if polled.is_err_and(|cause| cause.kind() != io::ErrorKind::Interrupted) {
        process::exit(1);
    }
}

/// A path that leads to exactly this open file, for the calls that take no file descriptor.
pub(crate) fn path_of(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// `open(2)`, with `O_CLOEXEC`.
pub(crate) fn open(path: impl AsRef<Path>, flags: c_int) -> io::Result<File> {
    open_raw(AT_FDCWD, path.as_ref(), flags, 0)
}

/// `openat(2)`, with `O_CLOEXEC`.
pub(crate) fn openat(folder: &File, path: &Path, flags: c_int, mode: u32) -> io::Result<File> {
    open_raw(folder.as_raw_fd(), path, flags, mode)
}

fn open_raw(folder: RawFd, path: &Path, flags: c_int, mode: c_uint) -> io::Result<File> {
    let path = c_string(path)?;
    // SAFETY: `path` is NUL-terminated and outlives the call.
    let fd = unsafe { ffi::openat(folder, path.as_ptr(), flags | O_CLOEXEC, mode) };
    // SAFETY: `openat` returns a new file descriptor.
    unsafe { adopt(fd) }.map(File::from)
}

/// `openat2(2)`, with `O_PATH` and `O_CLOEXEC`: the handle reads and writes nothing.
pub(crate) fn openat2(
    folder: Option<&File>,
    path: &Path,
    flags: c_int,
    resolve: u64,
) -> io::Result<File> {
    let folder = folder.map_or(AT_FDCWD, File::as_raw_fd);
    let path = c_string(path)?;
    let how = open_how { flags: (flags | O_PATH | O_CLOEXEC) as u64, mode: 0, resolve };
    // SAFETY: `path` is NUL-terminated, and `how` has the size given.
    let fd =
        unsafe { syscall(SYS_openat2, folder, path.as_ptr(), &raw const how, size_of_val(&how)) };
    // SAFETY: `openat2` returns a new file descriptor.
    unsafe { adopt(fd) }.map(File::from)
}

/// `fchdir(2)`.
pub(crate) fn fchdir(folder: impl AsFd) -> io::Result<()> {
    done(ffi::fchdir(folder.as_fd().as_raw_fd()))
}

/// Asks `access(2)`.
pub(crate) fn may_execute(path: &Path) -> bool {
    // SAFETY: `path` is NUL-terminated and outlives the call.
    c_string(path).is_ok_and(|path| unsafe { ffi::access(path.as_ptr(), X_OK) } == 0)
}

/// `utimensat(2)`. Without `times`, the access and the modification time become now.
pub(crate) fn utimensat(path: &Path, times: Option<&[timespec; 2]>) -> io::Result<()> {
    let path = c_string(path)?;
    let times = times.map_or(ptr::null(), ptr::from_ref);
    // SAFETY: `path` is NUL-terminated, and `times` is null or points at two live structs.
    done(unsafe { ffi::utimensat(AT_FDCWD, path.as_ptr(), times, 0) })
}

/// `mkfifo(3)`.
pub(crate) fn mkfifo(path: &Path) -> io::Result<()> {
    let path = c_string(path)?;
    // SAFETY: `path` is NUL-terminated and outlives the call.
    done(unsafe { ffi::mkfifo(path.as_ptr(), S_IRUSR | S_IWUSR) })
}

/// The value of an extended attribute of one byte. See `getxattr(2)`.
pub(crate) fn getxattr(path: &Path, name: &CStr) -> Option<u8> {
    let (path, mut value) = (c_string(path).ok()?, 0_u8);
    // SAFETY: both strings are NUL-terminated, and there is room for the one byte.
    let count = unsafe { ffi::getxattr(path.as_ptr(), name.as_ptr(), (&raw mut value).cast(), 1) };
    (count == 1).then_some(value)
}

/// Whether the file system has no inode left, or no room for a page, which is the unit of a write.
pub(crate) fn is_full(fd: impl AsFd) -> bool {
    const PAGE_BYTES: u64 = 4096;
    let found = fstatfs(fd);
    let free = found.f_bavail.saturating_mul(found.f_bsize);
    found.f_blocks > 0 && free < PAGE_BYTES || found.f_files > 0 && found.f_ffree == 0
}

pub(crate) fn file_system_size(fd: impl AsFd) -> u64 {
    let found = fstatfs(fd);
    found.f_blocks.saturating_mul(found.f_bsize)
}

pub(crate) fn is_on_tmpfs(fd: impl AsFd) -> bool {
    fstatfs(fd).f_type == TMPFS_MAGIC
}

/// All zeros if the call fails.
fn fstatfs(fd: impl AsFd) -> statfs {
    let mut found = statfs::default();
    // SAFETY: the kernel writes one `statfs`.
    unsafe { ffi::fstatfs(fd.as_fd().as_raw_fd(), &mut found) };
    found
}

/// How many bytes wait in a pipe. Either end will do. See `pipe(7)`.
pub(crate) fn unread(pipe: impl AsFd) -> io::Result<u64> {
    let mut count: c_int = 0;
    // SAFETY: `FIONREAD` writes one `int`.
    done(unsafe { ffi::ioctl(pipe.as_fd().as_raw_fd(), FIONREAD, &raw mut count) })?;
    Ok(count as u64)
}

/// Sets `O_NONBLOCK` with `fcntl(2)`.
pub(crate) fn set_nonblocking(fd: impl AsFd) -> io::Result<()> {
    // SAFETY: `F_SETFL` takes a number.
    done(unsafe { ffi::fcntl(fd.as_fd().as_raw_fd(), F_SETFL, O_NONBLOCK) })
}

/// Sets how much a pipe holds. See `F_SETPIPE_SZ` in `fcntl(2)`.
pub(crate) fn set_pipe_size(pipe: impl AsFd, bytes: usize) -> io::Result<()> {
    // SAFETY: `F_SETPIPE_SZ` takes a number.
    done(unsafe { ffi::fcntl(pipe.as_fd().as_raw_fd(), F_SETPIPE_SZ, bytes as c_int) })
}

/// `dup2(2)`, onto one of the three standard streams only.
pub(crate) fn dup2(fd: impl AsFd, stream: RawFd) -> io::Result<()> {
    // SAFETY: the standard streams are not owned by any `OwnedFd`, so none is replaced under it.
    done(unsafe { ffi::dup2(fd.as_fd().as_raw_fd(), stream.clamp(STDIN_FILENO, STDERR_FILENO)) })
}

/// Leaves a duplicate open across `execve`, at `number` or the next free one. See `F_DUPFD` in `fcntl(2)`.
pub(crate) fn leak_duplicate(fd: impl AsFd, number: RawFd) -> io::Result<()> {
    // SAFETY: `F_DUPFD` takes a number, and replaces no open file descriptor.
    done(unsafe { ffi::fcntl(fd.as_fd().as_raw_fd(), F_DUPFD, number) })
}

/// Closes all but the standard streams and `keep`, with `close_range(2)` where the kernel has it.
///
/// # Safety
///
/// No owner of any other file descriptor may be used or dropped afterwards.
pub(crate) unsafe fn close_others(keep: &[BorrowedFd<'_>]) {
    let mut keep: Vec<RawFd> = keep.iter().map(AsRawFd::as_raw_fd).collect();
    keep.sort_unstable();
    let mut first = STDERR_FILENO + 1;
    for end in keep.into_iter().chain([RawFd::MAX]) {
        // SAFETY: the range holds none of `keep`, and the caller has given up all others.
        if first < end && unsafe { syscall(SYS_close_range, first, end - 1, 0) } != 0 {
            for fd in first..end.min(ffi::getdtablesize()) {
                // SAFETY: `fd` is in that same range.
                unsafe { ffi::close(fd) };
            }
        }
        first = first.max(end.saturating_add(1));
    }
}

/// Appends at most `max` bytes with `read(2)`. Returns how many, which is 0 at the end of the stream.
pub(crate) fn read_more(fd: impl AsFd, bytes: &mut Vec<u8>, max: usize) -> io::Result<usize> {
    // SAFETY: `append` gives room for `max` bytes.
    let fill = |room| unsafe { ffi::read(fd.as_fd().as_raw_fd(), room, max) };
    // SAFETY: `read` returns -1 or how many bytes it wrote, which is at most `max`.
    unsafe { append(bytes, max, fill) }
}

/// Discards the signals that wait in a `signalfd(2)` which does not block.
pub(crate) fn drain_signalfd(fd: impl AsFd) {
    const ROOM_BYTES: usize = 1024;
    let _ = read_more(fd, &mut Vec::new(), ROOM_BYTES);
}

/// Like [`read_more`] with `recvmsg(2)`, so it takes the file descriptors that come with the bytes.
pub(crate) fn receive_more(
    socket: impl AsFd,
    bytes: &mut Vec<u8>,
    max: usize,
    fds: &mut Vec<OwnedFd>,
    wait: bool,
) -> io::Result<usize> {
    let mut rights = ScmRights::default();
    let flags = MSG_CMSG_CLOEXEC | if wait { 0 } else { MSG_DONTWAIT };
    let fill = |room| {
        let mut data = iovec { iov_base: room, iov_len: max };
        let mut message = message_header(&mut data, &mut rights, size_of::<ScmRights>());
        // SAFETY: the message points at `max` bytes of room and at `rights`, which outlive the call.
        unsafe { ffi::recvmsg(socket.as_fd().as_raw_fd(), &mut message, flags) }
    };
    // SAFETY: without `MSG_TRUNC`, `recvmsg` returns -1 or how many bytes it wrote, at most `max`.
    let count = unsafe { append(bytes, max, fill) }?;
    if rights.header.cmsg_level == SOL_SOCKET && rights.header.cmsg_type == SCM_RIGHTS {
        let passed = (rights.header.cmsg_len - size_of::<cmsghdr>()) / size_of::<RawFd>();
        for fd in &rights.fds[..passed] {
            // SAFETY: the kernel has just opened each passed file descriptor in this process.
            fds.push(unsafe { adopt(*fd) }?);
        }
    }
    Ok(count)
}

/// Sends what fits without waiting, with `send(2)`.
pub(crate) fn send_some(socket: impl AsFd, bytes: &[u8]) -> io::Result<usize> {
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the pointer and the length are those of one live slice.
    let sent =
        unsafe { ffi::send(fd, bytes.as_ptr().cast(), bytes.len(), MSG_DONTWAIT | MSG_NOSIGNAL) };
    Ok(check(sent as i64)? as usize)
}

/// Like [`send_some`] with `sendmsg(2)`, so it passes `fds` too. They need at least one byte to travel with.
pub(crate) fn send_with_fds(socket: impl AsFd, bytes: &[u8], fds: &[OwnedFd]) -> io::Result<usize> {
    let cmsg_len = size_of::<cmsghdr>() + fds.len() * size_of::<RawFd>();
    let header = cmsghdr { cmsg_len, cmsg_level: SOL_SOCKET, cmsg_type: SCM_RIGHTS };
    let mut rights = ScmRights { header, ..Default::default() };
    for (index, fd) in fds.iter().enumerate() {
        rights.fds[index] = fd.as_raw_fd();
    }
    let mut data = iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let message =
        message_header(&mut data, &mut rights, cmsg_len.next_multiple_of(align_of::<cmsghdr>()));
    let flags = MSG_DONTWAIT | MSG_NOSIGNAL;
    // SAFETY: the kernel only reads `bytes` and `rights`, which outlive the call.
    let sent = unsafe { ffi::sendmsg(socket.as_fd().as_raw_fd(), &message, flags) };
    Ok(check(sent as i64)? as usize)
}

fn message_header(data: &mut iovec, rights: &mut ScmRights, rights_length: usize) -> msghdr {
    msghdr {
        msg_name: ptr::null_mut(),
        msg_namelen: 0,
        msg_iov: data,
        msg_iovlen: 1,
        msg_control: ptr::from_mut(rights).cast(),
        msg_controllen: rights_length,
        msg_flags: 0,
    }
}

/// Lets the kernel fill spare capacity, so that pages which it does not need are never touched.
///
/// # Safety
///
/// `fill` gets room for `max` bytes. It must return -1, or how many of them it has written.
unsafe fn append(
    bytes: &mut Vec<u8>,
    max: usize,
    fill: impl FnOnce(*mut c_void) -> isize,
) -> io::Result<usize> {
    bytes.reserve(max);
    let count = check(fill(bytes.spare_capacity_mut().as_mut_ptr().cast()) as i64)? as usize;
    // SAFETY: the caller vouches that `count` bytes, at most `max`, now follow the old length.
    unsafe { bytes.set_len(bytes.len() + count) };
    Ok(count)
}
