//! The C library's functions that the supervisor calls.

use std::ffi::{c_char, c_int, c_long, c_ulong, c_void};

use super::abi::{
    __user_cap_data_struct, __user_cap_header_struct, msghdr, pollfd, rlimit, rusage, siginfo_t,
    sigset_t, statfs, timespec, timeval, utsname,
};

unsafe extern "C" {
    pub(super) safe fn _exit(code: c_int) -> !;
    pub(super) fn access(path: *const c_char, mode: c_int) -> c_int;
    pub(super) fn bind(fd: c_int, address: *const c_void, length: u32) -> c_int;
    pub(super) fn capget(
        header: *mut __user_cap_header_struct,
        sets: *mut [__user_cap_data_struct; 2],
    ) -> c_int;
    pub(super) fn capset(
        header: *mut __user_cap_header_struct,
        sets: *const [__user_cap_data_struct; 2],
    ) -> c_int;
    pub(super) fn chroot(path: *const c_char) -> c_int;
    pub(super) fn clock_settime(clock: c_int, time: *const timespec) -> c_int;
    pub(super) fn clone(
        run: unsafe extern "C" fn(*const c_void) -> c_int,
        stack: *mut c_void,
        flags: c_int,
        argument: *const c_void,
        ...
    ) -> c_int;
    pub(super) fn close(fd: c_int) -> c_int;
    pub(super) fn connect(fd: c_int, address: *const c_void, length: u32) -> c_int;
    pub(super) fn dup2(from: c_int, to: c_int) -> c_int;
    pub(super) fn execve(
        path: *const c_char,
        argv: *const *const c_char,
        env: *const *const c_char,
    ) -> c_int;
    pub(super) safe fn fchdir(fd: c_int) -> c_int;
    pub(super) fn fcntl(fd: c_int, command: c_int, ...) -> c_int;
    pub(super) fn fork() -> c_int;
    pub(super) fn fstatfs(fd: c_int, figures: *mut statfs) -> c_int;
    pub(super) fn getxattr(
        path: *const c_char,
        name: *const c_char,
        value: *mut c_void,
        size: usize,
    ) -> isize;
    pub(super) safe fn getauxval(kind: c_ulong) -> c_ulong;
    pub(super) safe fn getdtablesize() -> c_int;
    pub(super) safe fn geteuid() -> u32;
    pub(super) safe fn getpgid(pid: c_int) -> c_int;
    pub(super) fn getrlimit(resource: u32, limit: *mut rlimit) -> c_int;
    pub(super) fn getrusage(who: c_int, usage: *mut rusage) -> c_int;
    pub(super) safe fn getuid() -> u32;
    pub(super) fn inotify_add_watch(fd: c_int, path: *const c_char, mask: u32) -> c_int;
    pub(super) safe fn inotify_init1(flags: c_int) -> c_int;
    pub(super) fn ioctl(fd: c_int, request: c_ulong, ...) -> c_int;
    pub(super) safe fn kill(pid: c_int, signal: c_int) -> c_int;
    pub(super) fn linkat(
        from_folder: c_int,
        from: *const c_char,
        to_folder: c_int,
        to: *const c_char,
        flags: c_int,
    ) -> c_int;
    pub(super) safe fn listen(fd: c_int, backlog: c_int) -> c_int;
    pub(super) fn mkfifo(path: *const c_char, mode: u32) -> c_int;
    pub(super) fn mount(
        source: *const c_char,
        target: *const c_char,
        kind: *const c_char,
        flags: c_ulong,
        options: *const c_char,
    ) -> c_int;
    pub(super) fn open(path: *const c_char, flags: c_int, ...) -> c_int;
    pub(super) fn openat(folder: c_int, path: *const c_char, flags: c_int, ...) -> c_int;
    pub(super) fn pivot_root(new: *const c_char, old: *const c_char) -> c_int;
    pub(super) fn poll(fds: *mut pollfd, count: c_ulong, timeout: c_int) -> c_int;
    pub(super) fn prctl(option: c_int, ...) -> c_int;
    pub(super) fn read(fd: c_int, buffer: *mut c_void, length: usize) -> isize;
    pub(super) fn recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> isize;
    pub(super) fn sched_setaffinity(pid: c_int, size: usize, mask: *const u64) -> c_int;
    pub(super) fn send(fd: c_int, buffer: *const c_void, length: usize, flags: c_int) -> isize;
    pub(super) fn sendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> isize;
    pub(super) safe fn setfsgid(gid: u32) -> c_int;
    pub(super) safe fn setfsuid(uid: u32) -> c_int;
    pub(super) fn setgroups(count: usize, groups: *const u32) -> c_int;
    pub(super) fn sethostname(name: *const c_char, length: usize) -> c_int;
    pub(super) fn setitimer(which: c_int, new: *const [timeval; 2], old: *mut c_void) -> c_int;
    pub(super) safe fn setpgid(pid: c_int, group: c_int) -> c_int;
    pub(super) safe fn setresgid(real: u32, effective: u32, saved: u32) -> c_int;
    pub(super) safe fn setresuid(real: u32, effective: u32, saved: u32) -> c_int;
    pub(super) fn setrlimit(resource: u32, limit: *const rlimit) -> c_int;
    pub(super) safe fn setsid() -> c_int;
    pub(super) safe fn shutdown(fd: c_int, how: c_int) -> c_int;
    pub(super) safe fn siginterrupt(number: c_int, interrupts: c_int) -> c_int;
    pub(super) fn signal(number: c_int, handler: usize) -> usize;
    pub(super) fn signalfd(fd: c_int, set: *const sigset_t, flags: c_int) -> c_int;
    pub(super) fn sigprocmask(how: c_int, set: *const sigset_t, old: *mut sigset_t) -> c_int;
    pub(super) fn setsockopt(
        fd: c_int,
        level: c_int,
        name: c_int,
        value: *const c_void,
        size: u32,
    ) -> c_int;
    pub(super) safe fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int;
    pub(super) fn syscall(number: c_long, ...) -> c_long;
    pub(super) safe fn umask(mask: u32) -> u32;
    pub(super) fn umount2(target: *const c_char, flags: c_int) -> c_int;
    pub(super) fn uname(names: *mut utsname) -> c_int;
    pub(super) safe fn unshare(flags: c_int) -> c_int;
    pub(super) fn utimensat(
        folder: c_int,
        path: *const c_char,
        times: *const [timespec; 2],
        flags: c_int,
    ) -> c_int;
    pub(super) fn waitid(kind: c_int, id: c_int, info: *mut siginfo_t, flags: c_int) -> c_int;
    pub(super) fn waitpid(pid: c_int, status: *mut c_int, flags: c_int) -> c_int;
    pub(super) fn write(fd: c_int, buffer: *const c_void, length: usize) -> isize;
}
