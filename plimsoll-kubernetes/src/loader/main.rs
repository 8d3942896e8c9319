//! Joins the parts of the supervisor in memory, and executes that with its own arguments.
//!
//! A ConfigMap holds at most 1 MiB, which is less than the supervisor. So that this fits beside a part, it calls
//! nothing of the C library, and starts without it.
#![no_main]
// Linters build it with unwinding, which takes std.
#![cfg_attr(panic = "abort", no_std)]
#![allow(unsafe_code)]

use core::arch::{asm, naked_asm};

/// The numbers of `memfd_create`, `openat`, `sendfile`, `execveat`, `write` and `exit_group`.
const CALLS: [usize; 6] = match cfg!(target_arch = "x86_64") {
    true => [319, 257, 40, 322, 1, 231],
    false => [279, 56, 71, 281, 64, 94],
};
const MFD_CLOEXEC: usize = 1;
const MFD_EXEC: usize = 0x10;
const AT_EMPTY_PATH: usize = 0x1000;
const PARTS: [&[u8]; 4] =
    [b"/.plimsoll/0\0", b"/.plimsoll/1\0", b"/.plimsoll/2\0", b"/.plimsoll/3\0"];
const FAILURE: &str =
    "cannot execute the supervisor from memory: vm.memfd_noexec may forbid that\n";

#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn _start() -> ! {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("mov rdi, rsp", "call {}", sym load);
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x0, sp", "bl {}", sym load);
}

/// # Safety
///
/// `stack` must be as the kernel left it: the count of the arguments, the arguments, and the environment.
unsafe extern "C" fn load(stack: *const usize) -> ! {
    let [memfd_create, openat, sendfile, execveat, write, exit_group] = CALLS;
    // SAFETY: the caller vouches for the pointer.
    let count = unsafe { *stack };
    let [argv, env] = [1, count + 2].map(|offset| stack.wrapping_add(offset) as usize);
    // SAFETY: each call below only reads, and only static strings and the kernel's own two lists.
    let call = |number, arguments| unsafe { syscall(number, arguments) };

    let name = c"sandbox-init".as_ptr() as usize;
    // Linux 6.3 and later may want to be told that it is a program. Earlier ones reject the flag.
    let mut program = call(memfd_create, [name, MFD_CLOEXEC | MFD_EXEC, 0, 0, 0]);
    if program < 0 {
        program = call(memfd_create, [name, MFD_CLOEXEC, 0, 0, 0]);
    }
    for path in &PARTS {
        // The supervisor closes these. A part that is not needed is not there.
        let part = call(openat, [0, path.as_ptr() as usize, 0, 0, 0]);
        while call(sendfile, [program as usize, part as usize, 0, 1 << 20, 0]) > 0 {}
    }
    call(execveat, [program as usize, c"".as_ptr() as usize, argv, env, AT_EMPTY_PATH]);
    call(write, [2, FAILURE.as_ptr() as usize, FAILURE.len(), 0, 0]);
    loop {
        call(exit_group, [126, 0, 0, 0, 0]);
    }
}

/// # Safety
///
/// The call must write no memory of this process.
#[inline(always)]
unsafe fn syscall(number: usize, [a, b, c, d, e]: [usize; 5]) -> isize {
    let returned;
    // SAFETY: these are the registers that the kernel reads and changes. The caller vouches for the rest.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", inlateout("rax") number => returned, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, in("r8") e, lateout("rcx") _, lateout("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") number, inlateout("x0") a => returned, in("x1") b, in("x2") c,
            in("x3") d, in("x4") e, options(nostack));
    }
    returned
}

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
