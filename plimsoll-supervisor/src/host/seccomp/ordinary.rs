//! The calls that are safe behind every wall: they act on the caller itself, on descriptors that it
//! holds, or on paths that Landlock or the view already judge.
#![allow(non_upper_case_globals, reason = "these are named like libc's")]

use libc::*;

use super::profile::Verdict::{Allow, Fail};
use super::profile::{Profile, Test};
use super::setgid::{MODE_CHANGES, SETID_MODE};

/// The calls that open a path, each with the position of the flags. The mode follows them.
pub const OPENS: &[(i64, u8)] = &[
    #[cfg(target_arch = "x86_64")]
    (SYS_open, 1),
    (SYS_openat, 2),
];

const F_SETDELEG: i32 = 1040;

const CREATIONS: &[(i64, u8)] = &[
    #[cfg(target_arch = "x86_64")]
    (SYS_creat, 1),
    #[cfg(target_arch = "x86_64")]
    (SYS_mknod, 1),
    (SYS_mknodat, 2),
];

#[cfg(target_arch = "aarch64")]
const SYS_sendfile: i64 = 71;
#[cfg(target_arch = "aarch64")]
const SYS_fadvise64: i64 = 223;

#[rustfmt::skip]
const ALLOWED: &[&[i64]] = &[
    // Reading and writing what is already open.
    &[SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev,
      SYS_preadv2, SYS_pwritev2, SYS_lseek, SYS_sendfile, SYS_splice, SYS_tee, SYS_copy_file_range,
      SYS_getdents64, SYS_ftruncate, SYS_fsync, SYS_fdatasync, SYS_sync_file_range, SYS_syncfs,
      SYS_sync, SYS_fadvise64, SYS_readahead, SYS_flock],
    // Making, copying and closing descriptors that lead nowhere else.
    &[SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_pipe2, SYS_eventfd2, SYS_signalfd4,
      SYS_timerfd_create, SYS_timerfd_settime, SYS_timerfd_gettime, SYS_memfd_create],
    // Waiting on descriptors and on memory.
    &[SYS_ppoll, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2,
      SYS_futex, SYS_futex_waitv],
    // Looking at paths, which Landlock leaves open.
    &[SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_faccessat, SYS_faccessat2,
      SYS_readlinkat, SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_umask],
    // Changing names, which Landlock and read-only mounts judge. `mkdir` ignores the setgid bit.
    &[SYS_mkdirat, SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_linkat, SYS_symlinkat],
    // Its own memory. Java, numpy and databases use the NUMA and locking calls.
    &[SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_mincore,
      SYS_mlock, SYS_mlock2, SYS_munlock, SYS_mlockall, SYS_munlockall, SYS_membarrier, SYS_mbind,
      SYS_get_mempolicy, SYS_set_mempolicy, SYS_pkey_alloc, SYS_pkey_free, SYS_pkey_mprotect,
      SYS_mseal],
    // Its own life, threads and children.
    &[SYS_execve, SYS_execveat, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid, SYS_set_tid_address,
      SYS_set_robust_list, SYS_rseq, SYS_setsid, SYS_setpgid, SYS_prctl, SYS_restart_syscall],
    // Receiving signals.
    &[SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigsuspend,
      SYS_rt_sigtimedwait, SYS_sigaltstack],
    // Reading clocks, and its own timers.
    &[SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_gettimeofday, SYS_nanosleep,
      SYS_getitimer, SYS_setitimer, SYS_timer_create, SYS_timer_settime, SYS_timer_gettime,
      SYS_timer_getoverrun, SYS_timer_delete, SYS_times],
    // Asking who and where it is.
    &[SYS_getpid, SYS_getppid, SYS_gettid, SYS_getpgid, SYS_getsid, SYS_getuid, SYS_geteuid,
      SYS_getresuid, SYS_getgid, SYS_getegid, SYS_getresgid, SYS_getgroups, SYS_capget, SYS_uname,
      SYS_sysinfo, SYS_getcpu, SYS_getrandom, SYS_getrusage, SYS_getrlimit, SYS_getpriority,
      SYS_ioprio_get, SYS_sched_getaffinity, SYS_sched_getparam, SYS_sched_getscheduler,
      SYS_sched_getattr, SYS_sched_get_priority_max, SYS_sched_get_priority_min,
      SYS_sched_rr_get_interval, SYS_sched_yield],
    // Without a capability, these can only give things up. Shells and make call them at start-up.
    &[SYS_setuid, SYS_setreuid, SYS_setresuid, SYS_setfsuid, SYS_setgid, SYS_setregid, SYS_setresgid,
      SYS_setfsgid, SYS_setgroups, SYS_capset, SYS_setrlimit, SYS_landlock_create_ruleset,
      SYS_landlock_add_rule, SYS_landlock_restrict_self],
    // Using a socket that it already has.
    &[SYS_sendto, SYS_recvfrom, SYS_sendmsg, SYS_recvmsg, SYS_sendmmsg, SYS_recvmmsg, SYS_shutdown,
      SYS_getsockname, SYS_getpeername, SYS_getsockopt, SYS_setsockopt],
    // Older spellings of the calls above, and thread-local storage.
    #[cfg(target_arch = "x86_64")]
    &[SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_getdents, SYS_mkdir, SYS_rmdir, SYS_unlink,
      SYS_rename, SYS_link, SYS_symlink, SYS_dup2, SYS_pipe, SYS_eventfd, SYS_signalfd, SYS_poll,
      SYS_select, SYS_epoll_create, SYS_epoll_wait, SYS_fork, SYS_vfork, SYS_pause, SYS_alarm,
      SYS_time, SYS_getpgrp, SYS_arch_prctl],
];

/// These need privileges anywhere, so programs expect `EPERM` of them rather than `ENOSYS`.
#[rustfmt::skip]
const PRIVILEGED: &[i64] = &[
    SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_mount, SYS_umount2, SYS_pivot_root,
    SYS_chroot, SYS_setns, SYS_sethostname, SYS_setdomainname, SYS_settimeofday, SYS_clock_settime,
    SYS_reboot, SYS_syslog, SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_acct,
];

const NAMESPACES: i32 = CLONE_NEWUSER
    | CLONE_NEWNS
    | CLONE_NEWPID
    | CLONE_NEWNET
    | CLONE_NEWIPC
    | CLONE_NEWUTS
    | CLONE_NEWCGROUP;

impl Profile {
    /// What every wall allows. `clone3` and `openat2` are left out, since a filter cannot read their
    /// arguments. The C library then falls back to `clone` and `openat`.
    pub fn ordinary() -> Profile {
        let mut profile = Profile::new(Fail(ENOSYS));
        for calls in ALLOWED {
            profile.always(Allow, calls);
        }
        profile.always(Fail(EPERM), PRIVILEGED);

        let changes = MODE_CHANGES.iter().map(|change| (change.call, change.mode_argument));
        for (call, mode) in changes.chain(CREATIONS.iter().copied()) {
            profile.when(call, SETID_MODE.map(|bit| [Test::has(mode, bit)]), Fail(EPERM), Allow);
        }
        // gVisor lets anyone make a device node.
        for (call, mode) in CREATIONS {
            profile.also(
                *call,
                [S_IFCHR, S_IFBLK].map(|kind| Test::masked(*mode, S_IFMT as i32, kind as i32)),
            );
        }
        for (call, flags) in OPENS {
            // Without one of these flags, the mode is whatever was left in a register.
            let creating = [O_CREAT, O_TMPFILE & !O_DIRECTORY].map(|flag| Test::has(*flags, flag));
            let cases =
                creating.map(|flag| SETID_MODE.map(|bit| [flag, Test::has(flags + 1, bit)]));
            profile.when(*call, cases.concat(), Fail(EPERM), Allow);
            // Access mode 3 asks for neither reading nor writing, so Landlock lets it open anything.
            profile.also(*call, [Test::has(*flags, 3)]);
        }

        profile.when(SYS_clone, [[Test::masked(0, NAMESPACES, 0)]], Allow, Fail(EPERM));
        let unsharing = Test::masked(0, !(CLONE_FILES | CLONE_FS | CLONE_SYSVSEM), 0);
        profile.when(SYS_unshare, [[unsharing]], Allow, Fail(EPERM));
        // A listener of the code's own could approve what the broker refuses.
        let listening = Test::has(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as i32);
        profile.when(SYS_seccomp, [[listening]], Fail(EPERM), Allow);
        // A lease or a delegation on a granted file would stall every host process that opens it.
        profile.when(
            SYS_fcntl,
            [F_SETLEASE, F_SETDELEG].map(|command| [Test::is(1, command)]),
            Fail(EINVAL),
            Allow,
        );
        // Huge pages from the host's pool count against no memory limit.
        profile.when(SYS_mmap, [[Test::has(3, MAP_HUGETLB)]], Fail(ENOMEM), Allow);
        profile.when(SYS_memfd_create, [[Test::has(1, MFD_HUGETLB as i32)]], Fail(ENOMEM), Allow);
        // Asking for the personality, and switching address randomisation, as sanitizers do.
        let harmless = [-1, 0, ADDR_NO_RANDOMIZE].map(|value| [Test::is(0, value)]);
        profile.when(SYS_personality, harmless, Allow, Fail(EPERM));
        profile
    }
}
