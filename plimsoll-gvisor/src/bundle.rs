//! The OCI bundle: the code's view as its root folder, and a `config.json` that starts the supervisor.

use std::io;
use std::path::{Path, PathBuf};

use oci_spec::OciSpecError;
use oci_spec::runtime::{self as oci, Capability, LinuxNamespaceType};
use plimsoll_core::Result;
use plimsoll_supervisor::Launch;
use plimsoll_supervisor::mounts::{self, Layout, Rules, SCRATCH, Share};
use plimsoll_supervisor::wire::Mount;

use crate::mounts::GrantMounts;

pub(crate) const FOLDER: &str = "/bundle";
pub(crate) const ROOT: &str = "/bundle/root";
const SUPERVISOR: &str = "/.sandbox-init";

pub(crate) struct Bundle {
    /// Builds the root folder, on the host's kernel. That kernel enforces what is read-only or hidden.
    pub(crate) root: Vec<Mount>,
    pub(crate) config: Vec<u8>,
    /// Finishes the view, on gVisor's.
    pub(crate) inside: Vec<Mount>,
    pub(crate) mounts: GrantMounts,
}

impl Bundle {
    pub(crate) fn plan(launch: &mut Launch, grants: Vec<Share>) -> Result<Bundle> {
        let mut layout = Layout::empty(launch.borrower());
        layout.accounts();
        layout.make(Mount::Supervisor { path: SUPERVISOR.into() });
        for path in ["/dev", "/proc", "/sandbox", "/sys", "/tmp"] {
            layout.folder(path);
        }
        for step in launch.git_settings.iter().cloned() {
            layout.make(step);
        }
        layout.programs(launch.admitted.image(), grants.clone())?;
        let root = layout.finish();

        let mounts = GrantMounts::plan(&root, &Rules::of(&grants))?;
        let config = launch.step("write the OCI bundle", |launch| {
            let config = config(&mounts.places, launch.admitted.limits().disk())
                .map_err(io::Error::other)?;
            Ok(serde_json::to_vec(&config)?)
        })?;
        Ok(Bundle { inside: inside(&root), root, config, mounts })
    }
}

/// The scratch space is gVisor's own tmpfs, which is far quicker than a folder of the host's.
fn inside(root: &[Mount]) -> Vec<Mount> {
    let mut steps: Vec<_> = SCRATCH.map(|path| Mount::Folder { path: path.into() }).into();
    // It is about to cover the grants beneath `/tmp`, so they are moved into it first.
    for step in root.iter().filter(|step| step.path().parent() == Some(Path::new("/tmp"))) {
        let source = step.path().to_owned();
        let moved = step.clone().beneath(Path::new("/sandbox"));
        let rebind = Mount::Rebind { path: moved.path().into(), source, writable: true };
        match step {
            Mount::Folder { .. } | Mount::File { .. } => steps.extend([moved, rebind]),
            Mount::Link { .. } => steps.push(moved),
            _ => {}
        }
    }
    steps.extend(mounts::scratch_aliases());
    steps
}

/// oci-spec fills what is left unset with a container's usual values, so every field is set.
fn config(shown: &[(PathBuf, bool)], disk: u64) -> Result<oci::Spec, OciSpecError> {
    let mount = |kind: &str, source: &Path, path: &Path, options: &[&str]| {
        let options: Vec<_> = options.iter().chain(&["nosuid"]).map(|o| o.to_string()).collect();
        oci::MountBuilder::default()
            .typ(kind)
            .source(source)
            .destination(path)
            .options(options)
            .build()
    };
    let mut mounts = vec![
        mount("proc", "proc".as_ref(), "/proc".as_ref(), &[])?,
        mount("tmpfs", "tmpfs".as_ref(), "/dev".as_ref(), &["mode=755"])?,
        mount(
            "tmpfs",
            "tmpfs".as_ref(),
            "/sandbox".as_ref(),
            &["mode=755", &format!("size={disk}")],
        )?,
    ];
    for (path, writable) in shown {
        let source = Path::new(ROOT).join(path.strip_prefix("/").unwrap_or(path));
        mounts.push(mount("bind", &source, path, &["rbind", if *writable { "rw" } else { "ro" }])?);
    }

    // What the supervisor needs to finish the view and to part from the code. It then drops them.
    let held = oci::Capabilities::from([
        Capability::SysAdmin,
        Capability::Chown,
        Capability::Setuid,
        Capability::Setgid,
        Capability::Setfcap,
        Capability::Setpcap,
    ]);
    let capabilities = oci::LinuxCapabilitiesBuilder::default()
        .bounding(held.clone())
        .effective(held.clone())
        .permitted(held)
        .inheritable([])
        .ambient([]);
    let process = oci::ProcessBuilder::default()
        .terminal(false)
        .user(oci::UserBuilder::default().uid(0_u32).gid(0_u32).build()?)
        .args([SUPERVISOR, "--hello"].map(String::from))
        .env([])
        .cwd("/")
        .capabilities(capabilities.build()?)
        .rlimits([])
        .no_new_privileges(true);

    use LinuxNamespaceType::{Ipc, Mount, Network, Pid, Uts};
    let namespace = |kind| oci::LinuxNamespaceBuilder::default().typ(kind).build();
    let namespaces: Result<Vec<_>, _> =
        [Pid, Network, Ipc, Uts, Mount].into_iter().map(namespace).collect();
    let mut linux = oci::LinuxBuilder::default().namespaces(namespaces?).build()?;
    linux.set_resources(None).set_masked_paths(None).set_readonly_paths(None);
    linux.set_uid_mappings(None).set_gid_mappings(None);

    oci::SpecBuilder::default()
        .version("1.0.2")
        .root(oci::RootBuilder::default().path(ROOT).readonly(true).build()?)
        .hostname("sandbox")
        .mounts(mounts)
        .process(process.build()?)
        .linux(linux)
        .build()
}
