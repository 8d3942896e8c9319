//! The machine code that replaces a process's memory, and the jump into it.
//!
//! It makes a list of system calls, and uses no other memory. Each entry has eight words: the call's number, its six
//! arguments, and an address at which to store its result, or 0. If a call fails, it goes on with a second list.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use super::abi::*;
use super::convert::{check, done, error};
use super::fd;
use super::ffi::{self, syscall};
use crate::wire::Loader;

/// Where the list finds the exec socket and the saved file, and where Python finds its arguments. The last is also in
/// `drivers/template.py`.
pub(crate) const EXEC_FD: RawFd = 61;
pub(crate) const FILE_FD: RawFd = 62;
pub(crate) const WAKE_FD: RawFd = 63;

// It takes the two lists, and the stack pointer for the `rt_sigreturn` that ends the first.
#[cfg(target_arch = "x86_64")]
std::arch::global_asm!(
    ".pushsection .rodata",
    ".globl plimsoll_loader, plimsoll_loader_end",
    "plimsoll_loader:",
    "mov rbx, rdi",
    "mov r12, rsi",
    "mov rsp, rdx",
    "2:",
    "mov rax, [rbx]",
    "mov rdi, [rbx + 8]",
    "mov rsi, [rbx + 16]",
    "mov rdx, [rbx + 24]",
    "mov r10, [rbx + 32]",
    "mov r8, [rbx + 40]",
    "mov r9, [rbx + 48]",
    "syscall",
    "mov rcx, [rbx + 56]",
    "add rbx, 64",
    "cmp rax, -4095",
    "jae 3f",
    "jrcxz 2b",
    "mov [rcx], eax",
    "jmp 2b",
    "3:",
    "mov rbx, r12",
    "add r12, 64",
    "jmp 2b",
    "plimsoll_loader_end:",
    ".popsection",
);

/// The code, which can run at any address. There is none for other CPU architectures than x86_64.
pub(crate) fn code() -> io::Result<&'static [u8]> {
    #[cfg(target_arch = "x86_64")]
    {
        unsafe extern "C" {
            static plimsoll_loader: u8;
            static plimsoll_loader_end: u8;
        }
        let (start, end) = (&raw const plimsoll_loader, &raw const plimsoll_loader_end);
        // SAFETY: the two labels enclose the bytes above, which nothing writes.
        Ok(unsafe { std::slice::from_raw_parts(start, end.addr() - start.addr()) })
    }
    #[cfg(not(target_arch = "x86_64"))]
    Err(error(ENOSYS))
}

/// Turns this process into the one that `file` holds. It returns only if nothing has changed that an exit would need.
///
/// # Safety
///
/// The process must be confined, since the file decides what runs. After an error it may only report that on
/// `exec_socket`, and exit: its other file descriptors may be closed, and it may have no vDSO.
pub(crate) unsafe fn enter(
    loader: &Loader,
    file: &File,
    exec_socket: BorrowedFd<'_>,
    wake_socket: BorrowedFd<'_>,
) -> io::Result<Infallible> {
    let Loader { offset, place, parking, kernel_parts, vdso, arguments } = loader;
    let &[calls, calls_on_failure, stack] = &arguments[..] else { return Err(error(EINVAL)) };
    let (protection, flags) = (PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED_NOREPLACE);
    // SAFETY: with this flag, the call replaces no memory.
    check(unsafe {
        syscall(SYS_mmap, place.start, place.bytes(), protection, flags, file.as_raw_fd(), *offset)
    })?;

    let (own_vdso, mut parked) = (ffi::getauxval(AT_SYSINFO_EHDR), *parking);
    for part in kernel_parts {
        let (own, bytes) = ((part.start + own_vdso).wrapping_sub(*vdso), part.bytes());
        // SAFETY: these are the vDSO and its data, which only the calls for the time use. Nothing lies where they go.
        check(unsafe {
            syscall(SYS_mremap, own, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, parked)
        })?;
        parked += bytes;
    }

    let mut numbers = [exec_socket, file.as_fd(), wake_socket].map(|fd| fd.as_raw_fd());
    for number in numbers.iter_mut().filter(|number| (EXEC_FD..=WAKE_FD).contains(number)) {
        // SAFETY: `F_DUPFD_CLOEXEC` takes a number, and replaces no open file descriptor.
        *number = check(unsafe { ffi::fcntl(*number, F_DUPFD_CLOEXEC, WAKE_FD + 1) })? as RawFd;
    }
    for (number, place) in numbers.into_iter().zip(EXEC_FD..) {
        // SAFETY: the caller has given up whatever had this number.
        done(unsafe { ffi::dup2(number, place) })?;
    }
    // SAFETY: these were opened just now, and stay open.
    let kept = [EXEC_FD, FILE_FD, WAKE_FD].map(|number| unsafe { BorrowedFd::borrow_raw(number) });
    // SAFETY: the jump below does not return.
    unsafe { fd::close_others(&kept) };

    type Code = extern "C" fn(u64, u64, u64) -> !;
    // SAFETY: the mapping starts with `code`, which takes these arguments and needs nothing of this program's.
    let start = unsafe { std::mem::transmute::<usize, Code>(place.start as usize) };
    start(calls, calls_on_failure, stack)
}
