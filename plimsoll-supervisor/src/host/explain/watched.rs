//! The system calls that a tracer looks at.

use libc::*;

use super::calls;
use crate::wire::Purpose::{Change, Execute, Look, Open};
use crate::wire::{Purpose, Watch, Watched};

/// The path is this argument.
const fn path(path: u8, purpose: Purpose) -> Watch {
    Watch::Path { folder: None, path, purpose }
}

/// The folder is this argument, and the path is the next.
const fn at(folder: u8, purpose: Purpose) -> Watch {
    Watch::Path { folder: Some(folder), path: folder + 1, purpose }
}

#[rustfmt::skip]
const WATCHED: &[(Watch, &[i64])] = &[
    (at(0, Open { flags: 2 }), &[SYS_openat]),
    (at(0, Look), &[SYS_newfstatat, SYS_statx, SYS_faccessat, SYS_faccessat2]),
    (path(0, Look), &[SYS_chdir]),
    (path(0, Execute), &[SYS_execve]),
    (path(0, Change), &[SYS_truncate]),
    (at(0, Change), &[SYS_mkdirat, SYS_mknodat, SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_fchmodat, SYS_utimensat]),
    (at(1, Change), &[SYS_symlinkat]),
    (at(2, Change), &[SYS_renameat, SYS_renameat2, SYS_linkat]),
    #[cfg(target_arch = "x86_64")]
    (path(0, Open { flags: 1 }), &[SYS_open]),
    #[cfg(target_arch = "x86_64")]
    (path(0, Look), &[SYS_stat, SYS_lstat, SYS_access]),
    #[cfg(target_arch = "x86_64")]
    (path(0, Change), &[SYS_creat, SYS_mkdir, SYS_rmdir, SYS_unlink, SYS_rename, SYS_chmod]),
    #[cfg(target_arch = "x86_64")]
    (path(1, Change), &[SYS_rename, SYS_link, SYS_symlink]),
    // The address comes first, since it tells that the message is a DNS query.
    (Watch::Address { address: 1 }, &[SYS_connect]),
    (Watch::Address { address: 4 }, &[SYS_sendto]),
    (Watch::Send { is_vectored: false }, &[SYS_sendto, SYS_write]),
    (Watch::Send { is_vectored: true }, &[SYS_sendmsg, SYS_sendmmsg]),
];

pub(crate) fn watched() -> Vec<Watched> {
    let listed =
        WATCHED.iter().flat_map(|(watch, numbers)| numbers.iter().map(|number| (*number, *watch)));
    let filtered = calls::NAMED.iter().map(|(number, _)| (*number, Watch::Filtered));
    listed.chain(filtered).map(|(number, watch)| Watched { number: number as u32, watch }).collect()
}
