//! Notes on the paths that are out of view, hidden or read-only.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use libc::{EACCES, ENOENT, EROFS};
use plimsoll_core::backend::{Access, Admitted};
use plimsoll_core::{Note, NoteKind, Setting};

use super::probes;
use crate::channel::Relevance;
use crate::host::mounts::{SCRATCH_ROOT, system};
use crate::wire::{Attempt, Plan};

/// A private view has its own, but a grant can lie in the host's.
const TEMPORARY: [&str; 2] = ["/tmp", "/var/tmp"];
/// Where an image has its own files, and the host's would not help.
const IMAGES_OWN: [&str; 8] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/run", "/var/lib"];

pub(super) struct View {
    rules: HashMap<PathBuf, Place>,
    /// Whether what is out of view looks missing. Otherwise Landlock denies it.
    pub(super) is_private: bool,
    looks_at_host: bool,
    has_image: bool,
    has_writable_root: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Scratch,
    /// The host's programs, or the image's.
    System,
    Granted(Access),
}

struct Miss {
    process: i32,
    path: PathBuf,
    errno: i32,
    is_write: bool,
}

impl View {
    pub(super) fn new(
        admitted: &Admitted,
        plan: &Plan,
        is_private: bool,
        looks_at_host: bool,
    ) -> View {
        let has_image = admitted.image().is_some() || plan.machine.is_some();
        let mut rules: HashMap<_, _> = match has_image {
            true => IMAGES_OWN.map(|path| (path.into(), Place::System)).into(),
            false => system(&[]).into_iter().map(|share| (share.path, Place::System)).collect(),
        };
        // Where these are links, they are in view too.
        rules.extend(["/bin", "/sbin", "/lib", "/lib64"].map(|path| (path.into(), Place::System)));
        let scratch = if is_private {
            SCRATCH_ROOT.as_ref()
        } else {
            plan.work.parent().unwrap_or(&plan.work)
        };
        rules.insert(scratch.into(), Place::Scratch);
        for grant in admitted.grants() {
            rules.extend(
                [grant.spelled(), grant.path()]
                    .map(|path| (path.into(), Place::Granted(grant.access()))),
            );
        }
        View {
            rules,
            is_private,
            looks_at_host,
            has_image,
            has_writable_root: admitted.writable_root(),
        }
    }

    pub(super) fn relevance(&self, path: &Path, errno: i32, is_write: bool) -> Option<Relevance> {
        let path = normal(path)?;
        match self.rule(&path) {
            _ if probes::is_optional(&path) && !(is_write && path.starts_with("/etc")) => None,
            Some((_, Place::Scratch)) => None,
            None | Some((_, Place::Granted(Access::Hidden))) => Some(Relevance::Likely),
            Some(_) if is_write && errno != ENOENT => Some(Relevance::Likely),
            // It may be a symbolic link that leads out of view.
            Some(_) => Some(Relevance::Unlikely),
        }
    }

    /// It blocks if it looks at the host.
    pub(super) fn explain(&self, attempts: &[(i32, Attempt)]) -> Vec<Note> {
        let misses =
            Vec::from_iter(attempts.iter().filter_map(|(process, attempt)| match attempt {
                Attempt::Path { path, errno, is_write } => Some(Miss {
                    process: *process,
                    path: normal(path)?,
                    errno: *errno,
                    is_write: *is_write,
                }),
                _ => None,
            }));
        let is_search = |miss: &Miss| {
            !miss.is_write
                && misses.iter().any(|other| {
                    other.process == miss.process
                        && probes::is_next_step_up(&other.path, &miss.path)
                })
        };
        let noted = misses.iter().filter_map(|miss| Some((miss, self.note(miss)?)));
        let noted = Vec::from_iter(noted.filter(|(miss, _)| !is_search(miss)));
        // A program that misses a file often goes on to look at the folders above it, or to make them.
        let is_above = |miss: &Miss, other: &Miss| {
            other.path != miss.path && other.path.starts_with(&miss.path)
        };
        let mut notes: Vec<Note> = Vec::new();
        for (miss, _) in
            noted.iter().filter(|(miss, _)| !noted.iter().any(|(other, _)| is_above(miss, other)))
        {
            let is_write =
                noted.iter().any(|(other, _)| other.is_write && miss.path.starts_with(&other.path));
            notes.extend(self.note(&Miss { is_write, path: miss.path.clone(), ..**miss }));
        }
        notes.iter_mut().for_each(|note| note.reveals_host = self.looks_at_host);
        notes
    }

    fn rule<'p>(&self, path: &'p Path) -> Option<(&'p Path, Place)> {
        path.ancestors().find_map(|above| Some((above, *self.rules.get(above)?)))
    }

    fn note(&self, Miss { path, errno, is_write, .. }: &Miss) -> Option<Note> {
        let named = self.rule(path);
        let is_hosts = !(self.has_image && matches!(named, Some((_, Place::System))));
        let real = match self.looks_at_host && is_hosts {
            true => real_path(path, *is_write && *errno != ENOENT, *is_write)?,
            false => path.clone(),
        };
        // A link that is in view is followed inside too. One that is not comes with a grant of its own name.
        let (target, rule) = if named.is_some() { (&real, self.rule(&real)) } else { (path, None) };
        let is_denial = *errno == EROFS || *errno == EACCES && !self.has_writable_root;
        match rule {
            _ if real != *path && probes::is_optional(&real) => None,
            Some((top, Place::Granted(Access::Hidden))) => Some(not_granted(format!(
                "{path:?} is hidden: to use it, grant {top:?} by name, in place of any {} for it",
                Setting::HIDE
            ))),
            Some((top, Place::Granted(Access::ReadOnly))) if *is_write && *errno != ENOENT => {
                let folder = git_folder(target)
                    .or(target.parent())
                    .filter(|folder| folder.starts_with(top))
                    .unwrap_or(top);
                let text = format!(
                    "{path:?} is read-only: use {} {folder:?}, in place of any {} for it",
                    Setting::WRITABLE,
                    Setting::READ_ONLY
                );
                Some(with_path(not_granted(text), Setting::WRITABLE, folder))
            }
            Some((_, Place::System)) if *is_write && is_denial => Some(self.in_root(path)),
            Some(_) => None,
            None if !self.is_private && *errno == EACCES => self.outside(target, *is_write),
            None => {
                let is_own = TEMPORARY.iter().any(|own| target.starts_with(own));
                if !self.is_private && !is_own {
                    return None;
                }
                let is_missing = *errno == ENOENT && (self.looks_at_host || !is_own);
                (is_missing || *is_write && is_denial && !is_own)
                    .then(|| self.outside(target, *is_write))
                    .flatten()
            }
        }
    }

    fn in_root(&self, path: &Path) -> Note {
        if self.has_image {
            let text = format!(
                "{path:?} is part of the image, which is read-only: use {}",
                Setting::WRITABLE_ROOT
            );
            return not_granted(text).with_fix(Setting::WRITABLE_ROOT, "");
        }
        not_granted(format!(
            "{path:?} is among the host's own programs, which are read-only: write to the working folder or to HOME, \
             or use {} with {}",
            Setting::IMAGE,
            Setting::WRITABLE_ROOT
        ))
    }

    fn outside(&self, path: &Path, is_write: bool) -> Option<Note> {
        let found = self.looks_at_host.then(|| path.metadata().ok()).flatten();
        if found.as_ref().is_some_and(|found| !found.is_file() && !found.is_dir()) {
            return None;
        }
        let what = match (is_write, &found) {
            (false, Some(_)) => "is on the host, but not in the sandbox's view",
            (false, None) => "is outside the sandbox's view, whether or not the host has it",
            (true, _) => "is outside the places that the sandbox can write to",
        };
        // Programs replace a file by a rename, which takes its folder.
        let needed = if is_write && !found.is_some_and(|found| found.is_dir()) {
            path.parent()?
        } else {
            path
        };
        let needed = git_folder(path).and_then(Path::parent).unwrap_or(needed);
        let flag = if is_write { Setting::WRITABLE } else { Setting::READ_ONLY };
        let is_broad = needed.iter().count() <= 2
            || std::env::home_dir().is_some_and(|home| home.starts_with(needed));
        Some(match (is_broad, is_write) {
            (true, true) => not_granted(format!(
                "{path:?} {what}: write to the working folder or to TMPDIR, or grant just the folder that is needed with {flag}"
            )),
            (true, false) => not_granted(format!(
                "{path:?} {what}: grant just the part that is needed with {flag}"
            )),
            (false, _) => with_path(
                not_granted(format!("{path:?} {what}: grant it with {flag} {needed:?}")),
                flag,
                needed,
            ),
        })
    }
}

/// Git needs all of it, and fails at the first file.
fn git_folder(path: &Path) -> Option<&Path> {
    path.ancestors().find(|above| above.ends_with(".git"))
}

fn not_granted(text: String) -> Note {
    Note::new(NoteKind::NOT_GRANTED, text)
}

fn with_path(note: Note, setting: Setting, path: &Path) -> Note {
    match path.to_str() {
        Some(value) => note.with_fix(setting, value),
        None => note,
    }
}

/// `path` without `.` and `..`, if it is absolute.
fn normal(path: &Path) -> Option<PathBuf> {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = normal.pop(),
            part => normal.push(part),
        }
    }
    normal.is_absolute().then_some(normal)
}

/// Where `path` leads on the host. A file that is to be written need not exist, and if the write was denied, nor
/// need its folder.
fn real_path(path: &Path, was_denied: bool, is_write: bool) -> Option<PathBuf> {
    let in_folder =
        || Some(path.parent().filter(|_| is_write)?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_folder).or_else(|| was_denied.then(|| path.into()))
}
