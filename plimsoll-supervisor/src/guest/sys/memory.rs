//! Another process's memory, through `process_vm_readv(2)`, and that of a file.

use std::ffi::{c_long, c_void};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use super::abi::*;
use super::convert::{check, done};
use super::ffi::syscall;
use super::process::Pid;

/// Returns how many bytes it read, which are fewer at a page that is not mapped.
pub(crate) fn read(thread: Pid, address: u64, bytes: &mut [u8]) -> io::Result<usize> {
    // SAFETY: the slice is live, and may be written.
    unsafe { transfer(SYS_process_vm_readv, thread, address, bytes.as_mut_ptr(), bytes.len()) }
}

/// Returns how many bytes it wrote.
pub(crate) fn write(thread: Pid, address: u64, bytes: &[u8]) -> io::Result<usize> {
    // SAFETY: the slice is live, and this call only reads it.
    unsafe {
        transfer(SYS_process_vm_writev, thread, address, bytes.as_ptr().cast_mut(), bytes.len())
    }
}

/// # Safety
///
/// `call` must be allowed to use `length` bytes at `own`, and `thread` must be of another process.
unsafe fn transfer(
    call: c_long,
    thread: Pid,
    address: u64,
    own: *mut u8,
    length: usize,
) -> io::Result<usize> {
    let near = iovec { iov_base: own.cast(), iov_len: length };
    let far = iovec { iov_base: address as *mut c_void, iov_len: length };
    let (thread, one) = (c_long::from(thread), 1_usize);
    // SAFETY: the caller vouches for `near`, and the kernel checks `far`.
    let count =
        unsafe { syscall(call, thread, &raw const near, one, &raw const far, one, 0_usize) };
    Ok(check(count)? as usize)
}

/// Asks the kernel to hold a file in memory in huge pages. It can from Linux 6.1. See `MADV_COLLAPSE` in `madvise(2)`.
pub(crate) fn use_huge_pages(file: &File) -> io::Result<()> {
    const HUGE_PAGE: u64 = 2 << 20;
    let length = file.metadata()?.len().next_multiple_of(HUGE_PAGE);
    file.set_len(length)?;
    let (none, room) = (0_u64, length + HUGE_PAGE);
    // SAFETY: without an address, the call replaces no memory.
    let reserved = check(unsafe {
        syscall(SYS_mmap, none, room, none, MAP_PRIVATE | MAP_ANONYMOUS, -1, none)
    })? as u64;
    let (start, flags) = (reserved.next_multiple_of(HUGE_PAGE), MAP_SHARED | MAP_FIXED);
    // SAFETY: this lies within what was just reserved.
    let mapped =
        done(unsafe { syscall(SYS_mmap, start, length, PROT_READ, flags, file.as_raw_fd(), none) });
    // SAFETY: the advice changes no byte.
    let collapsed =
        mapped.and_then(|()| done(unsafe { syscall(SYS_madvise, start, length, MADV_COLLAPSE) }));
    // SAFETY: nothing points into what was reserved.
    done(unsafe { syscall(SYS_munmap, reserved, room) }).and(collapsed)
}
