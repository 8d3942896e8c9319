//! All that a launch depends on, as it is right now.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::Result;
use plimsoll_supervisor::{Host, unavailable};

use crate::FirecrackerSandbox;
use crate::guest::{self, Guest};
use crate::vmm::{self, Vmm};

pub(crate) struct Parts {
    pub(crate) vmm: Arc<Vmm>,
    pub(crate) guest: Guest,
    pub(crate) deadline: Duration,
    /// Changes with the host's kernel, the VMM, the guest and the deadline.
    pub(crate) fingerprint: String,
}

impl Parts {
    /// It blocks.
    pub(crate) fn find(backend: &FirecrackerSandbox, host: &Host) -> Result<Parts> {
        let vmm = Vmm::find(backend.named.as_deref())?;
        vmm::check_kvm()?;
        let store = guest::store_of(backend).map_err(|error| unavailable(error.to_string()))?;
        let mut guest = Guest::load(&store)?;
        guest.boot_arguments += &format!(" {}", backend.boot_arguments);
        let deadline = backend.deadline.map_or_else(default_deadline, Ok)?;
        let kernel = (&host.kernel_release, &host.kernel_version);
        let fingerprint =
            format!("{:?}", (kernel, &vmm.tool, &guest.folder, &guest.boot_arguments, deadline));
        match guest.last_check(&fingerprint) {
            Some(Err(why)) => Err(unavailable(why)),
            _ => Ok(Parts { vmm, guest, deadline, fingerprint }),
        }
    }
}

fn default_deadline() -> Result<Duration> {
    let Ok(seconds) = std::env::var("PLIMSOLL_BOOT_SECONDS") else {
        return Ok(Duration::from_secs(20));
    };
    let parsed = seconds.trim().parse::<u16>().map(|seconds| Duration::from_secs(seconds.into()));
    parsed.map_err(|_| {
        unavailable(format!("PLIMSOLL_BOOT_SECONDS is {seconds:?}: give a whole number"))
    })
}
