//! The part of a plan that says how the keeper answers the system calls that the filter hands to it.

use std::path::PathBuf;

wire! {
    /// The system calls that the filter hands to the broker.
    pub struct Brokering {
        calls: Vec<Brokered>,
        /// The deepest one at or above a real path applies. Elsewhere the code may do nothing.
        places: Vec<Place>,
        /// Whether to go on without a broker where an outer sandbox has one. The calls then fail.
        is_optional: bool,
        emulation: Option<Emulation>,
    }

    /// What the code may do at and beneath a real path.
    pub struct Place {
        path: PathBuf,
        allowed: Allowed,
        /// The part of that which Landlock gives. It is less in a split folder, which has a protected path
        /// beneath it. The broker does the rest for the code.
        direct: Allowed,
        /// In and beneath a split folder: what was there at launch.
        inode: Option<Inode>,
        /// Whether it must keep its name. Otherwise it is just a folder that has a rule, known by its inode.
        is_pinned: bool,
        /// For a pinned one with an `inode`: whether it was a folder at launch.
        is_folder: bool,
    }

    /// Ordered, least first.
    #[derive(Copy, PartialOrd, Ord)]
    pub enum Allowed { Nothing, Read, Write }

    /// What names a file, whatever its path.
    #[derive(Copy, PartialOrd, Ord)]
    pub struct Inode { device: u64, number: u64 }

    /// What stands in for namespaces. It takes a keeper that can trace its command.
    pub struct Emulation {
        /// It takes the place of the wall's filter.
        filter: Vec<u8>,
        /// The broker's own folder, which the code can only read. What stands in for `/a/b` is `a/b` in it.
        folder: PathBuf,
        /// The deepest one at or above a path applies.
        redirects: Vec<Redirect>,
        /// They are made in `folder` when one is first needed.
        stand_ins: Vec<StandIn>,
        has_proc: bool,
        has_ptys: bool,
    }

    /// Where the code's paths at and beneath `path` lead, if not to the host's.
    pub struct Redirect {
        path: PathBuf,
        to: Option<PathBuf>,
        /// Whether the code knows `to` only as `path`. It is then told that name by `getcwd` and `readlink` too.
        is_only_name: bool,
    }

    /// A made-up name, by the path that the code knows it under.
    pub enum StandIn {
        Folder { path: PathBuf },
        File { path: PathBuf, content: Vec<u8>, is_program: bool },
    }

    /// What a system call's number means on this architecture.
    pub struct Brokered { number: u32, call: Call }

    /// A brokered system call.
    #[derive(Copy)]
    pub enum Call {
        /// The arguments name a file, and then give the change.
        Change { target: Target, change: Change },
        Kill,
        Tkill,
        /// It goes ahead if this argument is 0, or the id of the calling thread or process.
        OnSelf { argument: u8 },
        /// The same for `sched_setaffinity`, which does nothing to the caller's other threads.
        Affinity,
        /// With `is_at`, the descriptor of a folder comes before each path.
        Path { operation: PathOperation, is_at: bool },
        Socket { operation: SocketOperation },
        InotifyInit { has_flags: bool },
        InotifyAddWatch,
        Getcwd,
        /// `socket`, where the network namespace has a way out. It gives only [`Sockets::Tied`](super::Sockets::Tied).
        TiedSocket,
    }

    /// A system call on a path, by the name of one of its spellings.
    #[derive(Copy)]
    pub enum PathOperation {
        Open, Creat, Stat, Statfs, Chdir, Readlink, Execve, Mkdir, Mknod, Unlink, Rmdir, Rename, Renameat2, Link,
        Symlink,
    }

    /// A system call on a socket.
    #[derive(Copy)]
    pub enum SocketOperation { Socket, Bind, Listen, Connect, Accept, Getsockname, Getpeername, Getsockopt, Setsockopt }

    /// How a system call names a file.
    #[derive(Copy)]
    pub enum Target {
        Path { follow: bool },
        Descriptor,
        /// A folder and a path. `flags` is the position of the `AT_*` argument.
        At { flags: Option<u8> },
    }

    /// What a system call changes, and how its arguments say so.
    #[derive(Copy)]
    pub enum Change {
        Mode,
        /// As `Mode`, but a file just loses its setgid bit, as when its owner is not in its group.
        ModeQuietly,
        Owner,
        /// It fails where a change of owner would, and otherwise does nothing.
        OwnerPretended,
        Length,
        Seconds,
        Microseconds,
        Nanoseconds,
    }
}

impl Brokering {
    /// For a view whose mounts say what is writable.
    pub fn in_view(calls: Vec<Brokered>) -> Brokering {
        let places = vec![Place::new("/".into(), Allowed::Write)];
        Brokering { calls, places, is_optional: true, emulation: None }
    }
}

impl Place {
    /// One that is not split, and that Landlock or a mount protects by itself.
    pub fn new(path: PathBuf, allowed: Allowed) -> Place {
        Place { path, allowed, direct: allowed, inode: None, is_pinned: true, is_folder: false }
    }
}

impl Inode {
    /// That of this file.
    pub fn of(found: &std::fs::Metadata) -> Inode {
        use std::os::unix::fs::MetadataExt;
        Inode { device: found.dev(), number: found.ino() }
    }
}
