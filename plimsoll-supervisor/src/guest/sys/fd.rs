//! Descriptors: opening, waiting, reading and passing them.

use std::ffi::{c_char, c_int, c_uint, c_ulong, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{AT_FDCWD, X86, adopt, c_string, check, done, ioctl, syscall};

pub(crate) const O_RDONLY: c_int = 0;
pub(crate) const O_WRONLY: c_int = 1;
pub(crate) const O_CREAT_NEW: c_int = 0o300;
pub(crate) const O_NONBLOCK: c_int = 0o4000;
pub(crate) const O_DIRECTORY: c_int = if X86 { 0o200000 } else { 0o40000 };
pub(crate) const O_NOFOLLOW: c_int = if X86 { 0o400000 } else { 0o100000 };
pub(crate) const O_PATH: c_int = 0o10000000;
pub(super) const O_CLOEXEC: c_int = 0o2000000;

pub(crate) const NO_MAGIC_LINKS: u64 = 0x02;
pub(crate) const NO_LINKS: u64 = 0x04;

pub(crate) const READABLE: i16 = 1;
pub(crate) const WRITABLE: i16 = 4;
pub(crate) const HUNG_UP: i16 = 0x2000;

const TMPFS_MAGIC: u64 = 0x0102_1994;
const FIONREAD: c_ulong = 0x541b;
const MSG_DONTWAIT: c_int = 0x40;
const MSG_NOSIGNAL: c_int = 0x4000;
const MSG_CMSG_CLOEXEC: c_int = 0x4000_0000;
/// `SOL_SOCKET` and `SCM_RIGHTS`.
const PASSED_DESCRIPTORS: [c_int; 2] = [1, 1];

/// `struct pollfd`.
#[repr(C)]
pub(crate) struct Watch {
    fd: RawFd,
    wanted: i16,
    pub(crate) seen: i16,
}

/// `struct msghdr`.
#[repr(C)]
struct Message {
    name: [usize; 2],
    pieces: *mut [usize; 2],
    piece_count: usize,
    rights: *mut Rights,
    rights_length: usize,
    flags: usize,
}

/// `struct cmsghdr`, with room for descriptors.
#[repr(C)]
#[derive(Default)]
struct Rights {
    length: usize,
    kind: [c_int; 2],
    fds: [RawFd; 16],
}
const RIGHTS_HEADER: usize = 16;

unsafe extern "C" {
    fn openat(folder: c_int, path: *const c_char, flags: c_int, ...) -> c_int;
    fn poll(watches: *mut Watch, count: c_ulong, timeout: c_int) -> c_int;
    fn read(fd: c_int, buffer: *mut c_void, length: usize) -> isize;
    fn send(fd: c_int, buffer: *const c_void, length: usize, flags: c_int) -> isize;
    fn sendmsg(fd: c_int, message: *const Message, flags: c_int) -> isize;
    fn recvmsg(fd: c_int, message: *mut Message, flags: c_int) -> isize;
    fn fcntl(fd: c_int, command: c_int, ...) -> c_int;
    fn dup2(from: c_int, to: c_int) -> c_int;
    fn close(fd: c_int) -> c_int;
    fn fstatfs(fd: c_int, figures: *mut [u64; 15]) -> c_int;
    fn access(path: *const c_char, mode: c_int) -> c_int;
    fn utimensat(folder: c_int, path: *const c_char, times: *const [i64; 4], flags: c_int)
    -> c_int;
    safe fn fchdir(fd: c_int) -> c_int;
    safe fn getdtablesize() -> c_int;
}

impl Watch {
    /// Without a descriptor, nothing is ever seen.
    pub(crate) fn new(fd: Option<impl AsFd>, wanted: i16) -> Watch {
        Watch { fd: fd.map_or(-1, |fd| fd.as_fd().as_raw_fd()), wanted, seen: 0 }
    }
}

/// Returns when something is seen, at the timeout, or for no reason.
pub(crate) fn wait(watches: &mut [Watch], timeout: Option<Duration>) {
    let millis = timeout.map_or(-1, |time| time.as_micros().div_ceil(1000).min(60_000) as c_int);
    // SAFETY: the pointer and the count are those of one live slice of `struct pollfd`.
    let polled = check(unsafe { poll(watches.as_mut_ptr(), watches.len() as c_ulong, millis) });
    // Only a limit that the code has lowered can cause this. Leaving ends the sandbox.
    if polled.is_err_and(|cause| cause.kind() != io::ErrorKind::Interrupted) {
        super::process::exit(1);
    }
}

/// A path that leads to exactly this open file, for the calls that take no descriptor.
pub(crate) fn path_of(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

pub(crate) fn open(path: impl AsRef<Path>, flags: c_int) -> io::Result<File> {
    open_raw(AT_FDCWD, path.as_ref(), flags, 0)
}

pub(crate) fn open_in(folder: &File, path: &Path, flags: c_int, mode: u32) -> io::Result<File> {
    open_raw(folder.as_raw_fd(), path, flags, mode)
}

fn open_raw(folder: RawFd, path: &Path, flags: c_int, mode: c_uint) -> io::Result<File> {
    let path = c_string(path)?;
    // SAFETY: `path` is NUL-terminated and outlives the call.
    adopt(unsafe { openat(folder, path.as_ptr(), flags | O_CLOEXEC, mode) }).map(File::from)
}

/// `openat2` for a handle that reads and writes nothing.
pub(crate) fn locate(from: Option<&File>, path: &Path, flags: c_int, how: u64) -> io::Result<File> {
    let (folder, path) = (from.map_or(AT_FDCWD, File::as_raw_fd), c_string(path)?);
    let how = [(flags | O_PATH | O_CLOEXEC) as u64, 0, how];
    // SAFETY: `path` is NUL-terminated, and `how` is a `struct open_how` of the size given.
    adopt(unsafe { syscall(437, folder, path.as_ptr(), &raw const how, size_of_val(&how)) })
        .map(File::from)
}

pub(crate) fn enter(folder: impl AsFd) -> io::Result<()> {
    done(fchdir(folder.as_fd().as_raw_fd()))
}

pub(crate) fn may_execute(path: &Path) -> bool {
    // SAFETY: `path` is NUL-terminated and outlives the call.
    c_string(path).is_ok_and(|path| unsafe { access(path.as_ptr(), 1) } == 0)
}

/// `times` is two `struct timespec`s. Without them, both times become now.
pub(crate) fn set_times(path: &Path, times: Option<&[i64; 4]>) -> io::Result<()> {
    let (path, times) = (c_string(path)?, times.map_or(std::ptr::null(), std::ptr::from_ref));
    // SAFETY: `path` is NUL-terminated, and `times` is null or points at two `struct timespec`s.
    done(unsafe { utimensat(AT_FDCWD, path.as_ptr(), times, 0) })
}

/// Whether the file system has no block or no inode left.
pub(crate) fn is_full(fd: impl AsFd) -> bool {
    let [_, _, blocks, _, free_blocks, inodes, free_inodes, ..] = file_system(fd);
    blocks > 0 && free_blocks == 0 || inodes > 0 && free_inodes == 0
}

pub(crate) fn is_on_tmpfs(fd: impl AsFd) -> bool {
    file_system(fd)[0] == TMPFS_MAGIC
}

/// `struct statfs`, which is all zeros if the call fails.
fn file_system(fd: impl AsFd) -> [u64; 15] {
    let mut figures = [0; 15];
    // SAFETY: `figures` has the size and alignment of `struct statfs`.
    unsafe { fstatfs(fd.as_fd().as_raw_fd(), &mut figures) };
    figures
}

/// How many bytes wait in a pipe. Either end will do.
pub(crate) fn unread(pipe: impl AsFd) -> io::Result<u64> {
    let mut count: c_int = 0;
    // SAFETY: `FIONREAD` writes one `int`.
    done(unsafe { ioctl(pipe.as_fd().as_raw_fd(), FIONREAD, &raw mut count) })
        .map(|()| count as u64)
}

pub(crate) fn never_block(fd: impl AsFd) -> io::Result<()> {
    // SAFETY: `F_SETFL` takes a number.
    done(unsafe { fcntl(fd.as_fd().as_raw_fd(), 4, O_NONBLOCK) })
}

/// Makes `fd` one of the three standard streams.
pub(crate) fn install(fd: impl AsFd, stream: RawFd) -> io::Result<()> {
    // SAFETY: the standard streams are not owned by any `OwnedFd`, so none is replaced under it.
    done(unsafe { dup2(fd.as_fd().as_raw_fd(), stream.clamp(0, 2)) })
}

/// Closes all but the standard streams and `keep`.
///
/// Call it only at start-up, or in a forked process that exits without dropping what it inherited.
pub(crate) fn close_others(keep: &[BorrowedFd<'_>]) {
    let mut keep: Vec<RawFd> = keep.iter().map(AsRawFd::as_raw_fd).collect();
    keep.sort_unstable();
    let mut first = 3;
    for end in keep.into_iter().chain([RawFd::MAX]) {
        // SAFETY: as documented above, no owner of these descriptors uses them again.
        if first < end && unsafe { syscall(436, first, end - 1, 0) } != 0 {
            for fd in first..end.min(getdtablesize()) {
                // SAFETY: the same holds for each one of them.
                unsafe { close(fd) };
            }
        }
        first = first.max(end.saturating_add(1));
    }
}

/// Appends at most `most` bytes. Returns how many, which is 0 at the end of the stream.
pub(crate) fn read_more(fd: impl AsFd, bytes: &mut Vec<u8>, most: usize) -> io::Result<usize> {
    append(bytes, most, |room| {
        // SAFETY: `append` gives room for `most` bytes.
        unsafe { read(fd.as_fd().as_raw_fd(), room, most) }
    })
}

/// Like [`read_more`] on a socket, and it takes the descriptors that come with the bytes.
pub(crate) fn receive_more(
    socket: impl AsFd,
    bytes: &mut Vec<u8>,
    most: usize,
    fds: &mut Vec<OwnedFd>,
    wait: bool,
) -> io::Result<usize> {
    let mut rights = Rights::default();
    let flags = MSG_CMSG_CLOEXEC | if wait { 0 } else { MSG_DONTWAIT };
    let count = append(bytes, most, |room| {
        let mut piece = [room as usize, most];
        let mut message = Message::new(&mut piece, &mut rights, size_of::<Rights>());
        // SAFETY: the message points at `most` bytes of room and at `rights`, which outlive the call.
        unsafe { recvmsg(socket.as_fd().as_raw_fd(), &mut message, flags) }
    })?;
    if rights.kind == PASSED_DESCRIPTORS {
        for fd in &rights.fds[..(rights.length - RIGHTS_HEADER) / size_of::<RawFd>()] {
            fds.push(adopt(*fd)?);
        }
    }
    Ok(count)
}

/// Sends what fits without waiting.
pub(crate) fn send_some(socket: impl AsFd, bytes: &[u8]) -> io::Result<usize> {
    let (fd, flags) = (socket.as_fd().as_raw_fd(), MSG_DONTWAIT | MSG_NOSIGNAL);
    // SAFETY: the pointer and the length are those of one live slice.
    check(unsafe { send(fd, bytes.as_ptr().cast(), bytes.len(), flags) } as i64).map(|n| n as usize)
}

pub(crate) fn pass(socket: impl AsFd, fd: impl AsFd) -> io::Result<()> {
    let length = RIGHTS_HEADER + size_of::<RawFd>();
    let mut rights = Rights { length, kind: PASSED_DESCRIPTORS, fds: [fd.as_fd().as_raw_fd(); 16] };
    let mut piece = [c"".as_ptr() as usize, 1];
    let message = Message::new(&mut piece, &mut rights, length.next_multiple_of(8));
    // SAFETY: the message points at one static byte and at `rights`, which outlive the call.
    done(unsafe { sendmsg(socket.as_fd().as_raw_fd(), &message, MSG_NOSIGNAL) } as i64)
}

impl Message {
    fn new(piece: &mut [usize; 2], rights: &mut Rights, rights_length: usize) -> Message {
        Message { name: [0; 2], pieces: piece, piece_count: 1, rights, rights_length, flags: 0 }
    }
}

/// Lets the kernel fill spare capacity, so that pages which it does not need are never touched.
fn append(
    bytes: &mut Vec<u8>,
    most: usize,
    fill: impl FnOnce(*mut c_void) -> isize,
) -> io::Result<usize> {
    bytes.reserve(most);
    let count = check(fill(bytes.spare_capacity_mut().as_mut_ptr().cast()) as i64)? as usize;
    // SAFETY: the kernel wrote `count` bytes, at most `most`, right after the old length.
    unsafe { bytes.set_len(bytes.len() + count) };
    Ok(count)
}
