//! The steps of a launch, and the check of what came of them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use plimsoll_core::backend::{Access, Admitted, Instance};
use plimsoll_core::{
    Boundary, Control, Enforcement, Error, ErrorKind, Result, Setting, Tier, message,
};
use plimsoll_supervisor::mounts::{self, Layout, Share};
use plimsoll_supervisor::seccomp::Profile;
use plimsoll_supervisor::wire::{Entry, Exec, Ids, Kernel, Mount, Observation, Plan, View};
use plimsoll_supervisor::{
    CheckpointFolder, Copiers, FilterTerms, Launch, Log, WallBuilder, confirm, confirm_confined,
    run_blocking,
};

use crate::bundle::{self, Bundle};
use crate::checkpoint::{self, RunscCheckpointer};
use crate::mounts::GrantMounts;
use crate::runsc::{COMPANIONS, Runsc};
use crate::{GvisorSandbox, signs};

/// The memory that gVisor gets for itself, beyond the limit.
const OVERHEAD: u64 = 48 << 20;
const RUNSC: &str = "/runtime/runsc";
const CHECKPOINT: &str = "/checkpoint";

struct GvisorWall {
    runsc: Arc<Runsc>,
    log: Option<Arc<Log>>,
    checkpointer: Option<RunscCheckpointer>,
    sentry_uid: Option<u32>,
    /// The host's folder for scratch space on disk.
    on_disk: Option<PathBuf>,
}

pub(crate) async fn declare(backend: &GvisorSandbox) -> Result<Boundary> {
    let host = backend.settings.host().await?;
    let (runsc, companions) = find(backend).await?;
    host.allows_namespaces()?;
    let controls = mounts::CONTROLS.into_iter().chain([
        Control::TASKS,
        Control::DISK,
        Control::MEMORY_FORKS,
        Control::TEMPLATES,
        Control::USERS,
        Control::SEPARATE_USERS,
        Control::WRITABLE_ROOT,
    ]);
    let mut declared = host
        .declare(Tier::Kernel, runsc.version.clone())
        .with_controls(controls, Enforcement::Enforced)
        .with_evidence("flags", runsc.flags.join(" "))
        .with_file("runsc", &runsc.tool.path);
    if let Some(path) = companions {
        declared = declared.with_file(COMPANIONS, path);
    }
    Ok(declared)
}

pub(crate) async fn open(backend: &GvisorSandbox, admitted: Admitted) -> Result<Box<dyn Instance>> {
    let host = backend.settings.declared_host().await?;
    let (runsc, _) = find(backend).await?;
    Launch::open(
        host,
        admitted,
        GvisorWall { runsc, log: None, checkpointer: None, sentry_uid: None, on_disk: None },
    )
    .await
}

/// runsc as it is right now, and the folder of its further programs if it has one.
async fn find(backend: &GvisorSandbox) -> Result<(Arc<Runsc>, Option<PathBuf>)> {
    let named = backend.named.clone();
    run_blocking(move || {
        let runsc = Runsc::find(named.as_deref())?;
        let companions =
            Some(runsc.tool.path.with_file_name(COMPANIONS)).filter(|path| path.exists());
        Ok((runsc, companions))
    })
    .await
}

impl GvisorWall {
    /// What runsc itself sees: the system's programs, its own files, and the bundle.
    fn runtime_view(&self, launch: &Launch, root: Vec<Mount>, config: Vec<u8>) -> Vec<Mount> {
        let mut layout = Layout::empty(launch.borrower());
        layout.devices(true);
        layout.mount(Mount::Tmpfs { path: "/tmp".into(), options: "mode=700".into() });
        let read = |path: &Path| Share::follow(path, Access::ReadOnly);
        layout.share(mounts::system(&[]).into_iter().chain(read("/sys".as_ref())).collect());
        let own = &self.runsc.tool.path;
        let companions = [own, Path::new(RUNSC)].map(|runsc| runsc.with_file_name(COMPANIONS));
        for [path, place] in [[own.clone(), RUNSC.into()], companions] {
            if let Some(share) = read(&path) {
                layout.place(&share, &place);
            }
        }
        layout.file(Path::new(bundle::FOLDER).join("config.json"), config);
        if let Some(source) = self.on_disk.clone() {
            layout.mount(Mount::Bind {
                path: bundle::DISK.into(),
                source,
                writable: true,
                lender: None,
            });
        }
        if let Some(folder) = Launch::saved_state::<CheckpointFolder>(&launch.admitted) {
            layout.mount(Mount::Bind {
                path: CHECKPOINT.into(),
                source: folder.path.clone(),
                writable: false,
                lender: None,
            });
        }
        layout.nest(bundle::ROOT.as_ref(), root);
        layout.finish()
    }

    /// A runsc that ignored the bundle's hint would give the code the host's folder itself, with no bound.
    fn check_filestore(&self, folder: &Path) -> Result<()> {
        let mut names =
            folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
        if names.any(|name| name.as_encoded_bytes().starts_with(b".gvisor.filestore")) {
            return Ok(());
        }
        let why = format!(
            "{} did not put its scratch space in a file: use another version, or leave out ",
            self.runsc.version
        );
        Err(Error::from_message(ErrorKind::Unsupported, message![why, Setting::SCRATCH_ON_DISK]))
    }

    fn command(&self, mounts: &GrantMounts, words: &[&str]) -> Exec {
        let own = [RUNSC, "--root=/tmp/state", "--log=/dev/stderr", "--panic-log=/dev/stderr"];
        // Only `run` takes this flag. runsc is root of the launcher's namespaces, and needs none.
        let flags =
            self.runsc.flags.iter().filter(|flag| words[0] == "run" || **flag != "--rootless");
        let mut argv: Vec<OsString> = own.iter().chain(flags).map(Into::into).collect();
        argv.extend(mounts.flags().into_iter().map(Into::into));
        argv.extend(words.iter().map(Into::into));
        Exec { argv, env: vec!["PATH=/usr/sbin:/usr/bin:/sbin:/bin".into()], ..Exec::default() }
    }
}

impl WallBuilder for GvisorWall {
    const HAS_PRIVATE_LOCKS: bool = true;

    fn prepare(&mut self, launch: &mut Launch) -> Result<()> {
        let grants = launch.private_grants()?;
        let is_gvisors = |share: &&Share| {
            share.path == Path::new("/tmp")
                || ["/dev", "/sys", "/sandbox"].iter().any(|own| share.path.starts_with(own))
        };
        if let Some(Share { path, .. }) = grants.iter().find(is_gvisors) {
            let why = format!("{path:?} cannot be granted, since gVisor has its own: use ");
            return Err(Error::from_message(ErrorKind::Unsupported, message![why, Setting::COPY]));
        }
        let log = launch.step("make a log for runsc", |_| Log::new().map(Arc::new))?;
        launch.start_supervisor(Some(self.log.insert(log.clone())))?;

        self.on_disk = launch.scratch_on_disk()?;
        let can_write = grants.iter().any(|share| share.access == Access::Writable);
        let Bundle { root, config, inside, mounts: granted } = Bundle::plan(launch, grants)?;
        let host_user = launch.host.code_user(&launch.admitted);
        let mounts = self.runtime_view(launch, root, config);
        let start: &[&str] = match launch.admitted.checkpoint() {
            Some(_) => {
                &["restore", "--image-path", CHECKPOINT, "--bundle", bundle::FOLDER, "sandbox"]
            }
            None => &["run", "--bundle", bundle::FOLDER, "sandbox"],
        };
        let mut outer = Plan {
            view: Some(View { host_user, entry: Entry::Isolated, mounts }),
            user: Some(Ids { uid: 0, gid: 0 }),
            work: "/".into(),
            runtime: Some(self.command(&granted, start)),
            ..Plan::default()
        };

        if can_write {
            let (around, brokering) = Profile::around_gvisor();
            outer.wall.filter =
                launch.step("compile runsc's seccomp filter", |_| around.compile())?;
            outer.wall.broker = Some(brokering);
        }
        // gVisor would let the code make setuid files in a grant, and user namespaces.
        launch.plan_filters(FilterTerms { users_are_real: true, ..FilterTerms::default() })?;
        let image = launch.admitted.image().cloned();
        launch.enter_private(
            View { host_user, entry: Entry::Emulated, mounts: inside },
            image.as_ref(),
        );
        launch.limit_runtime(&mut outer.wall, OVERHEAD)?;
        launch.runtime_plan = Some(outer);
        self.checkpointer = Some(RunscCheckpointer {
            orders: launch.step("make a socket for the launcher", Launch::take_orders)?.into(),
            host: launch.host.clone(),
            borrower: launch.borrower(),
            command: self.command(&granted, &checkpoint::WORDS),
            log,
        });
        Ok(())
    }

    fn into_copiers(self) -> Copiers {
        (self.checkpointer.map(|checkpointer| Box::new(checkpointer) as _), None)
    }

    fn check_kernel(&mut self, launch: &mut Launch, kernel: &Kernel) -> Result<()> {
        self.sentry_uid = Some(signs::check(launch, kernel)?);
        self.on_disk.as_deref().map_or(Ok(()), |folder| self.check_filestore(folder))
    }

    fn observe(&self, launch: &Launch, observed: &Observation) -> Result<Boundary> {
        confirm_confined(observed, mounts::USER.uid)?;
        let around = mounts::surroundings(observed)?;
        // runsc drops a mount option that it does not know, without a word.
        let max_bytes = launch.admitted.limits().disk().next_multiple_of(64 << 10);
        confirm([(
            (1..=max_bytes).contains(&around.scratch_bytes),
            "the scratch space had no bound",
        )])?;
        let Kernel { release, version } = &observed.kernel;
        let host_uid = self.sentry_uid.unwrap_or_default();
        Ok(launch
            .boundary(Tier::Kernel, self.runsc.version.clone())
            .with_controls(mounts::CONTROLS, Enforcement::Enforced)
            .with_controls([Control::MEMORY_FORKS, Control::TEMPLATES], Enforcement::Enforced)
            .with_evidence(
                "kernel",
                format_args!("{release} {version}, on {}", launch.host.kernel()),
            )
            .with_evidence("sentry", format_args!("runs as host uid {host_uid}, behind seccomp"))
            .with_evidence("runsc", self.runsc.tool.path.display())
            .with_evidence("processes", format_args!("{} in view", around.processes))
            .with_evidence("interfaces", around.interfaces.join(", "))
            .with_evidence("seccomp", "the allow-list refused a test call")
            .with_evidence("user", format_args!("uid {}, with no capabilities", observed.uid)))
    }

    fn explain(&self, general: Error) -> Error {
        let said = self.log.as_ref().map(|log| log.quote(|_| true)).unwrap_or_default();
        let hint = match said.contains("restoring container") {
            true => {
                "The host may have removed a granted file or folder that the session has open: close that, or take a snapshot. "
            }
            false => "",
        };
        Error::new(ErrorKind::Unavailable, format!("{general}. {hint}runsc said {said}"))
    }
}
