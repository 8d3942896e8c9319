//! Plimsoll's own folders on the host, which no grant may open to the code.
//!
//! The state folder holds other sandboxes' files and the snapshots of guests. A store holds images, which
//! later results name by their digests.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use plimsoll_core::backend::Access;
use plimsoll_core::internal::stores;
use plimsoll_core::{Error, Result, Setting, message};

use super::builder::Launch;
use crate::host::error::failed;
use crate::host::mounts::{Rules, Share};

/// One of those folders, inside a grant.
#[derive(Debug)]
pub struct OwnFolder {
    /// Its real path. It may not exist yet.
    pub path: PathBuf,
    /// The grant that it lies in.
    pub grant: PathBuf,
    /// What is in it, for a message.
    pub holds: &'static str,
    /// The environment variable that names another folder.
    pub variable: &'static str,
}

struct Kind {
    holds: &'static str,
    variable: &'static str,
    /// The least access that would do harm.
    harmful: Access,
}

const STATE: Kind = Kind {
    holds: "the folders of all sandboxes",
    variable: "PLIMSOLL_STATE_DIR",
    harmful: Access::ReadOnly,
};
const STORE: Kind =
    Kind { holds: "the store of images", variable: "PLIMSOLL_STORE", harmful: Access::Writable };

impl Launch {
    /// The own folders that these rules would open. It fails where hiding one would not be enough.
    pub fn own_folders_in(&self, rules: &Rules<'_>) -> Result<Vec<OwnFolder>> {
        let mut covered = Vec::from_iter(STATE.check(self.state_root(), rules)?);
        if rules.iter().any(|(_, access)| access == Access::Writable) {
            for store in stores::guarded() {
                covered.extend(STORE.check(&store, rules)?);
            }
        }
        Ok(covered)
    }

    /// The rules that hide the own folders inside these grants.
    pub(super) fn hide_own_folders(&self, grants: &[Share]) -> Result<Vec<Share>> {
        let mut hidden = Vec::new();
        for OwnFolder { path, holds, variable, .. } in self.own_folders_in(&Rules::of(grants))? {
            // Otherwise the code could make it first, and fill it.
            let made = match path == self.state_root() {
                true => self.host.state.create(),
                false => DirBuilder::new().recursive(true).mode(0o700).create(&path),
            };
            let share = made.and_then(|()| {
                let share = Share::follow(&path, Access::Hidden).filter(|share| share.path == path);
                share.ok_or_else(|| std::io::Error::other("it was moved just now"))
            });
            hidden.push(
                share.map_err(|cause| failed(format_args!("hide {holds} in the grant ({path:?}, unless {variable} names another folder)"), cause))?,
            );
        }
        Ok(hidden)
    }
}

impl Kind {
    fn check(&self, spelled: &Path, rules: &Rules<'_>) -> Result<Option<OwnFolder>> {
        let Kind { holds, variable, harmful } = *self;
        let existing =
            spelled.ancestors().find_map(|top| Some((top, Share::follow(top, harmful)?)));
        let Some((top, found)) = existing else { return Ok(None) };
        let rest = spelled.strip_prefix(top).unwrap_or(spelled);
        let path: PathBuf = found.path.iter().chain(rest).collect();

        let is_inside =
            |(grant, access): &(&Path, Access)| *access >= harmful && grant.starts_with(&path);
        if let Some((grant, _)) = rules.iter().find(is_inside) {
            return Err(Error::invalid_setting(message![
                format!("cannot grant {grant:?}: {path:?} is {holds}. Grant another path, or use "),
                Setting::COPY
            ]));
        }
        let mut detours = found.route.iter().map(|(place, _)| place);
        if let Some(place) = detours.find(|place| rules.access_at(place) == Access::Writable) {
            return Err(Error::invalid(format!(
                "the code could replace {place:?}, which leads to {holds}: grant less, or set {variable} \
                 to its real path, {path:?}"
            )));
        }
        let grant = rules.covering(&path).filter(|(_, access)| *access >= harmful);
        Ok(grant.map(|(grant, _)| OwnFolder {
            path: path.clone(),
            grant: grant.into(),
            holds,
            variable,
        }))
    }
}
