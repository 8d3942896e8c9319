//! The capabilities that outlast the set-up. All are those of a kernel of the sandbox's own.

use crate::sys::abi::{
    CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_FSETID, CAP_KILL, CAP_NET_BIND_SERVICE,
    CAP_SETGID, CAP_SETUID, CAP_SYS_ADMIN, CAP_SYS_TIME,
};

/// What root has where users are real: rights over the files and processes in its view, and none over the kernel.
pub(crate) const ROOT: u64 = 1 << CAP_CHOWN
    | 1 << CAP_DAC_OVERRIDE
    | 1 << CAP_FOWNER
    | 1 << CAP_FSETID
    | 1 << CAP_KILL
    | 1 << CAP_SETGID
    | 1 << CAP_SETUID
    | 1 << CAP_NET_BIND_SERVICE;

/// What a VM's init can take up again: to seed and set the time of a copy, and to read an overlay's marks.
pub(crate) const MACHINE: u64 = 1 << CAP_SYS_ADMIN | 1 << CAP_SYS_TIME;
