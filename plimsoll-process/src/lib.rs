//! Plimsoll's `process` tier: Landlock and seccomp around an ordinary process.
//!
//! It needs no namespaces and no privileges, only a kernel with Landlock. Outside its grants, the code
//! cannot read or change a file, reach a socket, or signal, trace or limit a process. It shares the
//! host's kernel, and can tell that other paths exist.

mod files;
mod filter;
mod wall;

use plimsoll_core::backend::{Admitted, Instance, async_trait};
use plimsoll_core::{Boundary, Enforcement, Error, ErrorKind, Result, Sandbox, Tier};
use plimsoll_supervisor::{Host, Launch, Settings};

/// The backend of the [`Tier::Process`] wall. Its name is `process`.
#[derive(Clone, Debug, Default)]
pub struct ProcessSandbox {
    settings: Settings,
}

impl ProcessSandbox {
    /// A backend with the default settings. It looks at the host when it is first needed.
    pub fn new() -> ProcessSandbox {
        ProcessSandbox::default()
    }

    plimsoll_supervisor::settings_methods!();
}

#[async_trait]
impl Sandbox for ProcessSandbox {
    fn name(&self) -> &str {
        "process"
    }

    fn tier(&self) -> Tier {
        Tier::Process
    }

    async fn declare(&self) -> Result<Boundary> {
        let host = self.settings.host().await?;
        landlock_abi(host)?;
        let declared = host.declare(Tier::Process, host.kernel());
        Ok(declared.with_controls(wall::CONTROLS, Enforcement::Enforced))
    }

    async fn open(&self, admitted: Admitted) -> Result<Box<dyn Instance>> {
        let host = self.settings.host().await?;
        Launch::open(host, admitted, wall::Wall { abi: landlock_abi(host)? }).await
    }
}

fn landlock_abi(host: &Host) -> Result<u8> {
    host.landlock.map_err(|why| Error::new(ErrorKind::Unavailable, why).nothing_ran())
}
