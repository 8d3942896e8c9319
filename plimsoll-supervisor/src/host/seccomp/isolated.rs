//! The further calls that are safe where the code has its own mounts, processes, IPC and network.

use libc::*;

use super::profile::Verdict::{Allow, Broker, Fail};
use super::profile::{IGNORE, Profile, Test};
use crate::host::mounts::USER;
use crate::wire::{Brokered, Call};

#[rustfmt::skip]
const ALLOWED: &[&[i64]] = &[
    // Changing files, which read-only mounts judge.
    &[SYS_fchown, SYS_fchownat, SYS_utimensat, SYS_truncate, SYS_fallocate, SYS_getxattr,
      SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr, SYS_flistxattr, SYS_setxattr,
      SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr],
    // Watching files, of which it sees only its own view.
    &[SYS_inotify_init1, SYS_inotify_add_watch, SYS_inotify_rm_watch],
    // Acting on processes, of which it can name only its own.
    &[SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, SYS_pidfd_open,
      SYS_pidfd_send_signal, SYS_prlimit64, SYS_setpriority, SYS_ioprio_set, SYS_sched_setaffinity,
      SYS_sched_setparam, SYS_sched_setscheduler, SYS_sched_setattr],
    // System V and POSIX IPC, in its own namespace.
    &[SYS_shmget, SYS_shmat, SYS_shmdt, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop,
      SYS_semctl, SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink,
      SYS_mq_timedsend, SYS_mq_timedreceive, SYS_mq_notify, SYS_mq_getsetattr],
    // Sockets, on its own loopback.
    &[SYS_bind, SYS_connect, SYS_listen, SYS_accept, SYS_accept4],
    // Older spellings of the calls above.
    #[cfg(target_arch = "x86_64")]
    &[SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat, SYS_inotify_init],
];

impl Profile {
    /// The profile of the tiers that give the code a view of its own.
    pub fn isolated(cpus_are_pinned: bool) -> Profile {
        let mut profile = Profile::ordinary();
        for calls in ALLOWED {
            profile.always(Allow, calls);
        }
        if cpus_are_pinned {
            profile.always(IGNORE, &[SYS_sched_setaffinity]);
        }

        // To the kernel, an id that is not mapped is invalid. Programs expect to hear that it is denied.
        let single = [SYS_setuid, SYS_setgid].map(|call| (call, 0));
        let several =
            [SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid].map(|call| (call, 1));
        for (call, effective) in single.into_iter().chain(several) {
            let own = [u32::MAX, USER.uid].map(|id| [Test::is(effective, id)]);
            profile.when(call, own, Allow, Fail(EPERM));
        }

        // An empty network namespace still offers vsock, the kernel's crypto and dozens of protocols.
        let sockets = [local_sockets(), Profile::internet_sockets()].concat();
        profile.when(SYS_socket, sockets, Allow, Fail(EAFNOSUPPORT));
        profile.when(SYS_socketpair, [[Test::is(0, AF_UNIX)]], Allow, Fail(EAFNOSUPPORT));
        profile.when(SYS_ioctl, ioctls().map(|test| [test]), Allow, Fail(ENOTTY));
        profile.when(SYS_shmget, [[Test::has(2, SHM_HUGETLB)]], Fail(ENOMEM), Allow);
        profile
    }

    /// For scratch space that is polled: this call could fill the host's disk between two polls.
    pub fn refuse_fallocate(&mut self) {
        self.always(Fail(EOPNOTSUPP), &[SYS_fallocate]);
    }

    /// For a network namespace that has a way out: the code gets no internet socket.
    pub fn refuse_internet(&mut self) {
        self.when(SYS_socket, local_sockets(), Allow, Fail(EAFNOSUPPORT));
    }

    /// The same, but that a broker gives it sockets that are tied to the loopback device.
    pub fn tie_sockets(&mut self) -> Brokered {
        self.when(SYS_socket, local_sockets(), Allow, Broker);
        Brokered { number: SYS_socket as u32, call: Call::TiedSocket }
    }

    /// The arguments of `socket` for TCP and UDP, over IPv4 and IPv6.
    pub fn internet_sockets() -> Vec<Vec<Test>> {
        // IPv4 is 2 and IPv6 is 10.
        let family = Test::masked(0, !(AF_INET ^ AF_INET6), AF_INET);
        let kinds = [(SOCK_STREAM, IPPROTO_TCP), (SOCK_DGRAM, IPPROTO_UDP)].into_iter();
        let cases = kinds.flat_map(|(kind, protocol)| [(kind, 0), (kind, protocol)]);
        cases
            .map(|(kind, protocol)| vec![family, Test::masked(1, 0xf, kind), Test::is(2, protocol)])
            .collect()
    }
}

fn local_sockets() -> Vec<Vec<Test>> {
    vec![vec![Test::is(0, AF_UNIX)], vec![Test::is(0, AF_NETLINK), Test::is(2, NETLINK_ROUTE)]]
}

/// A file system's own requests are left out, since some reach past a mount: btrfs can snapshot what is
/// hidden, and fscrypt can lock a folder that is only read.
fn ioctls() -> impl Iterator<Item = Test> {
    const KIND: i32 = 0xff00;
    const FS_IOC_FIEMAP: Ioctl = 0xc020_660b_u32 as Ioctl;
    // Terminals' and the general ones, but for typing into a terminal and changing its line discipline.
    let denied = [TIOCSTI, TIOCLINUX, TIOCSETD].map(|request| request as i32);
    let terminals = all_but(KIND, 0x5400, &denied);
    let sockets = Test::masked(1, KIND, 0x8900);
    // Cloning a file, and reading its flags and extents, as `cp` and `tar` do.
    let files = [FICLONE, FICLONERANGE, FS_IOC_GETFLAGS, FS_IOC_FIEMAP];
    terminals.into_iter().chain([sockets]).chain(files.map(|request| Test::is(1, request)))
}

/// Tests that together pass each request with `value` under `mask`, unless it is `denied`.
fn all_but(mask: i32, value: i32, denied: &[i32]) -> Vec<Test> {
    if denied.iter().all(|request| request & mask != value) {
        return vec![Test::masked(1, mask, value)];
    }
    match (mask & -mask) >> 1 {
        0 => Vec::new(),
        bit => [value, value | bit].map(|half| all_but(mask | bit, half, denied)).concat(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn of_the_terminal_requests_exactly_three_are_denied() {
        let is_denied =
            |request: &u32| super::ioctls().all(|test| request & test.mask != test.value);
        assert_eq!(Vec::from_iter((0x5400..0x5500).filter(is_denied)), [0x5412, 0x541c, 0x5423]);
    }
}
