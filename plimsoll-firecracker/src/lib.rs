//! Plimsoll's `vm` tier: a Firecracker microVM for each sandbox.
//!
//! It needs `/dev/kvm`, user namespaces, Firecracker, and a guest that
//! [`FirecrackerSandbox::prepare`] has made. The VMM runs inside namespaces of Plimsoll's own, with no
//! privileges, no network, and no files but its own.

mod api;
mod boot;
mod drive;
mod guest;
mod jail;
mod kernel;
mod modules;
mod templates;
mod vmm;
mod wall;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use guest::Guest;
pub use guest::GuestRecipe;
use plimsoll_core::backend::{Admitted, Instance, async_trait};
use plimsoll_core::{Boundary, Control, Enforcement, Error, ErrorKind, Result, Sandbox, Tier};
use plimsoll_image::Store;
use plimsoll_supervisor::{Host, Launch, Settings, Tool, off_executor};
use templates::Templates;
use vmm::Vmm;

/// The backend of the [`Tier::Vm`] wall. Its name is `firecracker`.
#[derive(Clone, Debug, Default)]
pub struct FirecrackerSandbox {
    settings: Settings,
    named: Option<PathBuf>,
    store: Option<Store>,
    deadline: Option<Duration>,
    boot_arguments: String,
    known: Arc<Mutex<Option<Arc<Vmm>>>>,
    templates: Arc<Templates>,
}

/// All that a launch depends on, as it is right now.
struct Parts {
    vmm: Arc<Vmm>,
    guest: Guest,
    deadline: Duration,
    /// Changes with the host's kernel, the VMM, the guest and the deadline.
    fingerprint: String,
}

impl FirecrackerSandbox {
    /// A backend with the default settings. It looks for Firecracker when it is first needed.
    pub fn new() -> FirecrackerSandbox {
        FirecrackerSandbox::default()
    }

    /// Uses this Firecracker. It overrides `PLIMSOLL_FIRECRACKER` and `PATH`.
    #[must_use]
    pub fn firecracker(self, path: impl Into<PathBuf>) -> FirecrackerSandbox {
        FirecrackerSandbox { named: Some(path.into()), ..self }
    }

    /// Keeps the guest in this store, and not in the default one.
    #[must_use]
    pub fn store(self, store: Store) -> FirecrackerSandbox {
        FirecrackerSandbox { store: Some(store), ..self }
    }

    /// How long a guest gets to boot. It overrides `PLIMSOLL_BOOT_SECONDS`. The default is 20 seconds.
    #[must_use]
    pub fn boot_deadline(self, time: Duration) -> FirecrackerSandbox {
        FirecrackerSandbox { deadline: Some(time), ..self }
    }

    /// For Plimsoll's own tests: more words for the guest kernel's command line.
    #[doc(hidden)]
    #[must_use]
    pub fn boot_arguments(self, words: &str) -> FirecrackerSandbox {
        FirecrackerSandbox { boot_arguments: words.into(), ..self }
    }

    plimsoll_supervisor::settings_methods!();

    /// Makes the store's guest, and forgets whether an earlier one booted. Returns its kernel's release.
    ///
    /// It blocks, and needs neither root nor Firecracker.
    pub fn prepare(&self, recipe: &GuestRecipe) -> Result<String> {
        guest::prepare(&self.own_store()?, recipe)
    }

    fn own_store(&self) -> Result<Store> {
        self.store.clone().map_or_else(Store::open_default, Ok)
    }

    async fn parts(&self, host: &Arc<Host>) -> Result<Parts> {
        let (own, host) = (self.clone(), host.clone());
        off_executor(move || {
            let tool = Tool::find(
                "firecracker",
                "PLIMSOLL_FIRECRACKER",
                own.named.as_deref(),
                vmm::INSTALL,
            )?;
            vmm::check_kvm()?;
            let mut guest =
                Guest::load(&own.own_store().map_err(|error| unavailable(error.to_string()))?)?;
            guest.boot_arguments += &format!(" {}", own.boot_arguments);
            let mut known = own.known.lock().unwrap_or_else(PoisonError::into_inner);
            let vmm = match known.clone().filter(|vmm| vmm.tool == tool) {
                Some(vmm) => vmm,
                None => known.insert(Arc::new(Vmm::question(tool)?)).clone(),
            };
            let deadline = own.deadline.map_or_else(default_deadline, Ok)?;
            let kernel = (&host.kernel_release, &host.kernel_version);
            let fingerprint = format!(
                "{:?}",
                (kernel, &vmm.tool, &guest.folder, &guest.boot_arguments, deadline)
            );
            match guest.last_check(&fingerprint) {
                Some(Err(why)) => Err(unavailable(why)),
                _ => Ok(Parts { vmm, guest, deadline, fingerprint }),
            }
        })
        .await
    }
}

#[async_trait]
impl Sandbox for FirecrackerSandbox {
    fn name(&self) -> &str {
        "firecracker"
    }

    fn tier(&self) -> Tier {
        Tier::Vm
    }

    async fn declare(&self) -> Result<Boundary> {
        let host = self.settings.host().await?;
        let parts = self.parts(host).await?;
        host.allows_namespaces()?;
        let controls =
            wall::CONTROLS.into_iter().chain([Control::MEMORY, Control::TASKS, Control::CPUS]);
        Ok(Boundary::new(Tier::Vm, &parts.vmm.version)
            .with_controls(controls, Enforcement::Enforced)
            .with_controls([Control::CPU_TIME], Enforcement::Monitored)
            .with_image(Some(parts.guest.image.digest()))
            .with_evidence("boot arguments", parts.guest.boot_arguments.trim())
            .with_file("firecracker", &parts.vmm.tool.path)
            .with_file("guest kernel", parts.guest.folder.join("kernel"))
            .with_file("guest modules", parts.guest.folder.join("modules")))
    }

    async fn open(&self, admitted: Admitted) -> Result<Box<dyn Instance>> {
        let host = self.settings.host().await?;
        let wall = wall::Wall::new(self.parts(host).await?, self.templates.clone());
        Launch::open(host, admitted, wall).await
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

fn unavailable(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, why).nothing_ran()
}
