//! Turns the paths and globs that a caller hides into rules.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{self, DirEntry};
use std::io;
use std::path::{Path, PathBuf};

use crate::error::{Result, Setting};
use crate::isolation::{Danger, Note, NoteKind};
use crate::request::{Access, Grant, GrantIndex, Spec, is_missing, lookup_failed};

/// The most names that the globs of one request look at.
pub(super) const MAX_NAMES: usize = 1_000_000;
const MAX_NAMED_IN_NOTE: usize = 5;

/// The parts of the host that a sandbox can see with no grant.
const SYSTEM: [&str; 8] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc"];

/// The rules for what `spec` hides, and a note if a pattern hides nothing.
///
/// It has `shown` some paths itself, and has `inherited` the rules of its class.
pub(crate) fn resolve_hidden(
    spec: &Spec,
    shown: &[Grant],
    inherited: &[Grant],
) -> Result<(Vec<Grant>, Option<Note>)> {
    let named_grants = GrantIndex::new(shown);
    let all = [inherited, shown].concat();
    let index = GrantIndex::new(&all);
    let on_the_way: HashSet<_> = all.iter().flat_map(|grant| grant.path().ancestors()).collect();
    let mut names_left = MAX_NAMES;
    let (mut rules, mut unmatched) = (Vec::new(), Vec::new());
    for (pattern, _) in spec.grants.iter().filter(|(_, access)| *access == Access::Hidden) {
        let failed = |cause| lookup_failed("hide", pattern, cause);
        let named = std::path::absolute(pattern).map_err(failed)?;
        let mut bases = BTreeSet::from([PathBuf::new()]);
        if pattern.is_relative() {
            bases = [std::env::current_dir().map_err(failed)?].into();
            let starts = [&spec.defaults.cwd, &spec.command_cwd].into_iter().flatten();
            bases.extend(spec.project.iter().flat_map(std::path::absolute));
            bases.extend(starts.filter(|folder| folder.is_absolute()).cloned());
        }
        // The caller's folder can be anywhere, even `/`, so a relative glob looks at the grants alone.
        let is_relevant = |folder: &Path| {
            let leads_to_grant =
                |real: PathBuf| on_the_way.contains(&*real) || index.access_at(&real).is_some();
            pattern.is_absolute() || folder.canonicalize().is_ok_and(leads_to_grant)
        };
        let mut search = Search { names_left: &mut names_left, is_relevant: &is_relevant };
        let mut has_matched = false;
        for base in bases {
            for path in search.expand(base, pattern).map_err(failed)? {
                if path != named && !path.parent().is_some_and(is_relevant) {
                    continue;
                }
                let Some(rule) = Grant::resolve(&path, Access::Hidden)? else { continue };
                // A path that is granted by name is an exception to a glob.
                if path != named && named_grants.get(rule.path()).is_some() {
                    has_matched = true;
                    continue;
                }
                let is_meant = pattern.is_absolute() || index.access_at(rule.path()).is_some();
                has_matched |= is_meant;
                if is_meant || path == named {
                    rules.push(rule);
                }
            }
        }
        if !has_matched {
            unmatched.push(pattern);
        }
    }
    Ok((rules, note(&unmatched)))
}

/// The rules for those of the `withheld` real paths that a sandbox with these grants could see.
///
/// Its cost does not grow with the number of the others.
pub(crate) fn withheld_in_view(
    withheld: &BTreeSet<PathBuf>,
    grants: &[Grant],
    dangers: &BTreeSet<Danger>,
) -> Result<Vec<Grant>> {
    let mut tops = Vec::from(SYSTEM.map(Path::new));
    tops.extend(grants.iter().filter(|grant| grant.access() != Access::Hidden).map(Grant::path));
    tops.extend(dangers.contains(&Danger::HOST_TMP).then_some(Path::new("/tmp")));
    tops.extend(dangers.contains(&Danger::HOST_SHM).then_some(Path::new("/dev/shm")));
    let mut rules = Vec::new();
    for top in tops {
        for path in withheld.range(top.to_owned()..).take_while(|path| path.starts_with(top)) {
            rules.extend(Grant::resolve(path, Access::Hidden)?);
        }
    }
    Ok(rules)
}

fn note(unmatched: &[&PathBuf]) -> Option<Note> {
    let names = unmatched.iter().take(MAX_NAMED_IN_NOTE).map(|pattern| format!("{pattern:?}"));
    let mut names = names.reduce(|list, name| format!("{list}, {name}"))?;
    if unmatched.len() > MAX_NAMED_IN_NOTE {
        names += &format!(" and {} more", unmatched.len() - MAX_NAMED_IN_NOTE);
    }
    let text = format!(
        "{} {names} hides nothing: there is no such file or folder in a grant. A relative name \
         starts from the caller's folder and from {}, and **/NAME matches at any depth. For copies, use {}",
        Setting::HIDE,
        Setting::CWD,
        Setting::EXCLUDE
    );
    Some(Note::new(NoteKind::NOTHING_HIDDEN, text))
}

struct Search<'a> {
    names_left: &'a mut usize,
    /// Whether a folder is to be listed.
    is_relevant: &'a dyn Fn(&Path) -> bool,
}

impl Search<'_> {
    /// The paths that `pattern` could stand for. Each part also stands for itself, since a file's name
    /// can have `*` or `[` in it.
    fn expand(&mut self, base: PathBuf, pattern: &Path) -> io::Result<BTreeSet<PathBuf>> {
        let mut paths = BTreeSet::from([base]);
        let mut parts = pattern.iter().peekable();
        while let Some(part) = parts.next() {
            let mut next: BTreeSet<_> = paths.iter().map(|path| path.join(part)).collect();
            if part == "**" && parts.peek().is_some() {
                next = self.with_subfolders(paths)?;
            } else if let Some(glob) = as_glob(part) {
                for folder in &paths {
                    let entries = self.list(folder)?.into_iter();
                    let matching =
                        entries.filter(|e| glob.matches(&e.file_name().to_string_lossy()));
                    next.extend(matching.map(|entry| entry.path()));
                }
            }
            paths = next;
        }
        Ok(paths)
    }

    /// It follows no link, so it cannot go round in circles.
    fn with_subfolders(&mut self, tops: BTreeSet<PathBuf>) -> io::Result<BTreeSet<PathBuf>> {
        let (mut found, mut pending) = (BTreeSet::new(), Vec::from_iter(tops));
        while let Some(folder) = pending.pop() {
            if !found.contains(&folder) && !is_closed_to_caller(&folder) {
                for entry in self.list(&folder)? {
                    pending.extend(entry.file_type()?.is_dir().then(|| entry.path()));
                }
                found.insert(folder);
            }
        }
        Ok(found)
    }

    /// A folder that cannot be listed is an error: the code might still open a file in it by name.
    fn list(&mut self, folder: &Path) -> io::Result<Vec<DirEntry>> {
        if !(self.is_relevant)(folder) {
            return Ok(Vec::new());
        }
        let listed = fs::read_dir(folder).and_then(|all| all.take(*self.names_left + 1).collect());
        let entries: Vec<_> = match listed {
            Err(cause) if is_missing(&cause) || is_closed_to_caller(folder) => Vec::new(),
            listed => {
                listed.map_err(|e| io::Error::other(format!("cannot list {folder:?}: {e}")))?
            }
        };
        *self.names_left = self.names_left.checked_sub(entries.len()).ok_or_else(|| {
            io::Error::other(format!("it has over {MAX_NAMES} names to search: narrow the glob"))
        })?;
        Ok(entries)
    }
}

fn as_glob(part: &OsStr) -> Option<glob::Pattern> {
    let mut text = part.to_str().filter(|text| text.contains(['*', '?', '[']))?.to_owned();
    // Within one name, several stars mean what one does.
    while text.contains("**") {
        text = text.replace("**", "*");
    }
    glob::Pattern::new(&text).ok()
}

/// Whether another user keeps the caller, and so the code, out of this folder.
#[cfg(target_os = "linux")]
pub(super) fn is_closed_to_caller(folder: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let is_foreign = |found: fs::Metadata| found.uid() != rustix::process::geteuid().as_raw();
    rustix::fs::access(folder, rustix::fs::Access::EXEC_OK) == Err(rustix::io::Errno::ACCESS)
        && folder.metadata().is_ok_and(is_foreign)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn is_closed_to_caller(_: &Path) -> bool {
    false
}
