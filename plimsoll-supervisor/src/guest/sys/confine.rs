//! Giving things up: users, capabilities, resources, files and system calls.

use std::ffi::c_long;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::ptr::null;

use super::abi::*;
use super::convert::{adopt, done, errno};
use super::ffi::{self, syscall};
use super::process::prctl;
use crate::wire::Ids;

/// Names this process. Version 3 splits each set of 64 capabilities over two structs.
const CAPABILITY_HEADER: __user_cap_header_struct =
    __user_cap_header_struct { version: _LINUX_CAPABILITY_VERSION_3, pid: 0 };

pub(crate) fn getuid() -> u32 {
    ffi::getuid()
}

pub(crate) fn is_root() -> bool {
    ffi::geteuid() == 0
}

/// `setgroups(2)`.
pub(crate) fn setgroups(groups: &[u32]) -> io::Result<()> {
    // SAFETY: the pointer and the count are those of one live slice.
    done(unsafe { ffi::setgroups(groups.len(), groups.as_ptr()) })
}

/// Stays root in effect, and takes another real and saved user. Only that one can then signal this process.
pub(crate) fn set_real_user(uid: u32) -> io::Result<()> {
    done(ffi::setresuid(uid, 0, uid))
}

/// After [`set_real_user`]: runs `work` as another user in effect, who owns what it makes.
pub(crate) fn as_effective_user<T>(uid: u32, work: impl FnOnce() -> T) -> io::Result<T> {
    let real = getuid();
    // With no id left at 0, the capabilities would be gone for good.
    done(ffi::setresuid(real, uid, 0))?;
    let outcome = work();
    done(ffi::setresuid(real, 0, 0))?;
    set_real_user(real).map(|()| outcome)
}

/// `setresgid(2)` and `setresuid(2)`. With `only_effective`, the real and saved user are root.
pub(crate) fn become_user(Ids { uid, gid }: Ids, only_effective: bool) -> io::Result<()> {
    done(ffi::setresgid(gid, gid, gid))?;
    let other = if only_effective { 0 } else { uid };
    done(ffi::setresuid(other, uid, other))
}

/// Drops all but `kept` from the bounding set with `prctl(2)`, if this process may. If not,
/// `no_new_privs` keeps it from gaining a capability.
pub(crate) fn drop_bounding_set(kept: u64) {
    for capability in (0..u64::BITS).filter(|capability| kept & 1 << capability == 0) {
        // SAFETY: `PR_CAPBSET_DROP` takes a number.
        if unsafe { prctl(PR_CAPBSET_DROP, capability.into()) }.is_err() {
            break;
        }
    }
}

/// `capset(2)`, with an empty inheritable set.
pub(crate) fn set_capabilities(effective: u64, permitted: u64) -> io::Result<()> {
    let mut header = CAPABILITY_HEADER;
    let sets = [0, u32::BITS].map(|shift| __user_cap_data_struct {
        effective: (effective >> shift) as u32,
        permitted: (permitted >> shift) as u32,
        inheritable: 0,
    });
    // SAFETY: with version 3 of the header, the kernel reads two structs.
    done(unsafe { ffi::capset(&mut header, &sets) })
}

/// Every capability that is effective, permitted or inheritable, or all of them if `capget(2)` fails.
pub(crate) fn capabilities() -> u64 {
    let mut header = CAPABILITY_HEADER;
    let all = u32::MAX;
    let mut sets = [__user_cap_data_struct { effective: all, permitted: all, inheritable: all }; 2];
    // SAFETY: with version 3 of the header, the kernel writes two structs.
    unsafe { ffi::capget(&mut header, &mut sets) };
    let [low, high] = sets.map(|set| u64::from(set.effective | set.permitted | set.inheritable));
    low | high << u32::BITS
}

/// No later `execve` can grant a privilege. See `prctl(2)`.
pub(crate) fn set_no_new_privs() -> io::Result<()> {
    // SAFETY: `PR_SET_NO_NEW_PRIVS` takes a number.
    unsafe { prctl(PR_SET_NO_NEW_PRIVS, true.into()) }.map(drop)
}

/// Whether [`set_no_new_privs`] is in force.
pub(crate) fn get_no_new_privs() -> bool {
    // SAFETY: `PR_GET_NO_NEW_PRIVS` takes no argument.
    matches!(unsafe { prctl(PR_GET_NO_NEW_PRIVS, 0) }, Ok(1))
}

/// Whether other processes of the same user can read this one's memory and file descriptors. See
/// `prctl(2)`.
pub(crate) fn set_dumpable(is_dumpable: bool) -> io::Result<()> {
    // SAFETY: `PR_SET_DUMPABLE` takes a number.
    unsafe { prctl(PR_SET_DUMPABLE, is_dumpable.into()) }.map(drop)
}

/// Sets the soft and the hard limit to `max`, or to the hard limit if that is lower.
pub(crate) fn lower_rlimit(resource: u32, max: u64) -> io::Result<()> {
    let lowered = max.min(getrlimit(resource)?.rlim_max);
    setrlimit(resource, &rlimit { rlim_cur: lowered, rlim_max: lowered })
}

/// Raises the soft limit to the hard one, and returns both as they were.
pub(crate) fn raise_rlimit(resource: u32) -> io::Result<rlimit> {
    let old = getrlimit(resource)?;
    setrlimit(resource, &rlimit { rlim_cur: old.rlim_max, rlim_max: old.rlim_max })?;
    Ok(old)
}

pub(crate) fn getrlimit(resource: u32) -> io::Result<rlimit> {
    let mut limit = rlimit::default();
    // SAFETY: the kernel writes one `rlimit`.
    done(unsafe { ffi::getrlimit(resource, &mut limit) })?;
    Ok(limit)
}

/// `setrlimit(2)`.
pub(crate) fn setrlimit(resource: u32, limit: &rlimit) -> io::Result<()> {
    // SAFETY: the kernel reads one `rlimit`.
    done(unsafe { ffi::setrlimit(resource, limit) })
}

/// `sched_setaffinity(2)`, for this process.
pub(crate) fn sched_setaffinity(cpus: &[u32]) -> io::Result<()> {
    let word_of = |cpu: &u32| (cpu / u64::BITS) as usize;
    let mut mask = vec![0_u64; cpus.iter().max().map_or(0, word_of) + 1];
    for cpu in cpus {
        mask[word_of(cpu)] |= 1 << (cpu % u64::BITS);
    }
    // SAFETY: the size is that of the live mask.
    done(unsafe { ffi::sched_setaffinity(0, size_of_val(&mask[..]), mask.as_ptr()) })
}

/// The kernel's Landlock ABI, or 0.
pub(crate) fn landlock_abi() -> u8 {
    // SAFETY: with this flag, the call takes null for its one pointer.
    let abi = unsafe {
        syscall(SYS_landlock_create_ruleset, null::<u8>(), 0_usize, LANDLOCK_CREATE_RULESET_VERSION)
    };
    abi.clamp(0, u8::MAX.into()) as u8
}

/// A ruleset that denies these rights on files. See `landlock_create_ruleset(2)`.
pub(crate) fn landlock_create_ruleset(rights: u64) -> io::Result<OwnedFd> {
    // SAFETY: the struct's first field is the rights on files, and the kernel takes a struct that ends there.
    let ruleset =
        unsafe { syscall(SYS_landlock_create_ruleset, &raw const rights, size_of::<u64>(), 0) };
    // SAFETY: without a flag, the call returns a new file descriptor.
    unsafe { adopt(ruleset) }
}

/// Allows `rights` beneath `parent`. See `landlock_add_rule(2)`.
pub(crate) fn landlock_add_rule(
    ruleset: impl AsFd,
    parent: impl AsFd,
    rights: u64,
) -> io::Result<()> {
    let ruleset = ruleset.as_fd().as_raw_fd();
    let rule = landlock_path_beneath_attr {
        allowed_access: rights,
        parent_fd: parent.as_fd().as_raw_fd(),
    };
    // SAFETY: `rule` is the struct that this type of rule takes.
    done(unsafe {
        syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &raw const rule, 0)
    })
}

/// `landlock_restrict_self(2)`.
pub(crate) fn landlock_restrict_self(ruleset: impl AsFd) -> io::Result<()> {
    // SAFETY: the call takes two numbers.
    done(unsafe { syscall(SYS_landlock_restrict_self, ruleset.as_fd().as_raw_fd(), 0) })
}

/// Installs a BPF program with `seccomp(2)`. With `brokered`, returns where its notifications arrive.
pub(crate) fn install_seccomp_filter(
    program: &[u8],
    brokered: bool,
) -> io::Result<Option<OwnedFd>> {
    let len = (program.len() / size_of::<sock_filter>()) as u16;
    let fprog = sock_fprog { len, filter: program.as_ptr().cast() };
    let install = |flags: c_long| {
        // SAFETY: `fprog` points at `program`, and counts no more instructions than that holds.
        unsafe { syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &raw const fprog) }
    };
    if !brokered {
        return done(install(0)).map(|()| None);
    }
    // SAFETY: with this flag, `seccomp` returns a new file descriptor.
    let listen = |flags| unsafe { adopt(install(SECCOMP_FILTER_FLAG_NEW_LISTENER | flags)) };
    // From Linux 5.19, a signal cannot interrupt a call that the broker is already carrying out.
    match listen(SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        Err(cause) if errno(&cause) == EINVAL => listen(0).map(Some),
        listener => listener.map(Some),
    }
}

/// Calls `mknodat(2)` on a bad file descriptor, which a kernel answers with `EBADF`. Only our filter,
/// which sees the setuid bit, answers `EPERM`.
pub(crate) fn is_seccomp_filter_active() -> bool {
    // SAFETY: the call reads one static string.
    let made = unsafe { syscall(SYS_mknodat, -1, c"x".as_ptr(), S_ISUID, 0) };
    done(made).is_err_and(|cause| errno(&cause) == EPERM)
}
