use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use plimsoll_core::backend::{Access, Admitted};
use plimsoll_core::internal::Message;
use plimsoll_core::{Error, Result, Setting, message};

use crate::wire::Ids;

/// One host path that the code is shown, or is kept from seeing.
#[derive(Clone, Debug)]
pub struct Share {
    /// The real path.
    pub path: PathBuf,
    /// What the code may do there.
    pub access: Access,
    pub(super) found: Metadata,
    /// What the path passes as it was spelled: each link with its target, and each folder before `..`.
    pub route: Vec<(PathBuf, Option<PathBuf>)>,
    /// For a hidden path: what git must find at or beneath it.
    pub stand_ins: Vec<(PathBuf, StandIn)>,
}

/// Something empty that takes a hidden name's place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StandIn {
    /// An empty file.
    File,
    /// One that can be executed.
    Program,
    /// An empty folder.
    Folder,
}

impl StandIn {
    pub(super) fn with_mode(mode: u32) -> StandIn {
        if mode & 0o100 != 0 { StandIn::Program } else { StandIn::File }
    }
}

/// The caller's grants, unless one of them would undo the wall.
pub fn granted(admitted: &Admitted) -> Result<Vec<Share>> {
    let shares = admitted.grants().iter().map(|grant| {
        let path = grant.path();
        let access = grant.access();
        let under = |top: &str| path.starts_with(top);
        let problem: Message = if path == Path::new("/") {
            "it holds the whole host: name the folders that the code needs".into()
        } else if under("/proc") || under("/dev") && !under("/dev/shm") {
            "it leads to the host's processes or devices, which no sandbox shows".into()
        } else if under("/sys") && access == Access::Writable {
            message!["it holds the kernel's settings: use ", Setting::READ_ONLY]
        } else {
            match Share::follow(grant.spelled(), access).filter(|share| share.path == path) {
                Some(share) => return Ok(share),
                None => "it was moved or removed just now".into(),
            }
        };
        Err(Error::invalid_setting(message![
            format!("cannot use {path:?} in "),
            Setting::READ_ONLY,
            ", ",
            Setting::WRITABLE,
            " or ",
            Setting::HIDE,
            ": ",
            problem
        ]))
    });
    shares.collect()
}

impl Share {
    /// Whether it is a folder and not a file.
    pub fn is_folder(&self) -> bool {
        self.found.is_dir()
    }

    /// The owner whose place `user` must take to use this path, if it cannot as itself.
    pub fn lender(&self, user: Ids) -> Option<Ids> {
        let owner = Ids { uid: self.found.uid(), gid: self.found.gid() };
        let readable = if self.is_folder() { 0o005 } else { 0o004 };
        let usable = self.access != Access::Writable && self.found.mode() & readable == readable;
        (!usable && owner.uid != user.uid).then_some(owner)
    }

    /// Resolves an absolute path as the kernel does, and keeps what it passes on the way.
    pub fn follow(spelled: &Path, access: Access) -> Option<Share> {
        let mut path = PathBuf::new();
        let mut route = Vec::new();
        let mut found = None;
        let mut rest = spelled.to_owned();
        'restart: while route.len() < 256 {
            let mut parts = rest.components();
            while let Some(part) = parts.next() {
                found = None;
                match part {
                    Component::ParentDir => {
                        route.push((path.clone(), None));
                        path.pop();
                    }
                    Component::Normal(name) => {
                        path.push(name);
                        if found.insert(path.symlink_metadata().ok()?).is_symlink() {
                            let target = path.read_link().ok()?;
                            rest = target.join(parts.as_path());
                            route.push((path.clone(), Some(target)));
                            path.pop();
                            continue 'restart;
                        }
                    }
                    Component::RootDir => path = "/".into(),
                    _ => {}
                }
            }
            return Some(Share {
                found: found.or_else(|| path.metadata().ok())?,
                path,
                access,
                route,
                stand_ins: Vec::new(),
            });
        }
        None
    }
}
