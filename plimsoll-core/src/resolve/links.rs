//! Host paths that the caller names, and that pass through a folder which code can write to.
//!
//! Earlier code may have put a symbolic link there, so that the same name now leads to what it was never given.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;

use crate::error::{Error, ErrorKind, Result};
use crate::os::lock;
use crate::request::{Access, Grant, GrantIndex, lookup_failed};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// Where a name leads, looked up one part at a time.
#[derive(Default)]
struct Route {
    real: PathBuf,
    /// Whether the code can replace any of its parts.
    is_exposed: bool,
    /// The first such part that is a link.
    link: Option<PathBuf>,
    links_followed: usize,
    /// Whether it ends at a file that the caller has open, as `/proc/self/fd/3` does.
    is_handle: bool,
}

/// Where the grants that pass through such a link led when one runner first used them.
///
/// None may be forgotten, so both paths are kept as hashes, whose key the code does not know.
#[derive(Default)]
pub(crate) struct KnownLinks(Mutex<HashMap<u64, u64>>);

impl Route {
    fn trace(named: &Path, is_writable: &dyn Fn(&Path) -> bool) -> io::Result<Route> {
        let mut route = Route::default();
        route.follow(&std::path::absolute(named)?, is_writable).map(|()| route)
    }

    /// A part that is missing is taken as it is spelled.
    fn follow(&mut self, path: &Path, is_writable: &dyn Fn(&Path) -> bool) -> io::Result<()> {
        for part in path.components() {
            self.is_handle = false;
            match part {
                Component::CurDir => {}
                Component::ParentDir => _ = self.real.pop(),
                Component::Normal(name) => {
                    let (next, is_exposed) = (self.real.join(name), is_writable(&self.real));
                    self.is_exposed |= is_exposed;
                    let Ok(target) = next.read_link() else {
                        self.real = next;
                        continue;
                    };
                    let is_handle = !self.is_exposed && self.real.starts_with("/proc");
                    self.link = self.link.take().or(is_exposed.then_some(next));
                    self.links_followed += 1;
                    if self.links_followed > MAX_LINKS {
                        return Err(io::Error::other("it has too many symbolic links"));
                    }
                    self.follow(&target, is_writable)?;
                    self.is_handle |= is_handle;
                }
                root => self.real.push(root),
            }
        }
        Ok(())
    }
}

impl KnownLinks {
    /// Refuses a grant whose link has been turned to something that the code could not write to. It blocks.
    pub(crate) fn check(&self, grants: &[Grant]) -> Result<()> {
        if grants.iter().all(|grant| grant.spelled() == grant.path()) {
            return Ok(());
        }
        let index = GrantIndex::new(grants);
        let is_writable = |folder: &Path| index.access_at(folder) == Some(Access::Writable);
        let (mut linked, mut others) = (Vec::new(), Vec::new());
        for grant in grants {
            match exposed_link(grant, &is_writable)? {
                Some(link) => linked.push((grant, link)),
                None => others.push(grant.clone()),
            }
        }
        let (others, mut known) = (GrantIndex::new(&others), lock(&self.0));
        for (grant, link) in linked {
            let [name, target] =
                [grant.spelled(), grant.path()].map(|path| known.hasher().hash_one(path));
            let has_changed = *known.entry(name).or_insert(target) != target;
            if has_changed && others.access_at(grant.path()) != Some(Access::Writable) {
                return Err(untrusted(
                    "grant",
                    grant.spelled(),
                    &link,
                    "has changed since an earlier sandbox",
                ));
            }
        }
        Ok(())
    }
}

/// Under a policy, no link counts that lies beneath the `writable` paths of any class. It blocks.
pub(super) fn check_class_grants<'a>(
    grants: impl Iterator<Item = &'a Grant>,
    writable: &[PathBuf],
) -> Result<()> {
    let mut grants = grants.filter(|grant| grant.spelled() != grant.path()).peekable();
    if grants.peek().is_none() {
        return Ok(());
    }
    let tops = Vec::from_iter(writable.iter().flat_map(|top| top.canonicalize()));
    for grant in grants {
        if let Some(link) =
            exposed_link(grant, &|folder| tops.iter().any(|top| folder.starts_with(top)))?
        {
            let why = untrusted("grant", grant.spelled(), &link, "could lead anywhere");
            return Err(Error::new(ErrorKind::NotAllowed, why.to_string()));
        }
    }
    Ok(())
}

/// For a path to copy from or into: its real path, if the code can replace a part of it. That must be opened through no link.
///
/// It blocks.
pub(crate) fn exposed_path(
    verb: &str,
    named: &Path,
    grants: &GrantIndex,
) -> Result<Option<PathBuf>> {
    if grants.is_empty() {
        return Ok(None);
    }
    let is_writable = |path: &Path| grants.access_at(path) == Some(Access::Writable);
    let route =
        Route::trace(named, &is_writable).map_err(|cause| lookup_failed(verb, named, cause))?;
    match route.link {
        // The text of such a link is only the name that its file once had.
        _ if route.is_handle => Ok(None),
        Some(link) if !is_writable(&route.real) => {
            Err(untrusted(verb, named, &link, "leads out of there"))
        }
        _ => Ok(route.is_exposed.then_some(route.real)),
    }
}

/// The first link on a grant's way that the code can replace.
fn exposed_link(grant: &Grant, is_writable: &dyn Fn(&Path) -> bool) -> Result<Option<PathBuf>> {
    if grant.access() == Access::Hidden || grant.spelled() == grant.path() {
        return Ok(None);
    }
    let failed = |cause| lookup_failed("grant", grant.spelled(), cause);
    let route = Route::trace(grant.spelled(), is_writable).map_err(failed)?;
    // Code that runs now could show a link to the first look-up, and none to this one.
    if route.is_exposed && route.real != grant.path() {
        return Err(failed(io::Error::other("it changed while it was being looked up")));
    }
    Ok(route.link)
}

fn untrusted(verb: &str, named: &Path, link: &Path, why: &str) -> Error {
    Error::invalid(format!(
        "cannot {verb} {named:?}: the symbolic link {link:?} lies where sandboxed code can write, and {why}. \
         Look at it. If it is your own, name its target instead"
    ))
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::{Access, Grant, KnownLinks};

    #[test]
    fn a_link_is_remembered_after_many_others() {
        let (folder, known) = (tempfile::tempdir().unwrap(), KnownLinks::default());
        let work = folder.path().join("work");
        fs::create_dir(&work).unwrap();
        let check = |name: u32, target| {
            let link = work.join(name.to_string());
            symlink(target, &link).unwrap();
            let grants = [(&work, Access::Writable), (&link, Access::ReadOnly)]
                .map(|(path, access)| Grant::resolve(path, access).unwrap().unwrap());
            let outcome = known.check(&grants);
            fs::remove_file(link).unwrap();
            outcome
        };
        (0..11_000).for_each(|name| check(name, "..").unwrap());
        assert!(check(0, "/").unwrap_err().to_string().contains("has changed"));
    }
}
