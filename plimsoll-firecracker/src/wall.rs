//! The steps of a launch, and the check of what came of them.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use plimsoll_core::backend::{Access, Limits};
use plimsoll_core::{Boundary, Control, Enforcement, Error, ErrorKind, Image, Result, Tier};
use plimsoll_supervisor::filter::Profile;
use plimsoll_supervisor::view::{self, Layout, Share};
use plimsoll_supervisor::wire::{DRIVES, Entry, Kernel, Machine, Mount, Sight, View};
use plimsoll_supervisor::{Launch, Log, Raise, confirm, confirm_confined, failed, off_executor};
use tokio::net::UnixStream;

use crate::api::Shape;
use crate::boot::Run;
use crate::templates::{Start, Templates};
use crate::{Parts, drive, jail, unavailable};

pub(crate) const CONTROLS: [Control; 10] = [
    Control::EGRESS,
    Control::FILESYSTEM,
    Control::NETWORK,
    Control::PROCESSES,
    Control::SYSCALLS,
    Control::PRIVATE_VIEW,
    Control::READ_ONLY_GRANTS,
    Control::HIDDEN_PATHS,
    Control::IMAGES,
    Control::DISK,
];

/// The memory that the VMM gets for itself, beyond the guest's.
const VMM_OVERHEAD: u64 = 128 << 20;

pub(crate) struct Wall {
    parts: Parts,
    templates: Arc<Templates>,
    image: Image,
    shape: Shape,
    start: Start,
    /// Only a boot with ordinary limits says whether this host can run guests.
    is_typical: bool,
    /// The grants with their drive, until it is filled.
    unpacked: Option<(Vec<Share>, File)>,
    drives: u8,
    log: Option<Log>,
    run: Option<Run>,
    vmm_evidence: String,
}

impl Wall {
    pub(crate) fn new(parts: Parts, templates: Arc<Templates>) -> Wall {
        let (image, shape) = (parts.guest.image.clone(), shape(&Limits::default()));
        let (start, vmm_evidence) = (Start::Boot, String::new());
        Wall {
            parts,
            templates,
            image,
            shape,
            start,
            is_typical: true,
            unpacked: None,
            drives: 1,
            log: None,
            run: None,
            vmm_evidence,
        }
    }

    fn kind(&self) -> String {
        format!("{:?}", (&self.parts.fingerprint, self.image.digest(), self.shape))
    }

    /// The same view as on the other tiers, with each host tree taken from its drive.
    fn view(&self, launch: &Launch, grants: Vec<Share>) -> Result<Vec<Mount>> {
        let mut layout = Layout::empty(None);
        layout.accounts();
        layout.devices(true);
        // Files that are copied in are held in memory too, and must not take the guest's kernel down.
        let limits = launch.admitted.limits();
        layout.scratch(limits.disk().min(limits.memory() + (16 << 20)));
        layout.programs(Some(&self.image), grants)?;
        let mut mounts = layout.finish();
        for step in &mut mounts {
            if let Mount::Bind { source, path, .. } = step {
                let drive = Path::new(DRIVES[usize::from(source == path)]);
                *source = drive.join(path.strip_prefix("/").unwrap_or(path));
            }
        }
        Ok(mounts)
    }

    async fn pack_grants(&mut self, launch: &Launch) -> Result<()> {
        let Some((grants, mut file)) = self.unpacked.take() else { return Ok(()) };
        let (caller, borrower) = (launch.host.caller, launch.borrower());
        off_executor(move || {
            let filled = drive::fill(&mut file, &grants, caller, borrower);
            filled.map_err(|cause| failed("pack the grants into a drive", cause))
        })
        .await
    }

    fn did_not_boot(&self, what: &str) -> Error {
        let is_telling =
            |line: &str| !line.contains("Running Firecracker") && !line.contains("DevPreview");
        let said = self.log.as_ref().map(|log| log.quote(is_telling)).unwrap_or_default();
        let why = format!("{what}. Firecracker and the guest said {said}");
        if let Start::Restore(_) = self.start {
            self.templates.forget(&self.kind());
        } else if self.is_typical {
            let kept = format!("{why}. That is remembered: `plimsoll vm prepare` checks again");
            self.parts.guest.note_check(&self.parts.fingerprint, Err(kept));
        }
        unavailable(why)
    }
}

impl Raise for Wall {
    fn prepare(&mut self, launch: &mut Launch) -> Result<()> {
        let (grants, limits) =
            (view::granted_apart(&launch.admitted)?, launch.admitted.limits().clone());
        self.image = launch.admitted.image().unwrap_or(&self.image).clone();
        (self.is_typical, self.shape) =
            (self.shape == shape(&limits) && limits.millicpus().is_none(), shape(&limits));
        self.start = self.templates.start(&self.kind());
        self.drives += u8::from(grants.iter().any(|share| share.access != Access::Hidden));

        let folder = launch.folder()?;
        let image = launch.step("pack the image into a drive", |_| drive::of_image(&self.image))?;
        let granted = folder.join("grants");
        let blank = launch.step("make a drive for the grants", |launch| {
            drive::blank(&granted, launch.borrower())
        })?;
        self.unpacked = (self.drives > 1).then(|| (grants.clone(), blank));
        let mut files = vec![(image, jail::IMAGE.into()), (granted, jail::GRANTS.into())];
        if let Start::Restore(template) = &self.start {
            files.extend(
                jail::SNAPSHOT.map(|name| (template.path().join(name), jail::in_template(name))),
            );
        } else {
            let (guest, initramfs) = (&self.parts.guest, folder.join("initramfs"));
            launch.step("write the guest's initramfs", |_| guest.write_initramfs(&initramfs))?;
            files.extend([
                (guest.folder.join("kernel"), jail::KERNEL.into()),
                (initramfs, jail::INITRAMFS.into()),
            ]);
        }

        let mounts = self.view(launch, grants)?;
        launch.enter_private(
            View { host_user: view::USER, entry: Entry::Machine, mounts },
            Some(&self.image),
        );
        // Without it, the code could open vsock connections of its own.
        launch.plan.wall.filter =
            launch.step("compile the seccomp filter", |_| Profile::isolated(false).compile())?;

        let run = folder.join("run");
        let mut outer = launch.step("plan the VMM's confinement", |launch| {
            jail::plan(launch, &self.parts.vmm, &run, &files)
        })?;
        self.run = Some(launch.step("listen for the guest", |_| Run::open(&run))?);
        let log = launch.step("make a log for Firecracker", |_| Log::new())?;
        launch.start_supervisor(Some(self.log.insert(log)))?;
        launch.limit_runtime(
            &mut outer.wall,
            (self.shape.mebibytes << 20) - limits.memory() + VMM_OVERHEAD,
        )?;
        launch.runtime_plan = Some(outer);
        Ok(())
    }

    async fn connect(&mut self, launch: &Launch) -> Result<Option<UnixStream>> {
        let run = self
            .run
            .take()
            .ok_or_else(|| Error::new(ErrorKind::SetupFailed, "the VMM started twice"))?;
        let Parts { guest, deadline, .. } = &self.parts;
        let starting = run.start(launch, &self.start, self.shape, &guest.boot_arguments);
        match tokio::time::timeout(*deadline, starting).await {
            Ok(Ok((channel, template))) => {
                template.into_iter().for_each(|template| self.templates.keep(&self.kind(), template));
                // Only now, so that no snapshot can hold anything of the grants.
                self.pack_grants(launch).await?;
                Ok(Some(channel))
            }
            Ok(Err(cause)) => Err(self.did_not_boot(&format!("Firecracker did not start the guest: {cause}"))),
            Err(_) => Err(self.did_not_boot(&format!(
                "KVM opens, but the guest did not boot within {deadline:?}. That is what a host without \
                 working nested virtualisation does: use one that has it, or if it is only slow, raise \
                 PLIMSOLL_BOOT_SECONDS"
            ))),
        }
    }

    fn greet(&mut self, launch: &mut Launch, kernel: &Kernel) -> Result<()> {
        self.vmm_evidence = jail::observe(launch, &self.parts.vmm)?;
        confirm([(
            kernel.release == self.parts.guest.release,
            "the guest ran another kernel than the prepared one",
        )])?;
        self.parts.guest.note_check(&self.parts.fingerprint, Ok(()));

        let mut seed = vec![0; 32];
        getrandom::fill(&mut seed)
            .map_err(|cause| failed("draw a seed", io::Error::other(cause.to_string())))?;
        let time_ns =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        launch.plan.machine = Some(Machine {
            seed,
            time_ns,
            drives: self.drives,
            memory: launch.admitted.limits().memory(),
        });
        Ok(())
    }

    fn observe(&self, launch: &Launch, sight: &Sight) -> Result<Boundary> {
        confirm_confined(sight, view::USER.uid)?;
        let around = view::surroundings(sight)?;
        // The guest may well be the same build as the host's kernel, but never the same boot.
        let hosts = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        confirm([(
            !around.boot_id.is_empty() && around.boot_id != hosts,
            "the code would have run on the host's kernel",
        )])?;

        let Shape { mebibytes, vcpus } = self.shape;
        let how = if matches!(self.start, Start::Restore(_)) {
            "restored from a snapshot"
        } else {
            "booted"
        };
        Ok(launch
            .boundary(Tier::Vm, self.parts.vmm.version.clone())
            .with_controls(CONTROLS, Enforcement::Enforced)
            .with_image(Some(self.image.digest()))
            .with_evidence(
                "kernel",
                format_args!("Linux {}, on {}", sight.kernel.release, launch.host.kernel()),
            )
            .with_evidence("machine", format_args!("{vcpus} vCPU and {mebibytes} MiB, {how}"))
            .with_evidence("vmm", &self.vmm_evidence)
            .with_evidence("interfaces", around.interfaces.join(", "))
            .with_evidence("seccomp", "the allow-list refused a test call")
            .with_evidence("user", format_args!("uid {}, with no capabilities", sight.uid)))
    }

    fn explain(&self, general: Error) -> Error {
        self.did_not_boot(&general.to_string())
    }
}

fn shape(limits: &Limits) -> Shape {
    let available = std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
    let vcpus =
        limits.millicpus().map_or(4, |millicpus| millicpus.div_ceil(1000)).min(available).min(32);
    // The guest's kernel takes a fixed part, and a part for each page.
    let limit = limits.memory().div_ceil(1 << 20);
    Shape { mebibytes: (limit + limit / 32 + 160).next_multiple_of(2), vcpus }
}
