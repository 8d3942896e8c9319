//! What changes for a command that names its user.

use libc::*;

use super::profile::Verdict::{Allow, Broker};
use super::profile::{IGNORE, Profile};
use super::setgid::MODE_CHANGES;
use crate::wire::{Brokered, Brokering, Call, Change, Target};

#[rustfmt::skip]
const USER_CHANGES: &[i64] = &[
    SYS_setuid, SYS_setreuid, SYS_setresuid, SYS_setgid, SYS_setregid, SYS_setresgid, SYS_setgroups,
];

const OWNER_CHANGES: &[(i64, Target)] = &[
    (SYS_fchown, Target::Descriptor),
    (SYS_fchownat, Target::At { flags: Some(4) }),
    #[cfg(target_arch = "x86_64")]
    (SYS_chown, Target::Path { follow: true }),
    #[cfg(target_arch = "x86_64")]
    (SYS_lchown, Target::Path { follow: false }),
];

impl Profile {
    /// On a kernel of the sandbox's own, which judges these calls. No setuid bit takes effect there, and none
    /// reaches the host's files.
    pub(crate) fn allow_users(&mut self) {
        self.always(Allow, USER_CHANGES);
        self.always(Allow, &Vec::from_iter(MODE_CHANGES.iter().map(|change| change.call)));
    }

    /// With one mapped id, any other is invalid, and packages that make accounts would fail. So a change of user or
    /// of owner succeeds and does nothing, and a mode is set without its setuid and setgid bits.
    pub(crate) fn pretend_users(&mut self) -> Brokering {
        self.always(IGNORE, USER_CHANGES);
        let mut brokering = self.broker_setgid();
        for brokered in &mut brokering.calls {
            if let Call::Change { change, .. } = &mut brokered.call {
                *change = Change::ModeQuietly;
            }
        }
        for (number, target) in OWNER_CHANGES.iter().copied() {
            self.always(Broker, &[number]);
            let call = Call::Change { target, change: Change::OwnerPretended };
            brokering.calls.push(Brokered { number: number as u32, call });
        }
        brokering
    }
}
