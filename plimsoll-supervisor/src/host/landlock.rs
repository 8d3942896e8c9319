//! Landlock rulesets. Every right is a hard requirement, so none is dropped silently.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, RulesetAttr, Scope,
};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};

use crate::sys;
use crate::wire::LateRule;

/// What a rule allows beneath its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// Reading and executing.
    Read,
    /// Reading and writing what is there, such as devices.
    Device,
    /// Everything but making devices.
    Write,
}

/// A ruleset that denies all that its ABI can, until rules are added.
#[derive(Debug)]
pub struct Ruleset {
    created: OwnedFd,
    abi: ABI,
}

impl Ruleset {
    /// Denies access to files.
    pub fn for_files(abi: u8) -> io::Result<Ruleset> {
        Ruleset::new(abi, BitFlags::empty(), BitFlags::empty())
    }

    /// Also denies signals and abstract sockets that lead outside, and unless `network`, all ports.
    pub fn for_everything(abi: u8, network: bool) -> io::Result<Ruleset> {
        let known = ABI::from(i32::from(abi));
        let ports = if network { BitFlags::empty() } else { AccessNet::from_all(known) };
        Ruleset::new(abi, ports, Scope::from_all(known))
    }

    /// A handle on a real path of the host, for [`Ruleset::allow`].
    pub fn open(path: &Path) -> io::Result<File> {
        // Code in another sandbox may have swapped a link in since the path was looked up.
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC);
        Ok(openat2(AT_FDCWD, path, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))?.into())
    }

    /// Adds a rule for that place.
    pub fn allow(&self, place: &File, allowed: Use) -> io::Result<()> {
        let add = |is_folder| {
            sys::landlock_add_rule(&self.created, place, rights(self.abi, allowed, is_folder))
        };
        match add(true) {
            // A file cannot have a folder's rights.
            Err(Errno::EINVAL) => Ok(add(false)?),
            added => Ok(added?),
        }
    }

    /// A rule for the supervisor to add, once it has built the view.
    pub fn later(&self, path: impl Into<PathBuf>, allowed: Use, is_folder: bool) -> LateRule {
        LateRule { path: path.into(), rights: rights(self.abi, allowed, is_folder) }
    }

    /// The descriptor that the supervisor applies.
    pub fn into_descriptor(self) -> OwnedFd {
        self.created
    }

    fn new(abi: u8, ports: BitFlags<AccessNet>, scopes: BitFlags<Scope>) -> io::Result<Ruleset> {
        let abi = ABI::from(i32::from(abi));
        let create = || {
            let strict =
                landlock::Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
            let mut ruleset = strict.handle_access(AccessFs::from_all(abi))?;
            if !ports.is_empty() {
                ruleset = ruleset.handle_access(ports)?;
            }
            if !scopes.is_empty() {
                ruleset = ruleset.scope(scopes)?;
            }
            ruleset.create()
        };
        let created = Option::from(create().map_err(io::Error::other)?);
        Ok(Ruleset {
            created: created.ok_or_else(|| io::Error::other("the kernel made no ruleset"))?,
            abi,
        })
    }
}

/// For a supervisor that makes the ruleset itself: the rights to deny, and the rules for these folders and files.
pub fn ruleset_as_data(
    abi: u8,
    folders: &[(&str, Use)],
    files: &[(&str, Use)],
) -> (u64, Vec<LateRule>) {
    let abi = ABI::from(i32::from(abi));
    let rule = |is_folder| {
        move |(path, allowed): &(&str, Use)| LateRule {
            path: path.into(),
            rights: rights(abi, *allowed, is_folder),
        }
    };
    let rules = folders.iter().map(rule(true)).chain(files.iter().map(rule(false)));
    (AccessFs::from_all(abi).bits(), rules.collect())
}

fn rights(abi: ABI, allowed: Use, is_folder: bool) -> u64 {
    let all = AccessFs::from_all(abi);
    let read = AccessFs::from_read(abi);
    let rights = match allowed {
        Use::Read => read,
        Use::Device => read | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev,
        Use::Write => all & !(AccessFs::MakeChar | AccessFs::MakeBlock),
    };
    (rights & if is_folder { all } else { AccessFs::from_file(abi) }).bits()
}
