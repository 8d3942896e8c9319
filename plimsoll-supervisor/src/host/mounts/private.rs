//! The default view of the tiers that give the code a root of its own.

use std::path::{Path, PathBuf};

use plimsoll_core::backend::Access;
use plimsoll_core::{Control, Error, ErrorKind, Image, Result};

use super::layout::Layout;
use super::rules::Rules;
use super::share::Share;
use super::system::system;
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
pub const CONTROLS: [Control; 19] = [
    Control::TERMINAL,
    Control::DAEMONS,
    Control::PORTS,
    Control::FILE_ACCESS,
    Control::DISK_SCRATCH,
    Control::MERGED_OUTPUT,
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

const ETC: [(&str, &str); 4] = [
    (
        "passwd",
        "root:x:0:0::/:/bin/false\nsandbox:x:1000:1000::/sandbox/home:/bin/sh\n\
                nobody:x:65534:65534::/:/bin/false\n",
    ),
    ("group", "root:x:0:\nsandbox:x:1000:\nnogroup:x:65534:\n"),
    ("hosts", "127.0.0.1 localhost\n127.0.1.1 sandbox\n::1 localhost\n"),
    ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n"),
];
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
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
    /// Adds the made-up files of `/etc`.
    pub fn accounts(&mut self) {
        for (name, content) in ETC {
            self.file(Path::new("/etc").join(name), content);
        }
    }

    /// Adds the grants, and around them the image's files or else the host's programs. Call it last.
    pub fn programs(&mut self, image: Option<&Image>, grants: Vec<Share>) -> Result<()> {
        let Some(image) = image else {
            self.share(system(&[]).into_iter().chain(grants).collect());
            return self.check_size();
        };
        self.share(grants);
        self.check_size()?;
        self.fill(image.root(), Path::new("/")).map_err(|cause| {
            Error::invalid(format!("cannot show the image: {cause}")).with_source(cause)
        })
    }

    /// Adds `/dev` and `/proc`, for a view on the host's kernel.
    pub fn devices(&mut self, proc_is_writable: bool) {
        let dev = Path::new("/dev");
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
        let path = SCRATCH_ROOT.into();
        // Each name holds about a kibibyte of the kernel's memory.
        let options = format!("mode=755,size={size},nr_inodes={}", (size / 2048).max(256));
        self.mount(match on_disk {
            Some(source) => Mount::Bind { path, source, writable: true, lender: None },
            None => Mount::Tmpfs { path, options },
        });
        for folder in SCRATCH {
            self.folder(folder);
        }
        for alias in aliases {
            self.mount(alias);
        }
    }
}

/// The steps that show folders of the scratch space as `/tmp`, `/dev/shm` and `/var/tmp`.
///
/// The last is left out where a grant shows the host's, or where an image's `/var` is not a folder.
pub fn scratch_aliases(image: Option<&Image>, grants: &[Share]) -> Vec<Mount> {
    let mut aliases = vec![("/tmp", SCRATCH[2]), ("/dev/shm", SCRATCH[3])];
    let images_var = image.and_then(|image| image.root().join("var").symlink_metadata().ok());
    if Rules::of(grants).access_at("/var/tmp".as_ref()) == Access::Hidden
        && images_var.is_none_or(|found| found.is_dir())
    {
        aliases.push(("/var/tmp", SCRATCH[4]));
    }
    let rebind = |(path, source): (&str, &str)| Mount::Rebind {
        path: path.into(),
        source: source.into(),
        writable: true,
    };
    aliases.into_iter().map(rebind).collect()
}
