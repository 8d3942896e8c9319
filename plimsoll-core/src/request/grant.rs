use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result, Setting};
use crate::message;
use crate::os::FileId;

/// What code may do with a host path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Access {
    /// It looks empty, and cannot be changed.
    Hidden,
    /// It can be read and executed.
    ReadOnly,
    /// It can also be changed.
    Writable,
}

/// A rule for one host path and all that lies beneath it. The deepest rule wins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Grant {
    path: PathBuf,
    spelled: PathBuf,
    access: Access,
    /// A sandbox holds on to the file itself, and not to its name.
    file_id: FileId,
    pub(crate) is_folder: bool,
}

impl Grant {
    /// The real path: absolute, and with no symbolic link in it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The absolute path as the caller spelled it, which should work inside too.
    pub fn spelled(&self) -> &Path {
        &self.spelled
    }

    /// What the code may do there.
    pub fn access(&self) -> Access {
        self.access
    }

    /// Looks the path up on the host. A hidden path that is not there needs no rule.
    pub(crate) fn resolve(given: &Path, access: Access) -> Result<Option<Grant>> {
        let verb = if access == Access::Hidden { "hide" } else { "grant" };
        let found = std::path::absolute(given).and_then(|spelled| {
            let path = spelled.canonicalize()?;
            let found = path.metadata()?;
            // What covers a hidden file goes with its name, even if that very file comes back.
            let is_covered = access == Access::Hidden && !found.is_dir();
            let file_id =
                if is_covered { FileId::of_content(&found) } else { FileId::of_file(&found) };
            let grant = Grant { path, spelled, access, file_id, is_folder: found.is_dir() };
            Ok((found, grant))
        });
        match found {
            Err(e) if access == Access::Hidden && is_missing(&e) => Ok(None),
            Err(e) => Err(lookup_failed(verb, given, e)),
            Ok((kind, _)) if access != Access::Hidden && !kind.is_dir() && !kind.is_file() => {
                Err(Error::invalid(format!(
                    "cannot grant {given:?}: only folders and regular files can be granted"
                )))
            }
            Ok((_, grant)) => Ok(Some(grant)),
        }
    }
}

/// Orders the rules parents first, and refuses two that disagree on one path.
pub(crate) fn sort_grants(mut grants: Vec<Grant>) -> Result<Vec<Grant>> {
    grants.sort();
    grants.dedup();
    let clash = grants.windows(2).find(|g| g[0].path == g[1].path && g[0].access != g[1].access);
    if let Some([grant, _]) = clash {
        let path = &grant.path;
        return Err(Error::invalid_setting(message![
            format!("{path:?} has two different rules: keep one of "),
            Setting::READ_ONLY,
            ", ",
            Setting::WRITABLE,
            " and ",
            Setting::HIDE,
            " for it",
        ]));
    }
    Ok(grants)
}

/// Finds the rule for a path in a time that does not grow with the number of rules.
pub(crate) struct GrantIndex<'a>(HashMap<&'a OsStr, Access>);

impl<'a> GrantIndex<'a> {
    pub(crate) fn new(grants: &'a [Grant]) -> GrantIndex<'a> {
        GrantIndex(grants.iter().map(|grant| (grant.path.as_os_str(), grant.access)).collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The access that the rule for exactly this real path gives.
    pub(crate) fn get(&self, path: &Path) -> Option<Access> {
        self.0.get(path.as_os_str()).copied()
    }

    /// The access that the deepest rule gives to a real path.
    pub(crate) fn access_at(&self, path: &Path) -> Option<Access> {
        path.ancestors().find_map(|above| self.get(above))
    }
}

/// Whether a lookup failed because nothing has that path.
pub(crate) fn is_missing(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// The error for a host path that the caller named and that cannot be used.
pub(crate) fn lookup_failed(verb: &str, given: &Path, cause: io::Error) -> Error {
    let why = match cause.kind() {
        io::ErrorKind::NotFound if given.is_relative() => {
            "no such file or folder (looked in the current folder)".to_owned()
        }
        io::ErrorKind::NotFound => "no such file or folder".to_owned(),
        _ => cause.to_string(),
    };
    Error::invalid(format!("cannot {verb} {given:?}: {why}")).with_source(cause)
}
