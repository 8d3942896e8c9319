//! The default view of the tiers that give the code a root of its own.

use std::path::{Path, PathBuf};

use plimsoll_core::backend::Access;
use plimsoll_core::{Control, Error, ErrorKind, Image, Result};

use super::layout::Layout;
use super::rules::Rules;
use super::share::Share;
use super::system::system;
use super::writable_root::STAGED_SCRATCH;
use crate::host::confirm::confirm;
use crate::wire::{Ids, Mount, Observation, Surroundings};

/// Who the code is, inside.
pub const USER: Ids = Ids { uid: 1000, gid: 1000 };

/// Where the scratch space is mounted.
pub const SCRATCH_ROOT: &str = "/sandbox";

/// The places that share the scratch space: the working folder, `HOME`, `/tmp`, `/dev/shm` and `/var/tmp`.
pub const SCRATCH: [&str; 5] =
    ["/sandbox/work", "/sandbox/home", "/sandbox/tmp", "/sandbox/shm", "/sandbox/var-tmp"];

/// What such a view gives, with the filter that goes with it.
pub const CONTROLS: [Control; 22] = [
    Control::PROJECTS,
    Control::SNAPSHOTS,
    Control::FORKS,
    Control::TERMINAL,
    Control::DAEMONS,
    Control::PORTS,
    Control::FILE_ACCESS,
    Control::SCRATCH_ON_DISK,
    Control::MERGE_STDERR,
    Control::LIVE_GRANTS,
    Control::EGRESS,
    Control::HOST_PYTHON,
    Control::IMAGES,
    Control::FILESYSTEM,
    Control::NETWORK,
    Control::PROCESSES,
    Control::SYSCALLS,
    Control::PRIVATE_VIEW,
    Control::READ_ONLY_GRANTS,
    Control::WRITABLE_GRANTS,
    Control::NESTED_GRANTS,
    Control::HIDDEN_PATHS,
];

/// The places that show a scratch folder a second time.
pub const ALIASES: [(&str, &str); 3] =
    [("/tmp", SCRATCH[2]), ("/dev/shm", SCRATCH[3]), ("/var/tmp", SCRATCH[4])];
/// The devices in `/dev`.
pub const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
/// The links there, each with its target.
pub const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

/// What the confined process saw around it, if that was nothing but its own sandbox.
pub fn surroundings(observed: &Observation) -> Result<&Surroundings> {
    let unseen =
        || Error::new(ErrorKind::FloorNotMet, "at launch, the sandbox had no /proc to look at");
    let around = observed.surroundings.as_ref().ok_or_else(unseen)?;
    // The supervisor, the keeper, and the process that looked.
    confirm([(around.processes <= 3, "the code would have seen other processes")])?;
    Ok(around)
}

impl Layout {
    /// Adds the grants, and around them the image's files or else the host's programs. Call it last.
    pub fn programs(&mut self, image: Option<&Image>, grants: Vec<Share>) -> Result<()> {
        let Some(image) = image else {
            self.share(system(&[]).into_iter().chain(grants).collect());
            return self.check_size();
        };
        self.share(grants);
        self.check_size()?;
        self.show_image(image.root()).map_err(|cause| {
            Error::invalid(format!("cannot show the image: {cause}")).with_source(cause)
        })
    }

    /// Adds `/dev` and `/proc`, for a view on the host's kernel.
    pub fn devices(&mut self, proc_is_writable: bool) {
        let dev = Path::new("/dev");
        if self.is_layered() {
            self.blank_folder(dev);
        }
        for name in DEVICES {
            self.mount(Mount::Device { path: dev.join(name), source: dev.join(name) });
        }
        for (name, target) in DEVICE_LINKS {
            self.link(dev.join(name), target);
        }
        self.mount(Mount::Ptys { path: dev.join("pts") });
        self.mount(Mount::Proc { path: "/proc".into(), writable: proc_is_writable });
    }

    /// Adds the scratch space: the folder `on_disk` of the host's, or else `size` bytes of memory.
    pub fn scratch(&mut self, size: u64, on_disk: Option<PathBuf>, aliases: Vec<Mount>) {
        let path = if self.is_layered() { STAGED_SCRATCH } else { SCRATCH_ROOT }.into();
        // Each name holds about a kibibyte of the kernel's memory.
        let options = format!("mode=755,size={size},nr_inodes={}", (size / 2048).max(256));
        let space = match on_disk {
            Some(source) => Mount::Bind { path, source, writable: true, lender: None },
            None => Mount::Tmpfs { path, options },
        };
        if self.is_layered() {
            self.stage_scratch(space, SCRATCH_ROOT.as_ref());
        } else {
            self.mount(space);
        }
        for folder in SCRATCH {
            self.folder(folder);
        }
        for alias in aliases {
            self.mount(alias);
        }
    }
}

/// The steps that let every user into the scratch folders, but for the default user's `HOME`.
pub fn shared_scratch() -> impl Iterator<Item = Mount> {
    let [work, _, temporary @ ..] = SCRATCH;
    let modes = temporary.map(|path| (path, 0o1777)).into_iter().chain([(work, 0o777)]);
    modes.map(|(path, mode)| Mount::Mode { path: path.into(), mode })
}

/// What is not the sandbox's own in a private view with these grants, as an archive names it.
pub(crate) fn foreign_names<'a>(grants: impl Iterator<Item = &'a Path>) -> Vec<PathBuf> {
    let in_scratch = |path: &Path| {
        let moved = ALIASES
            .iter()
            .find_map(|(alias, own)| Some(Path::new(own).join(path.strip_prefix(alias).ok()?)));
        moved.unwrap_or_else(|| path.into())
    };
    let mounts = ["/dev", "/proc", "/sys"]
        .into_iter()
        .chain(ALIASES.map(|(alias, _)| alias))
        .map(PathBuf::from);
    mounts.chain(grants.map(in_scratch)).map(|path| path.iter().skip(1).collect()).collect()
}

/// The steps that show folders of the scratch space as `/tmp`, `/dev/shm` and `/var/tmp`.
///
/// The last is left out where a grant shows the host's, or where an image's `/var` is not a folder.
pub fn scratch_aliases(image: Option<&Image>, grants: &[Share]) -> Vec<Mount> {
    let mut aliases = ALIASES[..2].to_vec();
    let images_var = image.and_then(|image| image.root().join("var").symlink_metadata().ok());
    if Rules::of(grants).access_at("/var/tmp".as_ref()) == Access::Hidden
        && images_var.is_none_or(|found| found.is_dir())
    {
        aliases.push(ALIASES[2]);
    }
    let rebind = |(path, source): (&str, &str)| Mount::Rebind {
        path: path.into(),
        source: source.into(),
        writable: true,
    };
    aliases.into_iter().map(rebind).collect()
}
