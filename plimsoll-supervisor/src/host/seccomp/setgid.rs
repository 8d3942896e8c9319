//! The setgid bit. On a program, it would let any host user run that program with the caller's group. On a
//! folder it is harmless, and shared folders need it. A filter cannot tell the two apart, so a broker does.

use libc::*;

use super::profile::Verdict::{Allow, Broker, Fail};
use super::profile::{Profile, Test};
use crate::wire::{Brokered, Brokering, Call, Change, Target};

/// The mode bits that would let a host user run the code's program as its owner.
pub(super) const SETID_MODE: [i32; 2] = [S_ISUID as i32, S_ISGID as i32];
/// `fchmodat2` has this number on every architecture.
const FCHMODAT2: i64 = 452;

/// A system call that changes a file's mode.
#[derive(Debug)]
pub struct ModeChange {
    /// Its number.
    pub call: i64,
    /// How it names the file.
    pub target: Target,
    pub(super) mode_argument: u8,
}

/// Every call that changes a mode.
pub const MODE_CHANGES: &[ModeChange] = &[
    #[cfg(target_arch = "x86_64")]
    ModeChange { call: SYS_chmod, target: Target::Path { follow: true }, mode_argument: 1 },
    ModeChange { call: SYS_fchmod, target: Target::Descriptor, mode_argument: 1 },
    ModeChange { call: SYS_fchmodat, target: Target::At { flags: None }, mode_argument: 2 },
    ModeChange { call: FCHMODAT2, target: Target::At { flags: Some(3) }, mode_argument: 2 },
];

impl Profile {
    /// Hands each change to a setuid or setgid mode to the broker, in a view whose mounts say what is writable.
    pub fn broker_setgid(&mut self) -> Brokering {
        let mut calls = Vec::new();
        for ModeChange { call, target, mode_argument } in MODE_CHANGES {
            self.when(*call, SETID_MODE.map(|bit| [Test::has(*mode_argument, bit)]), Broker, Allow);
            let change = Call::Change { target: *target, change: Change::Mode };
            calls.push(Brokered { number: *call as u32, call: change });
        }
        Brokering::in_view(calls)
    }

    /// For gVisor's kernel, which cannot have a broker. [`Profile::around_gvisor`] guards the host's files.
    pub fn allow_setgid(&mut self) {
        for ModeChange { call, mode_argument, .. } in MODE_CHANGES {
            self.when(*call, [[Test::has(*mode_argument, S_ISUID as i32)]], Fail(EPERM), Allow);
        }
    }

    /// For runsc itself: it may do anything but make one of the host's files setuid or setgid.
    pub fn around_gvisor() -> (Profile, Brokering) {
        let mut profile = Profile::new(Allow);
        let mut brokering = profile.broker_setgid();
        // gVisor does not tell the code that a change failed, so the rest of the mode must be applied.
        let call = Call::Change { target: Target::Descriptor, change: Change::ModeQuietly };
        brokering.calls = vec![Brokered { number: SYS_fchmod as u32, call }];
        // gVisor changes a folder through its descriptor. A path would mean another file to the broker.
        for change in MODE_CHANGES.iter().filter(|change| change.target != Target::Descriptor) {
            let cases = SETID_MODE.map(|bit| [Test::has(change.mode_argument, bit)]);
            profile.when(change.call, cases, Fail(EPERM), Allow);
        }
        // A process can have only one listener. With this answer gVisor does without, as on older kernels.
        let listening = Test::has(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as i32);
        profile.when(SYS_seccomp, [[listening]], Fail(EINVAL), Allow);
        (profile, brokering)
    }
}
