//! The kernel's constants and structs, under the kernel's names, for x86_64 and aarch64.
//!
//! The supervisor is built without Cargo, so it cannot take them from the `libc` crate.
//! `tests/guest_abi.rs` includes this file and compares the two, so it must import nothing but std.
#![allow(non_camel_case_types, non_upper_case_globals, reason = "these are the kernel's names")]

use std::ffi::{c_int, c_long, c_ulong, c_void};

const X86_64: bool = cfg!(target_arch = "x86_64");

// System call numbers.
pub(crate) const SYS_clone: c_long = if X86_64 { 56 } else { 220 };
pub(crate) const SYS_close_range: c_long = 436;
pub(crate) const SYS_connect: c_long = if X86_64 { 42 } else { 203 };
pub(crate) const SYS_finit_module: c_long = if X86_64 { 313 } else { 273 };
pub(crate) const SYS_fsconfig: c_long = 431;
pub(crate) const SYS_fsmount: c_long = 432;
pub(crate) const SYS_fsopen: c_long = 430;
pub(crate) const SYS_kcmp: c_long = if X86_64 { 312 } else { 272 };
pub(crate) const SYS_landlock_create_ruleset: c_long = 444;
pub(crate) const SYS_landlock_add_rule: c_long = 445;
pub(crate) const SYS_landlock_restrict_self: c_long = 446;
pub(crate) const SYS_mmap: c_long = if X86_64 { 9 } else { 222 };
pub(crate) const SYS_mknodat: c_long = if X86_64 { 259 } else { 33 };
pub(crate) const SYS_mount_setattr: c_long = 442;
pub(crate) const SYS_move_mount: c_long = 429;
pub(crate) const SYS_open_tree: c_long = 428;
pub(crate) const SYS_openat2: c_long = 437;
pub(crate) const SYS_pidfd_open: c_long = 434;
pub(crate) const SYS_pidfd_send_signal: c_long = 424;
pub(crate) const SYS_process_vm_readv: c_long = if X86_64 { 310 } else { 270 };
pub(crate) const SYS_process_vm_writev: c_long = if X86_64 { 311 } else { 271 };
pub(crate) const SYS_renameat2: c_long = if X86_64 { 316 } else { 276 };
pub(crate) const SYS_ptrace: c_long = if X86_64 { 101 } else { 117 };
pub(crate) const SYS_seccomp: c_long = if X86_64 { 317 } else { 277 };
pub(crate) const SYS_tgkill: c_long = if X86_64 { 234 } else { 131 };

// Error numbers.
pub(crate) const EPERM: c_int = 1;
pub(crate) const ENOENT: c_int = 2;
pub(crate) const ESRCH: c_int = 3;
pub(crate) const EIO: c_int = 5;
pub(crate) const EBADF: c_int = 9;
pub(crate) const EACCES: c_int = 13;
pub(crate) const EFAULT: c_int = 14;
pub(crate) const EBUSY: c_int = 16;
pub(crate) const EEXIST: c_int = 17;
pub(crate) const ENOTDIR: c_int = 20;
pub(crate) const EISDIR: c_int = 21;
pub(crate) const EROFS: c_int = 30;
pub(crate) const EADDRNOTAVAIL: c_int = 99;
pub(crate) const EINVAL: c_int = 22;
pub(crate) const ENAMETOOLONG: c_int = 36;
pub(crate) const ENOSYS: c_int = 38;
pub(crate) const ENETUNREACH: c_int = 101;
pub(crate) const ECONNREFUSED: c_int = 111;
pub(crate) const EHOSTUNREACH: c_int = 113;
pub(crate) const EINPROGRESS: c_int = 115;
pub(crate) const E2BIG: c_int = 7;
pub(crate) const EINTR: c_int = 4;
pub(crate) const EAGAIN: c_int = 11;
pub(crate) const EMFILE: c_int = 24;
pub(crate) const ENOSPC: c_int = 28;
pub(crate) const ERANGE: c_int = 34;
pub(crate) const ELOOP: c_int = 40;
pub(crate) const ENOTSOCK: c_int = 88;
pub(crate) const EPROTOTYPE: c_int = 91;
pub(crate) const EAFNOSUPPORT: c_int = 97;
pub(crate) const EADDRINUSE: c_int = 98;
pub(crate) const ENOBUFS: c_int = 105;
pub(crate) const EISCONN: c_int = 106;
pub(crate) const ENOTCONN: c_int = 107;
pub(crate) const ETIMEDOUT: c_int = 110;

// Files and file descriptors.
pub(crate) const STDIN_FILENO: c_int = 0;
pub(crate) const STDOUT_FILENO: c_int = 1;
pub(crate) const STDERR_FILENO: c_int = 2;
pub(crate) const O_RDONLY: c_int = 0;
pub(crate) const O_WRONLY: c_int = 1;
pub(crate) const O_RDWR: c_int = 2;
pub(crate) const O_CREAT: c_int = 0o100;
pub(crate) const O_EXCL: c_int = 0o200;
pub(crate) const O_NOCTTY: c_int = 0o400;
pub(crate) const O_NONBLOCK: c_int = 0o4000;
pub(crate) const O_DIRECTORY: c_int = if X86_64 { 0o200000 } else { 0o40000 };
pub(crate) const O_NOFOLLOW: c_int = if X86_64 { 0o400000 } else { 0o100000 };
pub(crate) const O_CLOEXEC: c_int = 0o2000000;
pub(crate) const O_PATH: c_int = 0o10000000;
pub(crate) const O_ACCMODE: c_int = 3;
pub(crate) const O_TRUNC: c_int = 0o1000;
pub(crate) const O_TMPFILE: c_int = 0o20000000 | O_DIRECTORY;
pub(crate) const AT_REMOVEDIR: c_int = 0x200;
pub(crate) const AT_SYMLINK_FOLLOW: c_int = 0x400;
pub(crate) const RENAME_NOREPLACE: u32 = 1;
pub(crate) const RENAME_EXCHANGE: u32 = 2;
pub(crate) const S_IFMT: u32 = 0o170000;
pub(crate) const S_IFSOCK: u32 = 0o140000;
pub(crate) const S_IFREG: u32 = 0o100000;
pub(crate) const S_IFIFO: u32 = 0o10000;
pub(crate) const IN_DONT_FOLLOW: u32 = 0x0200_0000;
pub(crate) const AT_FDCWD: c_int = -100;
pub(crate) const AT_SYMLINK_NOFOLLOW: c_int = 0x100;
pub(crate) const AT_EMPTY_PATH: c_int = 0x1000;
pub(crate) const AT_RECURSIVE: c_int = 0x8000;
pub(crate) const F_DUPFD: c_int = 0;
pub(crate) const F_SETPIPE_SZ: c_int = 1031;
pub(crate) const F_SETFL: c_int = 4;
pub(crate) const X_OK: c_int = 1;
pub(crate) const RESOLVE_NO_MAGICLINKS: u64 = 0x02;
pub(crate) const RESOLVE_NO_SYMLINKS: u64 = 0x04;
pub(crate) const TMPFS_MAGIC: u64 = 0x0102_1994;
pub(crate) const S_ISUID: u32 = 0o4000;
pub(crate) const S_ISGID: u32 = 0o2000;
pub(crate) const S_IRUSR: u32 = 0o400;
pub(crate) const S_IWUSR: u32 = 0o200;
pub(crate) const S_IXUSR: u32 = 0o100;
pub(crate) const PATH_MAX: usize = 4096;
pub(crate) const FIONREAD: c_ulong = 0x541b;
pub(crate) const POLLIN: i16 = 1;
pub(crate) const POLLPRI: i16 = 2;
pub(crate) const POLLOUT: i16 = 4;
pub(crate) const POLLRDHUP: i16 = 0x2000;

// Terminals.
pub(crate) const TCGETS: c_ulong = 0x5401;
pub(crate) const TCSETS: c_ulong = 0x5402;
pub(crate) const TIOCSCTTY: c_ulong = 0x540e;
pub(crate) const TIOCGPGRP: c_ulong = 0x540f;
pub(crate) const TIOCSWINSZ: c_ulong = 0x5414;
pub(crate) const TIOCGPTN: c_ulong = 0x8004_5430;
pub(crate) const TIOCSPTLCK: c_ulong = 0x4004_5431;
pub(crate) const IUTF8: u32 = 0o40000;
pub(crate) const VEOF: usize = 4;

// Sockets.
pub(crate) const AF_UNIX: u16 = 1;
pub(crate) const SHUT_WR: c_int = 1;
pub(crate) const AF_INET: u16 = 2;
pub(crate) const AF_INET6: u16 = 10;
pub(crate) const AF_VSOCK: u16 = 40;
pub(crate) const SOCK_STREAM: c_int = 1;
pub(crate) const SOCK_DGRAM: c_int = 2;
pub(crate) const SOCK_SEQPACKET: c_int = 5;
pub(crate) const SOCK_NONBLOCK: c_int = O_NONBLOCK;
pub(crate) const SOCK_CLOEXEC: c_int = O_CLOEXEC;
pub(crate) const IPPROTO_IPV6: c_int = 41;
pub(crate) const IPV6_V6ONLY: c_int = 26;
pub(crate) const SOL_SOCKET: c_int = 1;
pub(crate) const SO_SNDBUF: c_int = 7;
pub(crate) const SO_RCVBUF: c_int = 8;
pub(crate) const SO_BINDTOIFINDEX: c_int = 62;
pub(crate) const IPPROTO_TCP: c_int = 6;
pub(crate) const SCM_RIGHTS: c_int = 1;
pub(crate) const MSG_DONTWAIT: c_int = 0x40;
pub(crate) const MSG_NOSIGNAL: c_int = 0x4000;
pub(crate) const MSG_CMSG_CLOEXEC: c_int = 0x4000_0000;
pub(crate) const VMADDR_CID_HOST: u32 = 2;
pub(crate) const SIOCSIFFLAGS: c_ulong = 0x8914;
pub(crate) const IFF_UP: i16 = 1;
pub(crate) const IFNAMSIZ: usize = 16;

// Mounts.
pub(crate) const MS_RDONLY: u64 = 1;
pub(crate) const MS_NOSUID: u64 = 2;
pub(crate) const MS_NODEV: u64 = 4;
pub(crate) const MS_NOEXEC: u64 = 8;
pub(crate) const MS_NOATIME: u64 = 0x400;
pub(crate) const MS_BIND: u64 = 0x1000;
pub(crate) const MS_REC: u64 = 0x4000;
pub(crate) const MS_PRIVATE: u64 = 0x4_0000;
pub(crate) const MOUNT_ATTR_RDONLY: u64 = 1;
pub(crate) const MOUNT_ATTR_NOSUID: u64 = 2;
pub(crate) const MOUNT_ATTR_NODEV: u64 = 4;
pub(crate) const MOUNT_ATTR_NOEXEC: u64 = 8;
pub(crate) const MOUNT_ATTR_IDMAP: u64 = 0x10_0000;
pub(crate) const MNT_DETACH: c_int = 2;
pub(crate) const FSOPEN_CLOEXEC: c_int = 1;
pub(crate) const FSMOUNT_CLOEXEC: c_int = 1;
pub(crate) const FSCONFIG_SET_STRING: c_int = 1;
pub(crate) const FSCONFIG_CMD_CREATE: c_int = 6;
pub(crate) const OPEN_TREE_CLONE: c_int = 1;
pub(crate) const OPEN_TREE_CLOEXEC: c_int = O_CLOEXEC;
pub(crate) const MOVE_MOUNT_F_EMPTY_PATH: c_int = 0x04;
pub(crate) const MOVE_MOUNT_T_EMPTY_PATH: c_int = 0x40;

// Processes and namespaces.
pub(crate) const CLONE_VM: c_int = 0x100;
pub(crate) const CLONE_PARENT: c_int = 0x8000;
pub(crate) const CLONE_NEWNS: c_int = 0x2_0000;
pub(crate) const CLONE_NEWCGROUP: c_int = 0x0200_0000;
pub(crate) const CLONE_NEWUTS: c_int = 0x0400_0000;
pub(crate) const CLONE_NEWIPC: c_int = 0x0800_0000;
pub(crate) const CLONE_NEWUSER: c_int = 0x1000_0000;
pub(crate) const CLONE_NEWPID: c_int = 0x2000_0000;
pub(crate) const CLONE_NEWNET: c_int = 0x4000_0000;
pub(crate) const WNOHANG: c_int = 1;
pub(crate) const WEXITED: c_int = 4;
pub(crate) const WNOWAIT: c_int = 0x0100_0000;
pub(crate) const __WALL: c_int = 0x4000_0000;
pub(crate) const P_PID: c_int = 1;
pub(crate) const RUSAGE_CHILDREN: c_int = -1;
pub(crate) const KCMP_VM: c_int = 1;
pub(crate) const RLIMIT_NOFILE: u32 = 7;

// Tracing.
pub(crate) const PTRACE_PEEKDATA: c_long = 2;
pub(crate) const PTRACE_CONT: c_long = 7;
pub(crate) const PTRACE_SETOPTIONS: c_long = 0x4200;
pub(crate) const PTRACE_GETEVENTMSG: c_long = 0x4201;
pub(crate) const PTRACE_SETREGSET: c_long = 0x4205;
pub(crate) const PTRACE_INTERRUPT: c_long = 0x4207;
pub(crate) const PTRACE_O_EXITKILL: usize = 0x10_0000;
pub(crate) const NT_ARM_SYSTEM_CALL: usize = 0x404;
pub(crate) const PROT_READ: u64 = 1;
pub(crate) const PROT_WRITE: u64 = 2;
pub(crate) const MAP_PRIVATE: u64 = 2;
pub(crate) const MAP_ANONYMOUS: u64 = 0x20;
pub(crate) const PTRACE_SYSCALL: c_long = 24;
pub(crate) const PTRACE_GETREGSET: c_long = 0x4204;
pub(crate) const PTRACE_SEIZE: c_long = 0x4206;
pub(crate) const PTRACE_LISTEN: c_long = 0x4208;
pub(crate) const PTRACE_O_TRACESYSGOOD: usize = 1;
pub(crate) const PTRACE_O_TRACEFORK: usize = 2;
pub(crate) const PTRACE_O_TRACEVFORK: usize = 4;
pub(crate) const PTRACE_O_TRACECLONE: usize = 8;
pub(crate) const PTRACE_O_TRACEEXEC: usize = 0x10;
pub(crate) const PTRACE_EVENT_EXEC: c_int = 4;
pub(crate) const PTRACE_EVENT_STOP: c_int = 128;
pub(crate) const NT_PRSTATUS: usize = 1;
pub(crate) const PR_SET_PTRACER: c_int = 0x5961_6d61;

// Signals.
pub(crate) const SIGTRAP: c_int = 5;
pub(crate) const SIGINT: c_int = 2;
pub(crate) const SIGKILL: c_int = 9;
pub(crate) const SIGALRM: c_int = 14;
pub(crate) const ITIMER_REAL: c_int = 0;
pub(crate) const SIGCHLD: c_int = 17;
pub(crate) const SIGCONT: c_int = 18;
pub(crate) const SIGSTOP: c_int = 19;
pub(crate) const SIGVTALRM: c_int = 26;
pub(crate) const SIGWINCH: c_int = 28;
pub(crate) const _NSIG: c_int = 64;
pub(crate) const SIG_SETMASK: c_int = 2;
pub(crate) const SFD_NONBLOCK: c_int = O_NONBLOCK;
pub(crate) const SFD_CLOEXEC: c_int = O_CLOEXEC;
pub(crate) const SIG_DFL: usize = 0;

// Privileges, Landlock and seccomp.
pub(crate) const PR_SET_PDEATHSIG: c_int = 1;
pub(crate) const PR_SET_DUMPABLE: c_int = 4;
pub(crate) const PR_SET_NAME: c_int = 15;
pub(crate) const PR_CAPBSET_DROP: c_int = 24;
pub(crate) const PR_SET_CHILD_SUBREAPER: c_int = 36;
pub(crate) const PR_SET_NO_NEW_PRIVS: c_int = 38;
pub(crate) const PR_GET_NO_NEW_PRIVS: c_int = 39;
pub(crate) const LANDLOCK_CREATE_RULESET_VERSION: c_int = 1;
pub(crate) const LANDLOCK_RULE_PATH_BENEATH: c_int = 1;
pub(crate) const SECCOMP_SET_MODE_FILTER: c_int = 1;
pub(crate) const SECCOMP_FILTER_FLAG_NEW_LISTENER: c_long = 8;
pub(crate) const SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV: c_long = 32;
pub(crate) const SECCOMP_IOCTL_NOTIF_RECV: c_ulong = 0xc050_2100;
pub(crate) const SECCOMP_IOCTL_NOTIF_SEND: c_ulong = 0xc018_2101;
pub(crate) const SECCOMP_IOCTL_NOTIF_ID_VALID: c_ulong = 0x4008_2102;
pub(crate) const SECCOMP_IOCTL_NOTIF_ADDFD: c_ulong = 0x4018_2103;
pub(crate) const SECCOMP_IOCTL_NOTIF_SET_FLAGS: c_ulong = 0x4008_2104;
pub(crate) const SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP: c_ulong = 1;
pub(crate) const SECCOMP_ADDFD_FLAG_SEND: u32 = 2;
pub(crate) const SECCOMP_USER_NOTIF_FLAG_CONTINUE: u32 = 1;
pub(crate) const _LINUX_CAPABILITY_VERSION_3: u32 = 0x2008_0522;

// Clocks and randomness.
pub(crate) const CLOCK_REALTIME: c_int = 0;
pub(crate) const RNDADDENTROPY: c_ulong = 0x4008_5203;
pub(crate) const RNDRESEEDCRNG: c_ulong = 0x5207;

#[repr(C)]
pub(crate) struct pollfd {
    pub(crate) fd: c_int,
    pub(crate) events: i16,
    pub(crate) revents: i16,
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct termios {
    pub(crate) c_iflag: u32,
    pub(crate) c_oflag: u32,
    pub(crate) c_cflag: u32,
    pub(crate) c_lflag: u32,
    pub(crate) c_line: u8,
    pub(crate) c_cc: [u8; 19],
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct winsize {
    pub(crate) ws_row: u16,
    pub(crate) ws_col: u16,
    pub(crate) ws_xpixel: u16,
    pub(crate) ws_ypixel: u16,
}

#[repr(C)]
pub(crate) struct open_how {
    pub(crate) flags: u64,
    pub(crate) mode: u64,
    pub(crate) resolve: u64,
}

#[repr(C)]
pub(crate) struct timespec {
    pub(crate) tv_sec: i64,
    pub(crate) tv_nsec: i64,
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct timeval {
    pub(crate) tv_sec: u64,
    pub(crate) tv_usec: u64,
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct statfs {
    pub(crate) f_type: u64,
    pub(crate) f_bsize: u64,
    pub(crate) f_blocks: u64,
    pub(crate) f_bfree: u64,
    pub(crate) f_bavail: u64,
    pub(crate) f_files: u64,
    pub(crate) f_ffree: u64,
    pub(crate) _rest: [u64; 8],
}

#[repr(C)]
pub(crate) struct iovec {
    pub(crate) iov_base: *mut c_void,
    pub(crate) iov_len: usize,
}

#[repr(C)]
pub(crate) struct msghdr {
    pub(crate) msg_name: *mut c_void,
    pub(crate) msg_namelen: u32,
    pub(crate) msg_iov: *mut iovec,
    pub(crate) msg_iovlen: usize,
    pub(crate) msg_control: *mut c_void,
    pub(crate) msg_controllen: usize,
    pub(crate) msg_flags: c_int,
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct cmsghdr {
    pub(crate) cmsg_len: usize,
    pub(crate) cmsg_level: c_int,
    pub(crate) cmsg_type: c_int,
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct sockaddr_in {
    pub(crate) sin_family: u16,
    pub(crate) sin_port: u16,
    pub(crate) sin_addr: u32,
    pub(crate) sin_zero: [u8; 8],
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct sockaddr_in6 {
    pub(crate) sin6_family: u16,
    pub(crate) sin6_port: u16,
    pub(crate) sin6_flowinfo: u32,
    pub(crate) sin6_addr: [u8; 16],
    pub(crate) sin6_scope_id: u32,
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct sockaddr_vm {
    pub(crate) svm_family: u16,
    pub(crate) svm_reserved1: u16,
    pub(crate) svm_port: u32,
    pub(crate) svm_cid: u32,
    pub(crate) _rest: [u8; 4],
}

/// `ifr_flags` stands for the union that it is a member of.
#[repr(C, align(8))]
#[derive(Default)]
pub(crate) struct ifreq {
    pub(crate) ifr_name: [u8; IFNAMSIZ],
    pub(crate) ifr_flags: i16,
    pub(crate) _rest: [u8; 22],
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct mount_attr {
    pub(crate) attr_set: u64,
    pub(crate) attr_clr: u64,
    pub(crate) propagation: u64,
    pub(crate) userns_fd: u64,
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct rlimit {
    pub(crate) rlim_cur: u64,
    pub(crate) rlim_max: u64,
}

/// Only musl's has the reserved words.
#[repr(C)]
#[derive(Default)]
pub(crate) struct rusage {
    pub(crate) ru_utime: timeval,
    pub(crate) ru_stime: timeval,
    pub(crate) ru_maxrss: u64,
    pub(crate) _rest: [u64; 13],
    pub(crate) _reserved: [u64; if cfg!(target_env = "musl") { 16 } else { 0 }],
}

#[repr(C)]
pub(crate) struct sigset_t {
    pub(crate) bits: [u64; 16],
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct siginfo_t {
    pub(crate) _opaque: [u64; 16],
}

#[repr(C)]
pub(crate) struct utsname {
    pub(crate) sysname: [u8; 65],
    pub(crate) nodename: [u8; 65],
    pub(crate) release: [u8; 65],
    pub(crate) version: [u8; 65],
    pub(crate) machine: [u8; 65],
    pub(crate) domainname: [u8; 65],
}

#[repr(C)]
pub(crate) struct __user_cap_header_struct {
    pub(crate) version: u32,
    pub(crate) pid: c_int,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct __user_cap_data_struct {
    pub(crate) effective: u32,
    pub(crate) permitted: u32,
    pub(crate) inheritable: u32,
}

#[repr(C, packed)]
pub(crate) struct landlock_path_beneath_attr {
    pub(crate) allowed_access: u64,
    pub(crate) parent_fd: c_int,
}

#[repr(C)]
pub(crate) struct sock_filter {
    pub(crate) code: u16,
    pub(crate) jt: u8,
    pub(crate) jf: u8,
    pub(crate) k: u32,
}

#[repr(C)]
pub(crate) struct sock_fprog {
    pub(crate) len: u16,
    pub(crate) filter: *const sock_filter,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct seccomp_data {
    pub(crate) nr: u32,
    pub(crate) arch: u32,
    pub(crate) instruction_pointer: u64,
    pub(crate) args: [u64; 6],
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct seccomp_notif {
    pub(crate) id: u64,
    pub(crate) pid: i32,
    pub(crate) flags: u32,
    pub(crate) data: seccomp_data,
}

#[repr(C)]
pub(crate) struct seccomp_notif_resp {
    pub(crate) id: u64,
    pub(crate) val: i64,
    pub(crate) error: i32,
    pub(crate) flags: u32,
}

#[repr(C)]
pub(crate) struct seccomp_notif_addfd {
    pub(crate) id: u64,
    pub(crate) flags: u32,
    pub(crate) srcfd: u32,
    pub(crate) newfd: u32,
    pub(crate) newfd_flags: u32,
}

/// The header, which `buf_size` bytes follow.
#[repr(C)]
pub(crate) struct rand_pool_info {
    pub(crate) entropy_count: c_int,
    pub(crate) buf_size: c_int,
}

// Capabilities, as positions in a set.
pub(crate) const CAP_CHOWN: u32 = 0;
pub(crate) const CAP_DAC_OVERRIDE: u32 = 1;
pub(crate) const CAP_FOWNER: u32 = 3;
pub(crate) const CAP_FSETID: u32 = 4;
pub(crate) const CAP_KILL: u32 = 5;
pub(crate) const CAP_SETGID: u32 = 6;
pub(crate) const CAP_SETUID: u32 = 7;
pub(crate) const CAP_NET_BIND_SERVICE: u32 = 10;
pub(crate) const CAP_SYS_ADMIN: u32 = 21;
pub(crate) const CAP_SYS_TIME: u32 = 25;

// Saving a process, and resuming it.
pub(crate) const SYS_arch_prctl: c_long = 158;
pub(crate) const SYS_brk: c_long = if X86_64 { 12 } else { 214 };
pub(crate) const SYS_close: c_long = if X86_64 { 3 } else { 57 };
pub(crate) const SYS_exit_group: c_long = if X86_64 { 231 } else { 94 };
pub(crate) const SYS_fork: c_long = 57;
pub(crate) const SYS_madvise: c_long = if X86_64 { 28 } else { 233 };
pub(crate) const SYS_mremap: c_long = if X86_64 { 25 } else { 216 };
pub(crate) const SYS_munmap: c_long = if X86_64 { 11 } else { 215 };
pub(crate) const SYS_prctl: c_long = if X86_64 { 157 } else { 167 };
pub(crate) const SYS_pread64: c_long = if X86_64 { 17 } else { 67 };
pub(crate) const SYS_rseq: c_long = if X86_64 { 334 } else { 293 };
pub(crate) const SYS_rt_sigaction: c_long = if X86_64 { 13 } else { 134 };
pub(crate) const SYS_rt_sigreturn: c_long = if X86_64 { 15 } else { 139 };
pub(crate) const SYS_set_robust_list: c_long = if X86_64 { 273 } else { 99 };
pub(crate) const SYS_set_tid_address: c_long = if X86_64 { 218 } else { 96 };
pub(crate) const SYS_sigaltstack: c_long = if X86_64 { 131 } else { 132 };
pub(crate) const SYS_write: c_long = if X86_64 { 1 } else { 64 };
pub(crate) const ARCH_SET_FS: u64 = 0x1002;
pub(crate) const AT_SYSINFO_EHDR: c_ulong = 33;
pub(crate) const CLONE_CHILD_SETTID: u64 = 0x100_0000;
pub(crate) const ENOMEM: c_int = 12;
pub(crate) const F_DUPFD_CLOEXEC: c_int = 1030;
pub(crate) const MADV_COLLAPSE: u64 = 25;
pub(crate) const MAP_SHARED: u64 = 1;
pub(crate) const MADV_DONTNEED: u32 = 4;
pub(crate) const MADV_DONTNEED_LOCKED: u32 = 24;
pub(crate) const MADV_WIPEONFORK: u64 = 18;
pub(crate) const MAP_FIXED: u64 = 0x10;
pub(crate) const MAP_FIXED_NOREPLACE: u64 = 0x10_0000;
pub(crate) const MAP_GROWSDOWN: u64 = 0x100;
pub(crate) const MAP_NORESERVE: u64 = 0x4000;
pub(crate) const MREMAP_FIXED: u64 = 2;
pub(crate) const MREMAP_MAYMOVE: u64 = 1;
pub(crate) const NT_PRFPREG: usize = 2;
pub(crate) const PROT_EXEC: u64 = 4;
pub(crate) const PR_SET_MM: u64 = 35;
pub(crate) const PR_SET_MM_MAP: u64 = 14;
pub(crate) const PR_SET_MM_MAP_SIZE: u64 = 15;
pub(crate) const PTRACE_GET_RSEQ_CONFIGURATION: c_long = 0x420f;
pub(crate) const SECCOMP_RET_ALLOW: u32 = 0x7fff_0000;
pub(crate) const SECCOMP_RET_ERRNO: u32 = 0x5_0000;
