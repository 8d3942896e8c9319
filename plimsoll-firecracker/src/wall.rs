//! The steps of a launch, and the check of what came of them.

use std::fs::{self, File};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use plimsoll_core::backend::{Access, Admitted, Instance, Limits};
use plimsoll_core::{Boundary, Control, Enforcement, Error, ErrorKind, Image, Result, Tier};
use plimsoll_supervisor::FilterTerms;
use plimsoll_supervisor::mounts::{self, Share};
use plimsoll_supervisor::wire::{Entry, Kernel, Machine, Observation, Rlimit, View};
use plimsoll_supervisor::{
    Copiers, Host, Launch, Log, WallBuilder, confirm, confirm_confined, failed, run_blocking,
    unavailable,
};
use tokio::net::UnixStream;

use crate::boot::{Run, Running};
use crate::checkpoint::{self, GuestFiles, SavedGuest, VmCheckpointer};
use crate::machine::{self, Shape};
use crate::parts::Parts;
use crate::templates::{Start, Templates};
use crate::write_back::WriteBack;
use crate::{FirecrackerSandbox, drive, jail, scratch};

const CONTROLS: [Control; 24] = [
    Control::PROJECTS,
    Control::SNAPSHOTS,
    Control::FORKS,
    Control::MEMORY_FORKS,
    Control::TEMPLATES,
    Control::WRITABLE_GRANTS,
    Control::NESTED_GRANTS,
    Control::WRITE_BACK,
    Control::TERMINAL,
    Control::DAEMONS,
    Control::PORTS,
    Control::FILE_ACCESS,
    Control::SCRATCH_ON_DISK,
    Control::MERGE_STDERR,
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

struct VmWall {
    parts: Parts,
    templates: Arc<Templates>,
    image: Image,
    shape: Shape,
    /// What a snapshot must have been taken of, to serve.
    kind: String,
    start: Start,
    /// Only a boot with ordinary limits says whether this host can run guests.
    is_typical: bool,
    /// The grants with their drive, if any is shown.
    granted: Option<Arc<(Vec<Share>, File)>>,
    log: Option<Log>,
    run: Option<Run>,
    running: Option<Running>,
    files: Option<GuestFiles>,
    vmm_evidence: String,
}

pub(crate) async fn declare(backend: &FirecrackerSandbox) -> Result<Boundary> {
    let own = backend.clone();
    let host = backend.settings.host().await?.clone();
    let parts = run_blocking(move || {
        let parts = Parts::find(&own, &host)?;
        host.allows_namespaces().map(|()| parts)
    });
    let Parts { vmm, guest, .. } = parts.await?;
    let controls = CONTROLS.into_iter().chain([
        Control::MEMORY,
        Control::TASKS,
        Control::CPUS,
        Control::EXPLAIN,
        Control::USERS,
        Control::SEPARATE_USERS,
        Control::WRITABLE_ROOT,
    ]);
    Ok(Boundary::new(Tier::Vm, &vmm.version)
        .with_controls(controls, Enforcement::Enforced)
        .with_controls([Control::CPU_TIME], Enforcement::Monitored)
        .with_image(Some(guest.image.digest()))
        .with_evidence("boot arguments", guest.boot_arguments.trim())
        .with_file("firecracker", &vmm.tool.path)
        .with_file("guest kernel", guest.folder.join("kernel"))
        .with_file("guest modules", guest.folder.join("modules")))
}

pub(crate) async fn open(
    backend: &FirecrackerSandbox,
    admitted: Admitted,
) -> Result<Box<dyn Instance>> {
    let host = backend.settings.declared_host().await?;
    let own = backend.clone();
    let own_host = host.clone();
    let planned = run_blocking(move || Ok((VmWall::new(&own, &own_host, &admitted)?, admitted)));
    let (wall, admitted) = planned.await?;
    Launch::open(host, admitted, wall).await
}

impl VmWall {
    fn new(backend: &FirecrackerSandbox, host: &Host, admitted: &Admitted) -> Result<VmWall> {
        let parts = Parts::find(backend, host)?;
        let limits = admitted.limits();
        let image = admitted.image().unwrap_or(&parts.guest.image).clone();
        let shape = Shape::of(limits, admitted.scratch_on_disk());
        // In another user's file, `mincore` gives every page as in use, and Firecracker would save them all.
        let user = host.code_user(admitted);
        let kind = format!("{:?}", (&parts.fingerprint, image.digest(), shape, user));
        Ok(VmWall {
            start: if admitted.checkpoint().is_some() {
                Start::Fork
            } else {
                backend.templates.start(&kind)
            },
            is_typical: shape == Shape::of(&Limits::default(), false)
                && limits.millicpus().is_none(),
            templates: backend.templates.clone(),
            parts,
            image,
            shape,
            kind,
            granted: None,
            log: None,
            run: None,
            running: None,
            files: None,
            vmm_evidence: String::new(),
        })
    }

    async fn pack_grants(&mut self, launch: &Launch) -> Result<()> {
        let Some(granted) = self.granted.clone() else { return Ok(()) };
        let caller = launch.host.caller;
        let borrower = launch.borrower();
        let (has_root, state_root) = (launch.admitted.has_users(), launch.state_root().to_owned());
        let packed = run_blocking(move || {
            let (grants, drive) = &*granted;
            let found = drive::fill(drive, grants, caller, borrower, has_root)
                .map_err(|cause| failed("pack the grants into a drive", cause))?;
            Ok(machine::has_writable(grants)
                .then(|| WriteBack::new(grants.clone(), found, borrower, &state_root)))
        });
        if let Some((write_back, files)) = packed.await?.zip(self.files.as_mut()) {
            files.write_back = Some(Arc::new(write_back.into()));
        }
        Ok(())
    }

    fn did_not_boot(&self, what: &str) -> Error {
        // A stock kernel always complains that there is no PCI bus.
        let is_telling = |line: &str| !line.contains("PCI: Fatal");
        let said = self.log.as_ref().map(|log| log.quote(is_telling)).unwrap_or_default();
        let why = format!("{what}. Firecracker and the guest said {said}");
        if let Start::Restore(_) = self.start {
            self.templates.forget(&self.kind);
        } else if self.is_typical && !matches!(self.start, Start::Fork) {
            let kept = format!("{why}. That is remembered: `plimsoll vm prepare` checks again");
            self.parts.guest.note_check(&self.parts.fingerprint, Err(kept));
        }
        unavailable(why)
    }
}

impl WallBuilder for VmWall {
    const HAS_PRIVATE_LOCKS: bool = true;

    fn prepare(&mut self, launch: &mut Launch) -> Result<()> {
        let grants = launch.private_grants()?;
        let limits = launch.admitted.limits().clone();
        let folder = launch.folder()?;
        let image = launch.step("pack the image into a drive", |_| drive::of_image(&self.image))?;
        let granted = folder.join("grants");
        let original = Launch::saved_state::<SavedGuest>(&launch.admitted);
        let write_back = original
            .and_then(|saved| saved.write_back.as_ref())
            .map(|own| Arc::new(own.for_copy().into()));
        let original = original.map(|saved| saved.folder.path.clone());
        launch.step("make a drive for the grants", |launch| match &original {
            Some(saved) => fs::hard_link(saved.join(checkpoint::GRANTS), &granted),
            None => drive::blank(&granted, launch.borrower()).map(|blank| {
                let is_shown = grants.iter().any(|share| share.access != Access::Hidden);
                self.granted = is_shown.then(|| Arc::new((grants.clone(), blank)));
            }),
        })?;
        let mut files = vec![(image, jail::IMAGE.into()), (granted.clone(), jail::GRANTS.into())];
        let snapshot = match &self.start {
            Start::Restore(template) => Some(template.path()),
            _ => original.as_deref(),
        };
        if let Some(snapshot) = snapshot {
            files.extend(jail::SNAPSHOT.map(|name| (snapshot.join(name), jail::in_template(name))));
        } else {
            let guest = &self.parts.guest;
            let initramfs = folder.join("initramfs");
            launch.step("write the guest's initramfs", |_| guest.write_initramfs(&initramfs))?;
            files.extend([
                (guest.folder.join("kernel"), jail::KERNEL.into()),
                (initramfs, jail::INITRAMFS.into()),
            ]);
        }

        let mounts = machine::view(&launch.admitted, &self.image, grants, &launch.git_settings)?;
        launch.enter_private(
            View { host_user: mounts::USER, entry: Entry::Machine, mounts },
            Some(&self.image),
        );
        // Without it, the code could open vsock connections of its own.
        launch.plan_filters(FilterTerms {
            // With users the keeper is root, and would change modes that the code may not.
            brokers_setgid: !launch.admitted.has_users(),
            users_are_real: true,
            ..FilterTerms::default()
        })?;

        let scratch = self.shape.scratch_bytes.map(|_| match &original {
            // A fork is the only copy of what was saved. Each copy of a template needs a drive of its own.
            Some(saved) if launch.admitted.template().is_none() => {
                Ok(saved.join(checkpoint::SCRATCH))
            }
            Some(saved) => launch.step("copy the drive of the scratch space", |launch| {
                let (from, own) = (
                    File::open(saved.join(checkpoint::SCRATCH))?,
                    folder.join(checkpoint::SCRATCH),
                );
                checkpoint::copy(&from, &own, launch.borrower()).map(|()| own)
            }),
            None => scratch::make_drive(launch),
        });
        let scratch = scratch.transpose()?;
        self.files = Some(launch.step("open the guest's files", |launch| {
            Ok(GuestFiles {
                host: launch.host.clone(),
                borrower: launch.borrower(),
                processes: Vec::new(),
                base: snapshot
                    .map(|folder| File::open(folder.join(jail::SNAPSHOT[1])))
                    .transpose()?,
                grants: granted,
                scratch: scratch.as_ref().map(File::open).transpose()?,
                write_back,
            })
        })?);
        let run = folder.join("run");
        let mut outer = launch.step("plan the VMM's confinement", |launch| {
            jail::plan(launch, &self.parts.vmm, &run, &files, scratch.as_deref())
        })?;
        self.run = Some(launch.step("listen for the guest", |_| Run::open(&run))?);
        let log = launch.step("make a log for Firecracker", |_| Log::new())?;
        launch.start_supervisor(Some(self.log.insert(log)))?;
        launch.limit_runtime(
            &mut outer.wall,
            (self.shape.mebibytes << 20) - limits.memory() + VMM_OVERHEAD,
        )?;
        // A guest that has been taken over could fill the host's memory through its console. A
        // snapshot of the guest's memory just fits, and so does its drive.
        let most = (self.shape.mebibytes << 20).max(self.shape.scratch_bytes.unwrap_or(0));
        outer.wall.rlimits.push(Rlimit { resource: libc::RLIMIT_FSIZE as _, most });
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
            Ok(Ok((running, channel, template))) => {
                self.running = Some(running);
                if let Some(template) = template {
                    self.templates.keep(&self.kind, template);
                }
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

    fn check_kernel(&mut self, launch: &mut Launch, kernel: &Kernel) -> Result<()> {
        self.vmm_evidence = jail::observe(launch, &self.parts.vmm)?;
        confirm([(
            kernel.release == self.parts.guest.release,
            "the guest ran another kernel than the prepared one",
        )])?;
        self.parts.guest.note_check(&self.parts.fingerprint, Ok(()));

        if let Some(files) = &mut self.files {
            files.processes = launch.processes();
        }

        let writes_back =
            self.granted.as_ref().is_some_and(|granted| machine::has_writable(&granted.0));
        let mut seed = vec![0; 32];
        getrandom::fill(&mut seed).map_err(|cause| failed("draw a seed", cause.into()))?;
        let time_ns =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        launch.plan.machine = Some(Machine {
            seed,
            time_ns,
            drives: 1 + u8::from(self.granted.is_some()),
            has_scratch_drive: self.shape.scratch_bytes.is_some(),
            memory: launch.admitted.limits().memory(),
            max_tasks: launch.admitted.has_users().then(|| launch.admitted.limits().tasks()),
            grant_changes: writes_back.then(|| launch.admitted.limits().disk()),
        });
        Ok(())
    }

    fn observe(&self, launch: &Launch, observed: &Observation) -> Result<Boundary> {
        confirm_confined(observed, mounts::USER.uid)?;
        let around = mounts::surroundings(observed)?;
        // The guest may well be the same build as the host's kernel, but never the same boot.
        let hosts = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        confirm([(
            !around.boot_id.is_empty() && around.boot_id != hosts,
            "the code would have run on the host's kernel",
        )])?;

        let Shape { mebibytes, vcpus, .. } = self.shape;
        let how = match self.start {
            Start::Boot | Start::BootAndKeep => "booted",
            Start::Restore(_) | Start::Fork => "restored from a snapshot",
        };
        Ok(launch
            .boundary(Tier::Vm, self.parts.vmm.version.clone())
            .with_controls(CONTROLS, Enforcement::Enforced)
            .with_image(Some(self.image.digest()))
            .with_evidence(
                "kernel",
                format_args!("Linux {}, on {}", observed.kernel.release, launch.host.kernel()),
            )
            .with_evidence("machine", format_args!("{vcpus} vCPU and {mebibytes} MiB, {how}"))
            .with_evidence("vmm", &self.vmm_evidence)
            .with_evidence("interfaces", around.interfaces.join(", "))
            .with_evidence("seccomp", "the allow-list refused a test call")
            .with_evidence("user", format_args!("uid {}, with no capabilities", observed.uid)))
    }

    fn into_copiers(self) -> Copiers {
        let Some((running, files)) = self.running.zip(self.files) else { return (None, None) };
        let writer = files.write_back.clone().map(|writer| writer as _);
        (Some(Box::new(VmCheckpointer { running: running.into(), files: files.into() })), writer)
    }

    fn explain(&self, general: Error) -> Error {
        self.did_not_boot(&general.to_string())
    }
}
