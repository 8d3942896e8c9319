//! Keeps git from committing a hidden file as empty, or a hidden folder's files as deleted.
//!
//! Each tracked file gets an empty stand-in with its mode, and a clean filter hands git the content that
//! its index already has. Where that cannot work the stand-in is unreadable, so git fails and changes nothing.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use plimsoll_core::backend::Access;
use plimsoll_core::{Error, Note, NoteKind, Result};

use super::git_index::{self, Tracked};
use super::share::StandIn;
use super::{Rules, Share};
use crate::wire::Mount;

/// The settings that git must include.
pub(super) const CONFIG: &str = "/.sandbox-git/config";

const FILTER: &str = "[filter \"sandbox-hidden\"]\n\tclean = git cat-file blob :%f\n\tsmudge = cat\n\
                      \trequired = true\n";
const ATTRIBUTES: &str = " filter=sandbox-hidden -text -ident -working-tree-encoding\n";
const NO_ATTRIBUTES: &str = " !filter !text !ident !working-tree-encoding\n";
const MAX_SETTINGS_BYTES: usize = 1 << 20;

const FILE_TYPE: u32 = 0o170_000;
const REGULAR: u32 = 0o100_000;
const SUBMODULE: u32 = 0o160_000;

/// What the sandbox needs beyond the stand-ins.
#[derive(Default)]
pub(super) struct Protection {
    pub(super) settings: Vec<Mount>,
    pub(super) note: Option<Note>,
}

struct Repository {
    git_dir: PathBuf,
    is_writable: bool,
    tracked: Tracked,
    attributes: Vec<u8>,
}

/// The repositories that hidden paths lie in. Each thing is looked at once, however many they are.
struct Survey<'a> {
    rules: &'a Rules<'a>,
    /// For each folder, the git folder of the work tree that starts there.
    git_dirs: HashMap<PathBuf, Option<PathBuf>>,
    /// By the top of the work tree.
    repositories: BTreeMap<PathBuf, Repository>,
    names_filter: HashMap<PathBuf, bool>,
}

/// Gives the hidden ones of `shares` their stand-ins. They must be sorted.
pub(super) fn protect(shares: &mut [Share]) -> Result<Protection> {
    let paths: Vec<_> = shares.iter().map(|share| (share.path.clone(), share.access)).collect();
    let rules: Rules<'_> = paths.iter().map(|(path, access)| (path.as_path(), *access)).collect();
    let (git_dirs, repositories, names_filter) = Default::default();
    let mut survey = Survey { rules: &rules, git_dirs, repositories, names_filter };
    let (mut first, mut count) = (None, 0);
    for share in shares {
        let is_in_view =
            share.path.parent().is_some_and(|up| rules.access_at(up) != Access::Hidden);
        if share.access == Access::Hidden && is_in_view {
            let tracked = survey.hide(share)?;
            first = first.or((tracked > 0).then(|| share.path.clone()));
            count += usize::from(tracked > 0);
        } else if share.access != Access::Hidden && !is_in_view {
            survey.show(&share.path);
        }
    }
    let note = first.map(|path| {
        let more = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
        let text = format!(
            "git tracks the hidden {path:?}{more}, so the code can still read what was committed from \
             .git: hide .git too, if that must stay secret"
        );
        Note::new(NoteKind::HIDDEN_IN_GIT, text)
    });
    Ok(Protection { settings: survey.settings(), note })
}

impl Survey<'_> {
    /// Returns how many tracked files `share` hides.
    fn hide(&mut self, share: &mut Share) -> Result<usize> {
        let Some(top) = self.work_tree_of(&share.path)? else { return Ok(0) };
        let relative = share.path.strip_prefix(&top).unwrap_or(&share.path).to_owned();
        let repository = &self.repositories[&top];
        let mut files = git_index::beneath(&repository.tracked, &relative);
        files.retain(|(path, _)| self.rules.access_at(&top.join(path)) == Access::Hidden);
        if files.is_empty() || !repository.is_writable {
            return Ok(files.len());
        }
        let local_attributes = repository.git_dir.join("info/attributes");
        for (path, git_mode) in &files {
            let path = top.join(path);
            // A repository's own attributes come before ours, and a filter there would replace ours.
            let folders = path.ancestors().skip(1).take_while(|folder| folder.starts_with(&top));
            let sources: Vec<_> = folders.map(|folder| folder.join(".gitattributes")).collect();
            let has_filter =
                sources.iter().chain([&local_attributes]).any(|file| self.names_filter(file));
            let stand_in = match git_mode & FILE_TYPE {
                SUBMODULE => StandIn::Folder,
                REGULAR if has_filter => StandIn::Unreadable,
                REGULAR if path == share.path => StandIn::with_mode(share.found.mode()),
                REGULAR => StandIn::with_mode(*git_mode),
                _ => StandIn::Unreadable,
            };
            share.stand_ins.push((path, stand_in));
        }
        if let Some(repository) = self.repositories.get_mut(&top) {
            repository.set_attributes(&relative, ATTRIBUTES);
        }
        Ok(files.len())
    }

    /// A grant inside a hidden folder is committed as usual.
    fn show(&mut self, path: &Path) {
        for top in path.ancestors().skip(1) {
            if let Some(repository) =
                self.repositories.get_mut(top).filter(|r| !r.attributes.is_empty())
            {
                repository.set_attributes(path.strip_prefix(top).unwrap_or(path), NO_ATTRIBUTES);
            }
        }
    }

    /// The top of the nearest work tree above `path`, if the code can see its repository.
    fn work_tree_of(&mut self, path: &Path) -> Result<Option<PathBuf>> {
        for top in path.ancestors().skip(1) {
            let git_dir = self.git_dirs.entry(top.into()).or_insert_with(|| git_dir_of(top));
            let Some(git_dir) = git_dir.clone() else { continue };
            let access = self.rules.access_at(&git_dir);
            if access == Access::Hidden {
                return Ok(None);
            }
            if !self.repositories.contains_key(top) {
                let is_writable = access == Access::Writable;
                let tracked = match git_index::read(&git_dir) {
                    Err(cause) if is_writable => return Err(unreadable(&git_dir, cause)),
                    tracked => tracked.unwrap_or_default(),
                };
                let repository =
                    Repository { git_dir, is_writable, tracked, attributes: Vec::new() };
                self.repositories.insert(top.into(), repository);
            }
            return Ok(Some(top.into()));
        }
        Ok(None)
    }

    fn names_filter(&mut self, attributes: &Path) -> bool {
        // What is hidden is not there for git to read.
        self.rules.access_at(attributes) != Access::Hidden
            && *self.names_filter.entry(attributes.into()).or_insert_with(|| {
                match git_index::read_file(attributes, MAX_SETTINGS_BYTES) {
                    Ok(text) => text.windows(6).any(|word| word == b"filter"),
                    Err(cause) => cause.kind() != io::ErrorKind::NotFound,
                }
            })
    }

    /// Each repository gets settings of its own, since attributes name paths from the top of any work tree.
    fn settings(self) -> Vec<Mount> {
        let (mut steps, mut config) = (Vec::new(), Vec::new());
        let protected = self.repositories.into_values().filter(|r| !r.attributes.is_empty());
        for (number, Repository { git_dir, attributes, .. }) in protected.enumerate() {
            let (own, own_attributes) =
                (format!("{CONFIG}-{number}"), format!("{CONFIG}-{number}-attributes"));
            config.extend(b"[includeIf \"gitdir:");
            config.extend(quoted(&as_pattern(&git_dir)));
            config.extend(format!("\"]\n\tpath = {own}\n").bytes());
            let content = format!("{FILTER}[core]\n\tattributesFile = {own_attributes}\n").into();
            steps.push(Mount::File { path: own.into(), content });
            steps.push(Mount::File { path: own_attributes.into(), content: attributes });
        }
        if !steps.is_empty() {
            steps.push(Mount::File { path: CONFIG.into(), content: config });
        }
        steps
    }
}

impl Repository {
    fn set_attributes(&mut self, relative: &Path, attributes: &str) {
        let pattern = quoted(&as_pattern(relative));
        for end in ["\"", "/**\""] {
            self.attributes
                .extend([b"\"/", &pattern[..], end.as_bytes(), attributes.as_bytes()].concat());
        }
    }
}

/// In a linked work tree or a submodule, `.git` is a file that names the real folder.
fn git_dir_of(top: &Path) -> Option<PathBuf> {
    let mut place = top.join(".git").canonicalize().ok()?;
    if !place.is_dir() {
        let text = git_index::read_file(&place, MAX_SETTINGS_BYTES).ok()?;
        let named = OsStr::from_bytes(text.strip_prefix(b"gitdir:")?.trim_ascii());
        place = top.join(named).canonicalize().ok()?;
    }
    Some(place)
}

/// A glob that matches just this path. No file of git's can hold a line break, so `?` stands for one.
fn as_pattern(path: &Path) -> Vec<u8> {
    let escape = |byte: &u8| match byte {
        b'*' | b'?' | b'[' | b'\\' => vec![b'\\', *byte],
        b'\n' => vec![b'?'],
        _ => vec![*byte],
    };
    path.as_os_str().as_bytes().iter().flat_map(escape).collect()
}

/// For use between double quotes.
fn quoted(text: &[u8]) -> Vec<u8> {
    let escape = |byte: &u8| b"\"\\".contains(byte).then_some(b'\\').into_iter().chain([*byte]);
    text.iter().flat_map(escape).collect()
}

fn unreadable(git_dir: &Path, cause: io::Error) -> Error {
    Error::invalid(format!(
        "cannot tell which hidden files {git_dir:?} tracks, so a commit could lose them: {cause}. Repair \
         the repository, or add --ro or --hide for that folder"
    ))
    .with_source(cause)
}
