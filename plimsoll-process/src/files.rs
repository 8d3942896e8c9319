//! Which of the host's files the code may use.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use plimsoll_core::backend::Access;
use plimsoll_core::{Danger, Error, ErrorKind, Result};
use plimsoll_supervisor::landlock::{Ruleset, Use};
use plimsoll_supervisor::mounts::{self, Share};
use plimsoll_supervisor::{Launch, OwnFolder};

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

pub(crate) type Rule = (PathBuf, Use);

pub(crate) fn writable(path: PathBuf) -> Rule {
    (path, Use::Write)
}

/// The rules for all but the scratch space.
pub(crate) fn rules(launch: &Launch, grants: &[Share]) -> Result<Vec<Rule>> {
    let allows = |danger| launch.admitted.allows(&danger);
    let network = if allows(Danger::HOST_NETWORK) { &ETC_FOR_NETWORK[..] } else { &[] };
    let system = mounts::system(&[&ETC, network].concat());
    let mut rules: Vec<Rule> = (system.iter().chain(grants))
        .map(|share| {
            let allowed = if share.access == Access::Writable { Use::Write } else { Use::Read };
            (share.path.clone(), allowed)
        })
        .collect();

    let opted = [
        (Danger::HOST_TMP, "/tmp", Use::Write),
        (Danger::HOST_SHM, "/dev/shm", Use::Write),
        (Danger::HOST_PROC, "/proc", Use::Read),
        (Danger::HOST_PTYS, "/dev/ptmx", Use::Device),
        (Danger::HOST_PTYS, "/dev/pts", Use::Device),
    ];
    let opted =
        opted.into_iter().filter_map(|(danger, path, how)| allows(danger).then_some((path, how)));
    let special = DEVICES.into_iter().map(|path| (path, Use::Device)).chain(opted);
    rules.extend(
        special.filter_map(|(path, how)| Some((Path::new(path).canonicalize().ok()?, how))),
    );

    let reach = rules.iter().map(|(path, allowed)| {
        (path.as_path(), if *allowed == Use::Write { Access::Writable } else { Access::ReadOnly })
    });
    match launch.own_folders_in(&reach.collect())?.first() {
        None => Ok(rules),
        Some(OwnFolder { path, grant, holds, variable }) => Err(Error::new(
            ErrorKind::Unsupported,
            format!(
                "{grant:?} holds {holds}, and this tier cannot hide {path:?} in it: grant less, or name \
                 another folder in {variable}"
            ),
        )),
    }
}

/// Also returns the rights that a command's own pty is given later.
pub(crate) fn ruleset(abi: u8, network: bool, rules: &[Rule]) -> io::Result<(OwnedFd, u64)> {
    let mut ruleset = Ruleset::for_everything(abi, network)?;
    for (path, allowed) in rules {
        let named = |cause: io::Error| io::Error::new(cause.kind(), format!("{path:?}: {cause}"));
        ruleset.allow(path, *allowed).map_err(named)?;
    }
    let pty_rights = ruleset.later("/dev/pts", Use::Device, false).rights;
    Ok((ruleset.into_descriptor()?, pty_rights))
}

/// Where the broker may change modes, owners and times.
pub(crate) fn changeable(rules: Vec<Rule>) -> Vec<PathBuf> {
    rules
        .into_iter()
        .filter_map(|(path, allowed)| (allowed == Use::Write).then_some(path))
        .collect()
}
