//! The OCI bundle: the code's view as its root folder, and a `config.json` that starts the supervisor.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use oci_spec::OciSpecError;
use oci_spec::runtime::{self as oci, Capability, LinuxNamespaceType};
use plimsoll_core::Result;
use plimsoll_core::backend::Admitted;
use plimsoll_supervisor::Launch;
use plimsoll_supervisor::mounts::{self, Layout, Rules, SCRATCH, SCRATCH_ROOT, Share};
use plimsoll_supervisor::wire::Mount;

use crate::mounts::GrantMounts;

pub(crate) const FOLDER: &str = "/bundle";
pub(crate) const ROOT: &str = "/bundle/root";
/// Where runsc sees the host's folder for scratch space on disk.
pub(crate) const DISK: &str = "/bundle/disk";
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
        layout.accounts(&launch.admitted, launch.admitted.image());
        if launch.admitted.writable_root() {
            layout.lend_image(launch.host.caller);
        }
        layout.make(Mount::Supervisor { path: SUPERVISOR.into() });
        for path in ["/dev", "/proc", SCRATCH_ROOT, "/sys"] {
            layout.folder(path);
        }
        let aliases = mounts::scratch_aliases(launch.admitted.image(), &grants);
        for alias in aliases.iter().filter(|alias| !alias.path().starts_with("/dev")) {
            layout.folder(alias.path());
        }
        for step in launch.git_settings.iter().cloned() {
            layout.make(step);
        }
        layout.programs(launch.admitted.image(), grants.clone())?;
        let root = layout.finish();

        let mounts = GrantMounts::plan(&root, &Rules::of(&grants))?;
        let config = launch.step("write the OCI bundle", |launch| {
            let config = config(&mounts.places, &launch.admitted).map_err(io::Error::other)?;
            Ok(serde_json::to_vec(&config)?)
        })?;
        let mut steps = if launch.admitted.writable_root() {
            writable_root(&mounts.places)
        } else {
            Vec::new()
        };
        steps.extend(inside(&root, aliases));
        steps.extend(mounts::shared_scratch().filter(|_| launch.admitted.has_users()));
        Ok(Bundle { inside: steps, root, config, mounts })
    }
}

/// Moves into an overlay of gVisor's own, whose upper layer is in the scratch space. Every other mount comes along.
fn writable_root(granted: &[(PathBuf, bool)]) -> Vec<Mount> {
    let [shown, upper, root] =
        ["shown", "upper", "root"].map(|name| Path::new(SCRATCH_ROOT).join(name));
    let mut steps: Vec<_> =
        [&shown, &upper, &root].map(|path| Mount::Folder { path: path.clone() }).into();
    steps.push(Mount::Overlay {
        path: root.clone(),
        options: format!("lowerdir=/,upperdir={}", upper.display()),
    });
    let moved = |source: &Path, place: &Path| Mount::Rebind {
        path: root.join(place.strip_prefix("/").unwrap_or(place)),
        source: source.into(),
        writable: true,
    };
    steps.push(moved(&shown, SCRATCH_ROOT.as_ref()));
    let places: BTreeSet<&Path> = granted
        .iter()
        .map(|(path, _)| path.as_path())
        .chain(["/dev", "/proc", "/sys"].map(Path::new))
        .collect();
    let outermost = places
        .iter()
        .filter(|place| !place.ancestors().skip(1).any(|above| places.contains(above)));
    steps.extend(outermost.map(|place| moved(place, place)));
    steps.push(Mount::ChangeRoot { path: root, changes: upper });
    steps
}

/// The scratch space is gVisor's own tmpfs, which is far quicker than a folder of the host's.
fn inside(root: &[Mount], aliases: Vec<Mount>) -> Vec<Mount> {
    let mut steps: Vec<_> = SCRATCH.map(|path| Mount::Folder { path: path.into() }).into();
    for alias in &aliases {
        let Mount::Rebind { path: place, source: own, .. } = alias else { continue };
        if place.starts_with("/dev") {
            continue;
        }
        // It is about to cover the grants beneath it, so they are moved into it first.
        for step in root.iter().filter(|step| step.path().parent() == Some(place)) {
            let source = step.path().to_owned();
            let path = own.join(source.file_name().unwrap_or_default());
            let rebind = Mount::Rebind { path: path.clone(), source, writable: true };
            match step {
                Mount::Folder { .. } => steps.extend([Mount::Folder { path }, rebind]),
                Mount::File { .. } => {
                    steps.extend([Mount::File { path, content: Vec::new() }, rebind])
                }
                Mount::Link { target, .. } => {
                    steps.push(Mount::Link { path, target: target.clone() })
                }
                _ => {}
            }
        }
    }
    steps.extend(aliases);
    steps
}

/// oci-spec fills what is left unset with a container's usual values, so every field is set.
fn config(shown: &[(PathBuf, bool)], admitted: &Admitted) -> Result<oci::Spec, OciSpecError> {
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
    ];
    let size = format!("size={}", admitted.limits().disk());
    let mut annotations = HashMap::new();
    if admitted.scratch_on_disk() {
        // With this hint, runsc makes the mount a tmpfs whose pages are in one file of that folder.
        let hint = [
            ("source", DISK),
            ("type", "tmpfs"),
            ("share", "container"),
            ("options", &format!("rw,mode=755,{size}")),
        ];
        annotations.extend(hint.map(|(key, value)| {
            (format!("dev.gvisor.spec.mount.scratch.{key}"), value.to_owned())
        }));
        mounts.push(mount("bind", DISK.as_ref(), SCRATCH_ROOT.as_ref(), &["rw"])?);
    } else {
        mounts.push(mount("tmpfs", "tmpfs".as_ref(), SCRATCH_ROOT.as_ref(), &["mode=755", &size])?);
    }
    for (path, writable) in shown {
        let source = Path::new(ROOT).join(path.strip_prefix("/").unwrap_or(path));
        mounts.push(mount("bind", &source, path, &["rbind", if *writable { "rw" } else { "ro" }])?);
    }

    // What the supervisor needs to finish the view and to part from the code. It then drops them.
    let mut held = oci::Capabilities::from([
        Capability::SysAdmin,
        Capability::Chown,
        Capability::Setuid,
        Capability::Setgid,
        Capability::Setfcap,
        Capability::Setpcap,
    ]);
    if admitted.has_users() {
        // It then keeps them, to pass these on to root.
        use Capability::{DacOverride, Fowner, Fsetid, Kill, NetBindService};
        held.extend([DacOverride, Fowner, Fsetid, Kill, NetBindService]);
    }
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
        .annotations(annotations)
        .process(process.build()?)
        .linux(linux)
        .build()
}
