use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::Path;

use plimsoll_core::backend::Access;

use super::share::Share;

/// What the code may do at each real path. A lookup does not get slower with the number of rules.
#[derive(Debug)]
pub struct Rules<'a>(HashMap<&'a OsStr, Access>);

impl<'a> Rules<'a> {
    /// The rules of these grants.
    pub fn of(shares: &'a [Share]) -> Rules<'a> {
        shares.iter().map(|share| (share.path.as_path(), share.access)).collect()
    }

    /// The deepest rule at or above `path`.
    pub fn covering<'p>(&self, path: &'p Path) -> Option<(&'p Path, Access)> {
        path.ancestors().find_map(|above| Some((above, *self.0.get(above.as_os_str())?)))
    }

    /// What the code may do at `path`.
    pub fn access_at(&self, path: &Path) -> Access {
        self.covering(path).map_or(Access::Hidden, |(_, access)| access)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&'a Path, Access)> {
        self.0.iter().map(|(path, access)| (Path::new(*path), *access))
    }
}

impl<'a> FromIterator<(&'a Path, Access)> for Rules<'a> {
    fn from_iter<I: IntoIterator<Item = (&'a Path, Access)>>(rules: I) -> Rules<'a> {
        Rules(rules.into_iter().map(|(path, access)| (path.as_os_str(), access)).collect())
    }
}
