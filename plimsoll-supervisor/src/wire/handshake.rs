//! The protocol's version, which both ends send in their first messages.
//!
//! The two ends differ only if `PLIMSOLL_SUPERVISOR_BUILD` names a supervisor from other sources. The
//! version is the first field of the plan, and follows the tag of `Hello` and of `Ready`. Those places
//! stay the same in every version.

use super::codec::Wire;

/// Raise it with every change to a message's encoding or meaning.
pub const PROTOCOL_VERSION: u32 = 7;

/// Tells a version from other bytes.
const MAGIC: [u8; 4] = *b"PLIM";

/// Encodes as this build's version, and decodes from no other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SameVersion;

/// What `uname` says. It comes first in `Hello` and in `Ready`, so its encoding carries the version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// Such as `6.12.0`.
    pub release: String,
    /// The kernel's build.
    pub version: String,
}

impl Kernel {
    /// Whether it calls itself gVisor. Every gVisor so far has given this build, and its release changed in 2026.
    pub fn is_gvisors(&self) -> bool {
        self.version == "#1 SMP Sun Jan 10 15:06:54 PST 2016" || self.release.ends_with("-gvisor")
    }
}

/// The version that the body of a `Hello` or a `Ready` announces, if that is not this build's.
pub fn other_version(body: &[u8]) -> Option<u32> {
    let mut after_tag = body.get(1..)?;
    take_version(&mut after_tag).filter(|version| *version != PROTOCOL_VERSION)
}

fn take_version(input: &mut &[u8]) -> Option<u32> {
    *input = input.strip_prefix(&MAGIC)?;
    u32::take(input)
}

impl Wire for SameVersion {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend(MAGIC);
        PROTOCOL_VERSION.put(out);
    }

    fn take(input: &mut &[u8]) -> Option<SameVersion> {
        (take_version(input)? == PROTOCOL_VERSION).then_some(SameVersion)
    }
}

impl Wire for Kernel {
    fn put(&self, out: &mut Vec<u8>) {
        SameVersion.put(out);
        self.release.put(out);
        self.version.put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Kernel> {
        SameVersion::take(input)?;
        Some(Kernel { release: String::take(input)?, version: String::take(input)? })
    }
}
