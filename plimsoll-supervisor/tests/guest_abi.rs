//! The supervisor declares the kernel's constants and structs itself. This compares each with the
//! `libc` crate's, or with `linux-raw-sys`'s where `libc` lacks it.
#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

// A constant that no test below names is dead code here, and fails the build.
#[deny(dead_code)]
#[path = "../src/guest/sys/abi.rs"]
mod abi;

use std::mem::offset_of;

use linux_raw_sys as raw;

macro_rules! same_values {
    ($source:path: $($name:ident)*) => {{
        use $source as theirs;
        $(assert_eq!(abi::$name as i128, theirs::$name as i128, stringify!($name));)*
    }};
}

macro_rules! same_layout {
    ($source:path, $name:ident $(, $field:ident)*) => {{
        use $source as theirs;
        assert_eq!(size_of::<abi::$name>(), size_of::<theirs::$name>(), stringify!($name));
        assert_eq!(align_of::<abi::$name>(), align_of::<theirs::$name>(), stringify!($name));
        $(assert_eq!(
            offset_of!(abi::$name, $field),
            offset_of!(theirs::$name, $field),
            stringify!($name.$field)
        );)*
    }};
}

#[test]
fn constants_have_the_kernels_values() {
    same_values! { libc:
        SYS_clone SYS_close_range SYS_connect SYS_finit_module SYS_fsconfig SYS_fsmount SYS_fsopen
        SYS_kcmp SYS_landlock_add_rule SYS_landlock_restrict_self SYS_mknodat SYS_mount_setattr
        SYS_move_mount SYS_open_tree SYS_openat2 SYS_pidfd_open SYS_pidfd_send_signal SYS_seccomp
        SYS_tgkill EPERM ENOENT ESRCH EIO EBADF EACCES EFAULT EBUSY EEXIST ENOTDIR EINVAL
        ENAMETOOLONG ENOSYS EINPROGRESS STDIN_FILENO STDOUT_FILENO STDERR_FILENO O_RDONLY O_WRONLY
        O_CREAT O_EXCL O_NONBLOCK O_DIRECTORY O_NOFOLLOW O_CLOEXEC O_PATH AT_FDCWD
        AT_SYMLINK_NOFOLLOW AT_EMPTY_PATH AT_RECURSIVE F_DUPFD F_SETFL F_SETPIPE_SZ X_OK RESOLVE_NO_MAGICLINKS
        RESOLVE_NO_SYMLINKS TMPFS_MAGIC S_ISUID S_ISGID S_IRUSR S_IWUSR S_IXUSR PATH_MAX FIONREAD
        POLLIN POLLPRI POLLOUT POLLRDHUP AF_INET AF_INET6 AF_VSOCK SOCK_STREAM SOCK_DGRAM SOCK_NONBLOCK
        SOCK_CLOEXEC SOL_SOCKET SO_SNDBUF SO_RCVBUF SCM_RIGHTS MSG_DONTWAIT MSG_NOSIGNAL MSG_CMSG_CLOEXEC
        VMADDR_CID_HOST SIOCSIFFLAGS IFF_UP IFNAMSIZ MS_RDONLY MS_NOSUID MS_NODEV MS_NOEXEC
        MS_NOATIME MS_BIND MS_REC MS_PRIVATE MOUNT_ATTR_RDONLY MOUNT_ATTR_NOSUID MOUNT_ATTR_NODEV
        MOUNT_ATTR_NOEXEC MOUNT_ATTR_IDMAP MNT_DETACH OPEN_TREE_CLONE OPEN_TREE_CLOEXEC
        MOVE_MOUNT_F_EMPTY_PATH MOVE_MOUNT_T_EMPTY_PATH CLONE_VM CLONE_NEWNS CLONE_NEWCGROUP
        CLONE_NEWUTS CLONE_NEWIPC CLONE_NEWUSER CLONE_NEWPID CLONE_NEWNET WNOHANG WEXITED WNOWAIT
        __WALL P_PID RUSAGE_CHILDREN RLIMIT_NOFILE SIGINT SIGKILL SIGCHLD SIGCONT SIG_SETMASK
        SFD_NONBLOCK SFD_CLOEXEC SIG_DFL PR_SET_PDEATHSIG PR_SET_DUMPABLE PR_SET_NAME
        PR_CAPBSET_DROP PR_SET_CHILD_SUBREAPER PR_SET_NO_NEW_PRIVS PR_GET_NO_NEW_PRIVS
        SECCOMP_SET_MODE_FILTER SECCOMP_FILTER_FLAG_NEW_LISTENER
        SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV SECCOMP_IOCTL_NOTIF_RECV SECCOMP_IOCTL_NOTIF_SEND
        SECCOMP_IOCTL_NOTIF_ID_VALID SECCOMP_USER_NOTIF_FLAG_CONTINUE CLOCK_REALTIME
        EISDIR O_RDWR O_NOCTTY TCGETS TCSETS TIOCSCTTY TIOCGPGRP TIOCSWINSZ TIOCGPTN TIOCSPTLCK IUTF8
        VEOF SIGSTOP SIGVTALRM SIGWINCH EROFS SYS_ptrace PTRACE_PEEKDATA PTRACE_SYSCALL PTRACE_GETREGSET
        PTRACE_SEIZE PTRACE_LISTEN PTRACE_O_TRACESYSGOOD PTRACE_O_TRACEFORK PTRACE_O_TRACEVFORK
        PTRACE_O_TRACECLONE PTRACE_O_TRACEEXEC PTRACE_EVENT_EXEC PTRACE_EVENT_STOP NT_PRSTATUS
        PR_SET_PTRACER SIGTRAP ENETUNREACH ECONNREFUSED EHOSTUNREACH EADDRNOTAVAIL SYS_mmap SYS_process_vm_readv
        SYS_process_vm_writev SYS_renameat2 E2BIG EINTR EAGAIN EMFILE ENOSPC ELOOP ENOTSOCK EPROTOTYPE
        EAFNOSUPPORT EADDRINUSE ENOBUFS EISCONN ENOTCONN ETIMEDOUT O_ACCMODE O_TRUNC O_TMPFILE AT_REMOVEDIR
        AT_SYMLINK_FOLLOW RENAME_NOREPLACE RENAME_EXCHANGE S_IFMT S_IFSOCK S_IFREG S_IFIFO IN_DONT_FOLLOW
        AF_UNIX SHUT_WR PTRACE_CONT PTRACE_GETEVENTMSG PTRACE_SETREGSET PTRACE_INTERRUPT PTRACE_O_EXITKILL
        PROT_READ PROT_WRITE MAP_PRIVATE MAP_ANONYMOUS SIGALRM ITIMER_REAL SECCOMP_IOCTL_NOTIF_ADDFD
        SECCOMP_IOCTL_NOTIF_SET_FLAGS SECCOMP_ADDFD_FLAG_SEND CLONE_PARENT PTRACE_SETOPTIONS ERANGE IPPROTO_IPV6 IPV6_V6ONLY SOCK_SEQPACKET
    }
    same_values! { libc:
        SYS_brk SYS_close SYS_exit_group SYS_madvise SYS_mremap SYS_munmap SYS_prctl SYS_pread64 SYS_rseq
        SYS_rt_sigaction SYS_rt_sigreturn SYS_set_robust_list SYS_set_tid_address SYS_sigaltstack SYS_write
        AT_SYSINFO_EHDR CLONE_CHILD_SETTID ENOMEM F_DUPFD_CLOEXEC MADV_DONTNEED MADV_DONTNEED_LOCKED MADV_WIPEONFORK
        MAP_FIXED MAP_FIXED_NOREPLACE MAP_GROWSDOWN MAP_NORESERVE MREMAP_FIXED MREMAP_MAYMOVE NT_PRFPREG PROT_EXEC
        PR_SET_MM PR_SET_MM_MAP PR_SET_MM_MAP_SIZE SECCOMP_RET_ALLOW SECCOMP_RET_ERRNO
    }
    same_values!(libc: IPPROTO_TCP SYS_landlock_create_ruleset);
    same_values!(raw::net: SO_BINDTOIFINDEX);
    same_values!(raw::landlock: LANDLOCK_CREATE_RULESET_VERSION);
    same_values!(raw::general: MADV_COLLAPSE MAP_SHARED);
    same_values!(raw::ptrace: PTRACE_GET_RSEQ_CONFIGURATION);
    #[cfg(target_arch = "x86_64")]
    same_values!(libc: SYS_arch_prctl SYS_fork);
    #[cfg(target_arch = "x86_64")]
    same_values!(raw::general: ARCH_SET_FS);
    // Only x86_64 has these, and only there is a process saved.
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (abi::SYS_arch_prctl, abi::SYS_fork, abi::ARCH_SET_FS);
    same_values! { raw::general:
        CAP_CHOWN CAP_DAC_OVERRIDE CAP_FOWNER CAP_FSETID CAP_KILL CAP_SETGID CAP_SETUID
        CAP_NET_BIND_SERVICE CAP_SYS_ADMIN CAP_SYS_TIME
    }
    same_values! { raw::general:
        FSOPEN_CLOEXEC FSMOUNT_CLOEXEC _NSIG _LINUX_CAPABILITY_VERSION_3
    }
    same_values! { raw::general::fsconfig_command: FSCONFIG_SET_STRING FSCONFIG_CMD_CREATE }
    same_values! { raw::landlock::landlock_rule_type: LANDLOCK_RULE_PATH_BENEATH }
    same_values! { raw::ioctl: RNDADDENTROPY RNDRESEEDCRNG }
    // Neither crate has `enum kcmp_type`, in which it follows `KCMP_FILE`.
    assert_eq!(abi::KCMP_VM, 1);
    same_values!(raw::elf_uapi: NT_ARM_SYSTEM_CALL);
    same_values!(raw::ptrace: SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP);
}

#[test]
fn structs_have_the_kernels_layouts() {
    same_layout!(libc, pollfd, fd, events, revents);
    same_layout!(raw::general, termios, c_iflag, c_oflag, c_cflag, c_lflag, c_line, c_cc);
    same_layout!(libc, winsize, ws_row, ws_col, ws_xpixel, ws_ypixel);
    same_layout!(libc, open_how, flags, mode, resolve);
    same_layout!(libc, timespec, tv_sec, tv_nsec);
    same_layout!(libc, timeval, tv_sec, tv_usec);
    same_layout!(libc, statfs, f_type, f_bsize, f_blocks, f_bfree, f_bavail, f_files, f_ffree);
    same_layout!(libc, iovec, iov_base, iov_len);
    same_layout!(
        libc,
        msghdr,
        msg_name,
        msg_namelen,
        msg_iov,
        msg_iovlen,
        msg_control,
        msg_controllen,
        msg_flags
    );
    same_layout!(raw::net, cmsghdr, cmsg_len, cmsg_level, cmsg_type);
    same_layout!(libc, sockaddr_in, sin_family, sin_port, sin_addr, sin_zero);
    same_layout!(
        libc,
        sockaddr_in6,
        sin6_family,
        sin6_port,
        sin6_flowinfo,
        sin6_addr,
        sin6_scope_id
    );
    same_layout!(libc, sockaddr_vm, svm_family, svm_reserved1, svm_port, svm_cid);
    same_layout!(libc, ifreq, ifr_name);
    same_layout!(libc, mount_attr, attr_set, attr_clr, propagation, userns_fd);
    same_layout!(libc, rlimit, rlim_cur, rlim_max);
    same_layout!(libc, rusage, ru_utime, ru_stime, ru_maxrss);
    same_layout!(libc, sigset_t);
    same_layout!(libc, siginfo_t);
    same_layout!(libc, utsname, sysname, nodename, release, version, machine, domainname);
    same_layout!(raw::general, __user_cap_header_struct, version, pid);
    same_layout!(raw::general, __user_cap_data_struct, effective, permitted, inheritable);
    same_layout!(raw::landlock, landlock_path_beneath_attr, allowed_access, parent_fd);
    same_layout!(libc, sock_filter, code, jt, jf, k);
    same_layout!(libc, sock_fprog, len, filter);
    same_layout!(libc, seccomp_data, nr, arch, instruction_pointer, args);
    same_layout!(libc, seccomp_notif, id, pid, flags, data);
    same_layout!(libc, seccomp_notif_resp, id, val, error, flags);
    same_layout!(libc, seccomp_notif_addfd, id, flags, srcfd, newfd, newfd_flags);
    same_layout!(raw::general, rand_pool_info, entropy_count, buf_size);
    assert_eq!(offset_of!(abi::ifreq, ifr_flags), offset_of!(libc::ifreq, ifr_ifru));
    assert_eq!(offset_of!(abi::sigset_t, bits), 0);
}
