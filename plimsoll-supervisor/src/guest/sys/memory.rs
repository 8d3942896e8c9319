//! Another process's memory. See `process_vm_readv(2)`.

use std::ffi::{c_long, c_void};
use std::io;

use super::abi::*;
use super::convert::check;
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
