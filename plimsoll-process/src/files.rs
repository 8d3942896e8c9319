//! Which of the host's files the code may use.

use std::path::{Path, PathBuf};

use plimsoll_core::backend::Access;
use plimsoll_core::internal::PerProcess;
use plimsoll_core::{Danger, Error, ErrorKind, Result};
use plimsoll_supervisor::mounts::{self, Share};
use plimsoll_supervisor::wire::SCRATCH_FOLDERS;
use plimsoll_supervisor::{Launch, OwnFolder};

use crate::places::{Grants, rules_of};

pub(crate) const DANGERS: [Danger; 5] = [
    Danger::HOST_TMP,
    Danger::HOST_SHM,
    Danger::HOST_PROC,
    Danger::HOST_PTYS,
    Danger::HOST_NETWORK,
];

/// Each command leads a session of its own, so `/dev/tty` is its own pty or nothing.
const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

/// Other tiers make these up or leave them out. Here they are seen to exist, and programs that cope
/// with a missing file give up on one that they cannot read.
#[rustfmt::skip]
const ETC: [&str; 14] = [
    "passwd", "group", "python3*", "ssl/openssl.cnf", "pki/tls/openssl.cnf", "crypto-policies", "timezone",
    "debian_version", "lsb-release", "redhat-release", "fedora-release", "system-release", "alpine-release",
    "arch-release",
];
const ETC_FOR_NETWORK: [&str; 4] = ["hosts", "resolv.conf", "nsswitch.conf", "gai.conf"];
/// How many CPUs the machine has, and what they can do.
const CPU_FACTS: &str = "/sys/devices/system/cpu";

/// The sandbox's folders on the host.
pub(crate) struct Scratch {
    pub(crate) work: PathBuf,
    pub(crate) home: PathBuf,
    pub(crate) tmp: PathBuf,
    pub(crate) shm: PathBuf,
    /// It is also `TMPDIR`, by its real path, which needs no redirecting.
    pub(crate) var_tmp: PathBuf,
    /// The code can only read it.
    pub(crate) broker: PathBuf,
}

impl Scratch {
    pub(crate) fn make(launch: &mut Launch) -> Result<Scratch> {
        let folder = launch.scratch_folder()?;
        let [work, home, tmp, shm, var_tmp] = SCRATCH_FOLDERS.map(|name| folder.join(name));
        let scratch = Scratch { work, home, tmp, shm, var_tmp, broker: folder.join("broker") };
        launch.step("make the scratch folders", |launch| {
            scratch.grants().try_for_each(|(path, _)| launch.make_own_folder(&path))
        })?;
        launch.poll_scratch(folder.clone(), vec![folder]);
        Ok(scratch)
    }

    pub(crate) fn grants(&self) -> impl Iterator<Item = (PathBuf, Access)> {
        let writable = [&self.work, &self.home, &self.tmp, &self.shm, &self.var_tmp];
        writable
            .into_iter()
            .map(|path| (path.clone(), Access::Writable))
            .chain([(self.broker.clone(), Access::ReadOnly)])
    }
}

/// The rules for all but the scratch space and the devices.
pub(crate) fn grants(launch: &Launch, shares: &[Share]) -> Result<Grants> {
    let allows = |danger| launch.admitted.allows(&danger);
    let network = if allows(Danger::HOST_NETWORK) { &ETC_FOR_NETWORK[..] } else { &[] };
    let opted = [
        (Danger::HOST_TMP, "/tmp", Access::Writable),
        (Danger::HOST_SHM, "/dev/shm", Access::Writable),
        (Danger::HOST_PROC, "/proc", Access::ReadOnly),
    ];
    let opted =
        opted.into_iter().filter_map(|(danger, path, how)| allows(danger).then_some((path, how)));
    let special = opted.chain([(CPU_FACTS, Access::ReadOnly)]);
    let mut grants: Grants = special.filter_map(|(path, how)| Some((real(path)?, how))).collect();
    grants.extend(shares.iter().map(|share| (share.path.clone(), share.access)));

    let mut system = mounts::system(&[&ETC, network].concat());
    let rules = rules_of(&grants);
    system.retain(|share| {
        rules
            .covering(&share.path)
            .is_none_or(|(top, access)| access == Access::Hidden && top != share.path)
    });
    grants.extend(system.into_iter().map(|share| (share.path, share.access)));

    // Those in the caller's grants are hidden by now.
    match launch.own_folders_in(&rules_of(&grants))?.first() {
        None => Ok(grants),
        Some(OwnFolder { path, grant, holds, variable }) => Err(Error::new(
            ErrorKind::Unsupported,
            format!(
                "a danger opens {grant:?}, and {path:?} in it is {holds}: name another folder in {variable}"
            ),
        )),
    }
}

pub(crate) fn devices(host_ptys: bool) -> Vec<PathBuf> {
    let ptys = host_ptys.then_some(["/dev/ptmx", "/dev/pts"]);
    static FOUND: PerProcess<Vec<PathBuf>> =
        PerProcess::new(|| DEVICES.into_iter().filter_map(real).collect());
    FOUND.iter().cloned().chain(ptys.into_iter().flatten().filter_map(real)).collect()
}

fn real(path: &str) -> Option<PathBuf> {
    Path::new(path).canonicalize().ok()
}
