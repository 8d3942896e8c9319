//! The further calls that go to a broker which traces its command.

use libc::*;
use plimsoll_supervisor::seccomp::Verdict::{Allow, Broker, Fail};
use plimsoll_supervisor::seccomp::{Profile, Test};
use plimsoll_supervisor::wire::{Call, Change, PathOperation, SocketOperation};

use super::{IOCTLS, Needs, PATH, Rules};

#[rustfmt::skip]
const AT_CALLS: &[(i64, PathOperation)] = {
    use PathOperation::*;
    &[(SYS_openat, Open), (SYS_newfstatat, Stat), (SYS_statx, Stat), (SYS_faccessat, Stat), (SYS_faccessat2, Stat),
      (SYS_readlinkat, Readlink), (SYS_mkdirat, Mkdir), (SYS_mknodat, Mknod), (SYS_unlinkat, Unlink), (SYS_linkat, Link),
      (SYS_symlinkat, Symlink), (SYS_renameat, Rename), (SYS_renameat2, Renameat2), (SYS_execveat, Execve)]
};

#[rustfmt::skip]
const PLAIN_CALLS: &[&[(i64, PathOperation)]] = {
    use PathOperation::*;
    &[
        &[(SYS_chdir, Chdir), (SYS_execve, Execve), (SYS_statfs, Statfs)],
        #[cfg(target_arch = "x86_64")]
        &[(SYS_open, Open), (SYS_creat, Creat), (SYS_stat, Stat), (SYS_lstat, Stat), (SYS_access, Stat),
          (SYS_readlink, Readlink), (SYS_mkdir, Mkdir), (SYS_mknod, Mknod), (SYS_unlink, Unlink), (SYS_rmdir, Rmdir),
          (SYS_rename, Rename), (SYS_link, Link), (SYS_symlink, Symlink)],
    ]
};

/// A pty's own requests, beyond those of every terminal.
const PTY_IOCTLS: [Ioctl; 4] = [TIOCPKT, TIOCGSID, TIOCOUTQ, TCXONC];

impl Rules {
    pub(super) fn emulate(&mut self, needs: Needs) {
        self.paths(needs.has_split);
        if needs.has_split {
            // The broker would go round a ruleset of the code's own, so a program must not think that it has one.
            self.profile.always(Fail(EOPNOTSUPP), &[SYS_landlock_create_ruleset]);
        }
        self.profile.only_if(SYS_clone, Test::masked(0, CLONE_UNTRACED, 0));

        self.always_broker(SYS_inotify_init1, Call::InotifyInit { has_flags: true });
        #[cfg(target_arch = "x86_64")]
        self.always_broker(SYS_inotify_init, Call::InotifyInit { has_flags: false });
        self.always_broker(SYS_inotify_add_watch, Call::InotifyAddWatch);
        self.profile.always(Allow, &[SYS_inotify_rm_watch]);

        // Landlock would deny the slave that `TIOCGPTPEER` opens. Without it, the C library opens that by its path.
        let ioctls = IOCTLS
            .iter()
            .chain(&PTY_IOCTLS)
            .filter(|request| needs.host_ptys || **request != TIOCGPTPEER);
        self.profile.when(
            SYS_ioctl,
            ioctls.map(|request| [Test::is(1, *request)]),
            Allow,
            Fail(ENOTTY),
        );
        // The kernel takes addresses from the code then, so a UNIX socket could reach the host's.
        if !needs.host_network {
            self.own_sockets(needs.explains);
        }
    }

    fn paths(&mut self, has_split: bool) {
        for (number, operation) in AT_CALLS.iter().copied() {
            self.broker(number, Call::Path { operation, is_at: true });
        }
        // Each brokered call costs as much as five plain ones. With this flag, these two are `fstat`.
        for (number, flags) in [(SYS_newfstatat, 3), (SYS_statx, 2)] {
            self.profile.when(number, [[Test::has(flags, AT_EMPTY_PATH)]], Allow, Broker);
        }
        // Programs remove a tree through its open folders, by names that need no redirecting.
        if !has_split {
            self.profile.when(SYS_unlinkat, [[Test::is(0, AT_FDCWD)]], Broker, Allow);
        }
        self.broker(SYS_getcwd, Call::Getcwd);
        for (number, operation) in PLAIN_CALLS.concat() {
            self.broker(number, Call::Path { operation, is_at: false });
        }
        self.always_broker(SYS_truncate, Call::Change { target: PATH, change: Change::Length });
    }

    fn own_sockets(&mut self, explains: bool) {
        use SocketOperation::*;
        let unix = [SOCK_STREAM, SOCK_SEQPACKET]
            .map(|kind| vec![Test::is(0, AF_UNIX), Test::masked(1, 0xf, kind)]);
        let mut internet = Profile::internet_sockets();
        // For UDP the broker has only a socket that leads nowhere. From a query on that, a note gets the host's name.
        internet.retain(|tests| explains || tests.contains(&Test::masked(1, 0xf, SOCK_STREAM)));
        self.profile.when(SYS_socket, unix.into_iter().chain(internet), Broker, Fail(EACCES));
        self.name(SYS_socket, Call::Socket { operation: Socket });
        for (number, operation) in [
            (SYS_bind, Bind),
            (SYS_listen, Listen),
            (SYS_connect, Connect),
            (SYS_getsockname, Getsockname),
            (SYS_getpeername, Getpeername),
        ] {
            self.always_broker(number, Call::Socket { operation });
        }
        for number in [SYS_accept, SYS_accept4] {
            self.profile.when(number, [[Test::is(1, 0)]], Allow, Broker);
            self.name(number, Call::Socket { operation: Accept });
        }
        // A UNIX socket has no use for these options, and programs give up if they fail.
        let levels = [IPPROTO_IP, IPPROTO_TCP, IPPROTO_IPV6].map(|level| vec![Test::is(1, level)]);
        let reuse = vec![Test::is(1, SOL_SOCKET), Test::is(2, SO_REUSEPORT)];
        self.profile.when(SYS_setsockopt, levels.iter().cloned().chain([reuse]), Broker, Allow);
        self.name(SYS_setsockopt, Call::Socket { operation: Setsockopt });
        self.profile.when(SYS_getsockopt, levels, Broker, Allow);
        self.name(SYS_getsockopt, Call::Socket { operation: Getsockopt });
    }

    fn always_broker(&mut self, number: i64, call: Call) {
        self.profile.always(Broker, &[number]);
        self.name(number, call);
    }
}
