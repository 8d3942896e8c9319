//! Giving things up: users, capabilities, resources, files and system calls.

use std::ffi::{c_int, c_long};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use super::{EINVAL, EPERM, X86, adopt, control, done, errno, syscall};
use crate::wire::Ids;

/// `_LINUX_CAPABILITY_VERSION_3`, for this process.
const CAPABILITY_HEADER: [u32; 2] = [0x2008_0522, 0];
const RLIMIT_NOFILE: u32 = 7;

unsafe extern "C" {
    fn setgroups(count: usize, groups: *const u32) -> c_int;
    fn capget(header: *mut [u32; 2], sets: *mut [u32; 6]) -> c_int;
    fn capset(header: *mut [u32; 2], sets: *const [u32; 6]) -> c_int;
    fn getrlimit(resource: u32, limit: *mut [u64; 2]) -> c_int;
    fn setrlimit(resource: u32, limit: *const [u64; 2]) -> c_int;
    fn sched_setaffinity(pid: i32, size: usize, mask: *const u64) -> c_int;
    safe fn setresuid(real: u32, effective: u32, saved: u32) -> c_int;
    safe fn setresgid(real: u32, effective: u32, saved: u32) -> c_int;
    pub(crate) safe fn getuid() -> u32;
}

pub(crate) fn leave_groups() -> io::Result<()> {
    // SAFETY: with a count of 0 the list is not read.
    done(unsafe { setgroups(0, std::ptr::null()) })
}

/// With `only_effective`, the real and saved user are root.
pub(crate) fn become_user(Ids { uid, gid }: Ids, only_effective: bool) -> io::Result<()> {
    done(setresgid(gid, gid, gid))?;
    let other = if only_effective { 0 } else { uid };
    done(setresuid(other, uid, other))
}

/// Empties the bounding set, if this process may. No-new-privileges covers the case where not.
pub(crate) fn bound_capabilities() {
    let _ = (0..64).try_for_each(|capability| control(24, capability).map(drop));
}

pub(crate) fn drop_capabilities() -> io::Result<()> {
    let mut header = CAPABILITY_HEADER;
    // SAFETY: version 3 of the header takes two triples of sets.
    done(unsafe { capset(&mut header, &[0; 6]) })
}

/// Every capability that is effective, permitted or inheritable.
pub(crate) fn capabilities() -> u64 {
    let (mut header, mut sets) = (CAPABILITY_HEADER, [u32::MAX; 6]);
    // SAFETY: version 3 of the header takes two triples of sets.
    unsafe { capget(&mut header, &mut sets) };
    u64::from(sets[0] | sets[1] | sets[2]) | u64::from(sets[3] | sets[4] | sets[5]) << 32
}

pub(crate) fn forbid_new_privileges() -> io::Result<()> {
    control(38, 1).map(drop)
}

pub(crate) fn new_privileges_are_forbidden() -> bool {
    matches!(control(39, 0), Ok(1))
}

/// Other processes of the same user can no longer read this one's memory or descriptors.
pub(crate) fn forbid_inspection() -> io::Result<()> {
    control(4, 0).map(drop)
}

pub(crate) fn lower_limit(resource: u32, most: u64) -> io::Result<()> {
    let mut limit = [0; 2];
    // SAFETY: `limit` has the layout of `struct rlimit`.
    done(unsafe { getrlimit(resource, &mut limit) })?;
    // SAFETY: so has the new value.
    done(unsafe { setrlimit(resource, &[most.min(limit[1]); 2]) })
}

/// Raises the soft limit on open files to the hard one, and returns both as they were.
pub(crate) fn raise_open_files() -> io::Result<[u64; 2]> {
    let mut limit = [0; 2];
    // SAFETY: `limit` has the layout of `struct rlimit`.
    done(unsafe { getrlimit(RLIMIT_NOFILE, &mut limit) })?;
    restore_open_files([limit[1]; 2]).map(|()| limit)
}

pub(crate) fn restore_open_files(limit: [u64; 2]) -> io::Result<()> {
    // SAFETY: `limit` has the layout of `struct rlimit`.
    done(unsafe { setrlimit(RLIMIT_NOFILE, &limit) })
}

pub(crate) fn stay_on(cpus: &[u32]) -> io::Result<()> {
    let mut mask = vec![0_u64; cpus.iter().max().map_or(0, |last| *last as usize / 64) + 1];
    cpus.iter().for_each(|cpu| mask[*cpu as usize / 64] |= 1 << (cpu % 64));
    // SAFETY: the size is that of the live mask.
    done(unsafe { sched_setaffinity(0, size_of_val(&mask[..]), mask.as_ptr()) })
}

pub(crate) fn allow_beneath(ruleset: impl AsFd, place: impl AsFd, rights: u64) -> io::Result<()> {
    // The kernel reads a packed struct: the rights, then 32 bits of descriptor.
    let rule = [rights, place.as_fd().as_raw_fd() as u64];
    // SAFETY: on a little-endian machine `rule` starts with a `struct landlock_path_beneath_attr`.
    done(unsafe { syscall(445, ruleset.as_fd().as_raw_fd(), 1, &raw const rule, 0) })
}

pub(crate) fn enforce_ruleset(ruleset: impl AsFd) -> io::Result<()> {
    // SAFETY: `landlock_restrict_self` takes two numbers.
    done(unsafe { syscall(446, ruleset.as_fd().as_raw_fd(), 0) })
}

/// Installs a seccomp program. With `brokered`, returns where its notifications arrive.
pub(crate) fn install_filter(program: &[u8], brokered: bool) -> io::Result<Option<OwnedFd>> {
    const NEW_LISTENER: c_long = 8;
    const WAIT_KILLABLE_RECV: c_long = 32;
    let described = [program.len() / 8, program.as_ptr() as usize];
    // SAFETY: on a little-endian machine `described` is a `struct sock_fprog` for the live program.
    let install =
        |flags: c_long| unsafe { syscall(if X86 { 317 } else { 277 }, 1, flags, &described) };
    if !brokered {
        return done(install(0)).map(|()| None);
    }
    // From Linux 5.19, a signal cannot interrupt a call that the broker is already carrying out.
    match adopt(install(NEW_LISTENER | WAIT_KILLABLE_RECV)) {
        Err(cause) if errno(&cause) == EINVAL => adopt(install(NEW_LISTENER)).map(Some),
        listener => listener.map(Some),
    }
}

/// A kernel answers this call with `EBADF`. Only the filter, which sees the setuid bit, says `EPERM`.
pub(crate) fn filter_answers() -> bool {
    // SAFETY: `mknodat` reads one static string.
    let made = unsafe { syscall(if X86 { 259 } else { 33 }, -1, c"x".as_ptr(), 0o4000, 0) };
    done(made).is_err_and(|cause| errno(&cause) == EPERM)
}
