//! Closes, with seccomp, what Landlock leaves open.
//!
//! Not named here, and so unknown to the code: System V IPC, message queues, keyrings, `io_uring`
//! and file handles. Each reaches things of the host's that Landlock does not judge.

mod emulating;

use std::io;

use libc::*;
use plimsoll_supervisor::seccomp::Verdict::{Allow, Broker, Fail};
use plimsoll_supervisor::seccomp::{FilterCache, IGNORE, MODE_CHANGES, OPENS, Profile, Test};
use plimsoll_supervisor::wire::{Brokered, Call, Change, Target};

/// The first Landlock ABIs that judge truncation and signals.
const TRUNCATE_ABI: u8 = 3;
const SIGNAL_ABI: u8 = 6;

const PATH: Target = Target::Path { follow: true };

/// Landlock judges none of these, nor a change of mode, and compilers, git and tar need them.
const CHANGES: &[(i64, Target, Change)] = &[
    (SYS_fchown, Target::Descriptor, Change::Owner),
    (SYS_fchownat, Target::At { flags: Some(4) }, Change::Owner),
    (SYS_utimensat, Target::At { flags: Some(3) }, Change::Nanoseconds),
    #[cfg(target_arch = "x86_64")]
    (SYS_chown, PATH, Change::Owner),
    #[cfg(target_arch = "x86_64")]
    (SYS_lchown, Target::Path { follow: false }, Change::Owner),
    #[cfg(target_arch = "x86_64")]
    (SYS_utime, PATH, Change::Seconds),
    #[cfg(target_arch = "x86_64")]
    (SYS_utimes, PATH, Change::Microseconds),
    #[cfg(target_arch = "x86_64")]
    (SYS_futimesat, Target::At { flags: None }, Change::Microseconds),
];

/// Programs take `EOPNOTSUPP` to mean a file system without the feature, and carry on. `fallocate`
/// is among them because it could fill the disk between two polls.
#[rustfmt::skip]
const UNSUPPORTED: &[i64] = &[
    SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr, SYS_flistxattr,
    SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
    SYS_fallocate,
];

/// Other requests can change a file through a read-only descriptor, or type into a terminal.
#[rustfmt::skip]
const IOCTLS: &[Ioctl] = &[
    FIONREAD, FIONBIO, FIOCLEX, FIONCLEX, TCGETS, TCSETS, TCSETSW, TCSETSF, TCGETS2, TCSETS2,
    TCSETSW2, TCSETSF2, TCFLSH, TCSBRK, TIOCGWINSZ, TIOCSWINSZ, TIOCGPGRP, TIOCSPGRP, TIOCSCTTY,
    TIOCNOTTY, TIOCGPTN, TIOCSPTLCK, TIOCGPTPEER,
];

/// What a sandbox's filters depend on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Needs {
    pub(crate) abi: u8,
    pub(crate) host_network: bool,
    pub(crate) host_ptys: bool,
    pub(crate) cpus_are_pinned: bool,
    pub(crate) explains: bool,
    /// Whether a folder is split. See `places.rs`.
    pub(crate) has_split: bool,
}

#[derive(Clone)]
pub(crate) struct Filters {
    /// For a command that cannot be traced.
    pub(crate) plain: Vec<u8>,
    pub(crate) emulating: Vec<u8>,
    pub(crate) calls: Vec<Brokered>,
}

pub(crate) fn compile(needs: Needs) -> io::Result<Filters> {
    static COMPILED: FilterCache<Needs, Filters> = FilterCache::empty();
    COMPILED.get_or_compile(needs, || build(needs))
}

fn build(needs: Needs) -> io::Result<Filters> {
    let mut rules = Rules { profile: Profile::ordinary(), brokered: Vec::new() };
    rules.files(needs.abi);
    rules.processes(needs.cpus_are_pinned);
    rules.signals(needs.abi);
    rules.sockets(needs.host_network);
    let plain = rules.profile.compile()?;
    rules.emulate(needs);
    Ok(Filters { plain, emulating: rules.profile.compile()?, calls: rules.brokered })
}

struct Rules {
    profile: Profile,
    brokered: Vec<Brokered>,
}

impl Rules {
    fn files(&mut self, abi: u8) {
        let modes = MODE_CHANGES.iter().map(|change| (change.call, change.target, Change::Mode));
        for (number, target, change) in modes.chain(CHANGES.iter().copied()) {
            self.profile.always(Broker, &[number]);
            self.broker(number, Call::Change { target, change });
        }
        self.profile.always(Fail(EOPNOTSUPP), UNSUPPORTED);
        let ioctls = IOCTLS.iter().map(|request| [Test::is(1, *request)]);
        self.profile.when(SYS_ioctl, ioctls, Allow, Fail(ENOTTY));

        self.profile.always(Allow, &[SYS_truncate]);
        for (open, flags) in OPENS {
            let truncating = Test::masked(*flags, 3 | O_TRUNC, O_RDONLY | O_TRUNC);
            self.profile.also(*open, (abi < TRUNCATE_ABI).then_some(truncating));
        }
        if abi < TRUNCATE_ABI {
            self.broker(SYS_truncate, Call::Change { target: PATH, change: Change::Length });
        }
    }

    /// These reach any process of the same user. Id 0 means the caller.
    fn processes(&mut self, cpus_are_pinned: bool) {
        let scheduling = [SYS_sched_setparam, SYS_sched_setscheduler, SYS_sched_setattr];
        for number in scheduling.into_iter().chain([SYS_prlimit64]) {
            self.profile.when(number, [[Test::is(0, 0)]], Allow, Broker);
            self.broker(number, Call::OnSelf { argument: 0 });
        }
        self.profile.when(SYS_sched_setaffinity, [[Test::is(0, 0)]], Allow, Broker);
        self.broker(SYS_sched_setaffinity, Call::Affinity);
        // The first argument says whether the second is a process, a group or a user.
        for (number, one_process) in [(SYS_setpriority, 0), (SYS_ioprio_set, 1)] {
            self.broker(number, Call::OnSelf { argument: 1 });
            self.profile.when(number, [[Test::is(0, one_process)]], Broker, Fail(EPERM));
        }
        if cpus_are_pinned {
            self.profile.always(IGNORE, &[SYS_sched_setaffinity]);
        }
    }

    fn signals(&mut self, abi: u8) {
        let to_thread_or_queue = [SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo];
        self.profile.always(Allow, &[SYS_kill, SYS_tkill]);
        self.profile.always(Allow, &to_thread_or_queue);
        if abi >= SIGNAL_ABI {
            return self.profile.always(Allow, &[SYS_pidfd_open, SYS_pidfd_send_signal]);
        }
        // Its own process group lies within the session that the command leads.
        self.profile.when(SYS_kill, [[Test::is(0, 0)]], Allow, Broker);
        self.broker(SYS_kill, Call::Kill);
        self.broker(SYS_tkill, Call::Tkill);
        to_thread_or_queue.into_iter().for_each(|n| self.broker(n, Call::OnSelf { argument: 0 }));
        // A descriptor's owner is sent `SIGIO`. 15 is `F_SETOWN_EX`.
        self.profile.also(SYS_fcntl, [Test::is(1, F_SETOWN), Test::is(1, 15)]);
    }

    /// Landlock's port rules ignore addresses and some protocols, and older ABIs ignore UNIX sockets.
    fn sockets(&mut self, network: bool) {
        // A datagram pair could send to any address. These two can only reach their other end.
        let connected = [SOCK_STREAM, SOCK_SEQPACKET];
        let pairs = connected.map(|kind| [Test::is(0, AF_UNIX), Test::masked(1, 0xf, kind)]);
        self.profile.when(SYS_socketpair, pairs, Allow, Fail(EACCES));

        let addressing = [SYS_socket, SYS_bind, SYS_connect, SYS_listen, SYS_accept, SYS_accept4];
        self.profile.always(if network { Allow } else { Fail(EACCES) }, &addressing);
        if network {
            self.profile.when(SYS_socket, Profile::internet_sockets(), Allow, Fail(EACCES));
        }
    }

    fn broker(&mut self, number: i64, call: Call) {
        self.profile.otherwise(number, Broker);
        self.name(number, call);
    }

    fn name(&mut self, number: i64, call: Call) {
        self.brokered.push(Brokered { number: number as u32, call });
    }
}
