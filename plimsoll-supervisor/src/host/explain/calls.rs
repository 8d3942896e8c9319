//! Notes on the system calls that the seccomp filter refused.

use libc::*;
use plimsoll_core::{Note, NoteKind, Setting};

use crate::host::seccomp::Profile;
use crate::wire::filter_refuses;

/// The calls that a program makes because it needs them. Those that it tries and then does without, such as
/// `clone3` and `io_uring_setup`, are left out.
#[rustfmt::skip]
pub(super) const NAMED: &[(i64, &str)] = &[
    (SYS_ptrace, "ptrace"), (SYS_process_vm_readv, "process_vm_readv"), (SYS_process_vm_writev, "process_vm_writev"),
    (SYS_perf_event_open, "perf_event_open"), (SYS_bpf, "bpf"), (SYS_userfaultfd, "userfaultfd"),
    (SYS_mount, "mount"), (SYS_umount2, "umount2"), (SYS_fsopen, "fsopen"), (SYS_pivot_root, "pivot_root"),
    (SYS_chroot, "chroot"), (SYS_unshare, "unshare"), (SYS_setns, "setns"), (SYS_clone, "clone with a new namespace"),
    (SYS_sethostname, "sethostname"), (SYS_settimeofday, "settimeofday"), (SYS_clock_settime, "clock_settime"),
    (SYS_syslog, "syslog"), (SYS_reboot, "reboot"), (SYS_init_module, "init_module"), (SYS_finit_module, "finit_module"),
    (SYS_add_key, "add_key"), (SYS_keyctl, "keyctl"), (SYS_personality, "personality"),
    (SYS_socket, "socket"), (SYS_inotify_init1, "inotify_init1"), (SYS_shmget, "shmget"), (SYS_semget, "semget"),
    (SYS_msgget, "msgget"), (SYS_mq_open, "mq_open"),
    #[cfg(target_arch = "x86_64")]
    (SYS_inotify_init, "inotify_init"),
];

pub(super) fn refused(number: i64, first: u32, second: u32, is_private: bool) -> Option<Note> {
    let (_, name) = NAMED.iter().find(|(known, _)| *known == number)?;
    if number == SYS_socket {
        match (first as i32, second as i32) {
            // Libraries open these just to learn whether the host has IPv6, or a name service cache.
            (AF_INET6 | AF_NETLINK, _) => return None,
            (AF_UNIX, kind) if kind & SOCK_NONBLOCK != 0 => return None,
            _ => {}
        }
    }
    let text = format!("the seccomp filter refused the system call {name}");
    let arguments = [first.into(), second.into(), 0, 0, 0, 0];
    let is_allowed_above = !is_private
        && Profile::isolated(false)
            .compile()
            .is_ok_and(|filter| !filter_refuses(&filter, number as u32, arguments));
    Some(match is_allowed_above {
        true => Note::new(
            NoteKind::DENIED_CALL,
            format!("{text}, which stronger tiers allow: use {} container", Setting::FLOOR),
        )
        .with_fix(Setting::FLOOR, "container"),
        false => Note::new(NoteKind::DENIED_CALL, format!("{text}. No setting allows it")),
    })
}
