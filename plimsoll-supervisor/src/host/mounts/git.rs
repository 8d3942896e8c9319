//! Keeps git from committing a hidden file as empty, or a hidden folder's files as deleted.
//!
//! Each tracked file gets an empty stand-in with its mode, and a clean filter hands git the content that
//! its index already has. So an ordinary commit leaves them alone, and a hook refuses any that would not.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use plimsoll_core::backend::Access;
use plimsoll_core::{Error, Note, NoteKind, Result, Setting, message};

use super::git_index::{self, Tracked};
use super::rules::Rules;
use super::share::{Share, StandIn};
use crate::wire::Mount;

/// The settings that git must include.
pub(crate) const CONFIG: &str = "/.sandbox-git/config";

/// The settings that give git the caller's name and address. It reads them in place of the system's, which they include.
pub(crate) const IDENTITY: &str = "/.sandbox-git/identity";

const FILTER: &str = "[filter \"sandbox-hidden\"]\n\tclean = git cat-file blob :%f\n\tsmudge = cat\n\
                      \trequired = true\n";
const ATTRIBUTES: &str =
    " sandbox-hidden filter=sandbox-hidden -text -ident -working-tree-encoding\n";
const NO_ATTRIBUTES: &str = " !sandbox-hidden !filter !text !ident !working-tree-encoding\n";
const HOOKS: &str = "/.sandbox-git/hooks";
const HOOK: &str = include_str!("../../../data/git-hook");
/// The hooks that git runs in a work tree. The first is the file, and the others are links to it.
#[rustfmt::skip]
const HOOK_NAMES: [&str; 14] = [
    "prepare-commit-msg", "pre-commit", "pre-merge-commit", "commit-msg", "post-commit", "pre-rebase",
    "post-checkout", "post-merge", "pre-push", "post-rewrite", "applypatch-msg", "pre-applypatch",
    "post-applypatch", "pre-auto-gc",
];
const MAX_SETTINGS_BYTES: usize = 1 << 20;

const FILE_TYPE: u32 = 0o170_000;
const SUBMODULE: u32 = 0o160_000;

/// What the sandbox needs beyond the stand-ins.
#[derive(Default)]
pub(crate) struct Protection {
    pub(crate) settings: Vec<Mount>,
    pub(crate) note: Option<Note>,
}

struct Repository {
    git_dir: PathBuf,
    is_writable: bool,
    tracked: Tracked,
    /// For the hidden paths that it tracks.
    attributes: Vec<u8>,
    /// For the hidden files that it does not, which `git add` would take as empty.
    excludes: Vec<u8>,
}

/// The repositories that hidden paths lie in. Each thing is looked at once, however many they are.
struct Survey<'a> {
    rules: &'a Rules<'a>,
    /// For each folder, the git folder of the work tree that starts there.
    git_dirs: HashMap<PathBuf, Option<PathBuf>>,
    /// By the top of the work tree.
    repositories: BTreeMap<PathBuf, Repository>,
}

/// Gives the hidden ones of `shares` their stand-ins. They must be sorted.
///
/// With `has_other_owner`, the code can read files that are not its user's, and git is told to trust them.
pub(crate) fn protect(shares: &mut [Share], has_other_owner: bool) -> Result<Protection> {
    let paths: Vec<_> = shares.iter().map(|share| (share.path.clone(), share.access)).collect();
    let rules: Rules<'_> = paths.iter().map(|(path, access)| (path.as_path(), *access)).collect();
    let (git_dirs, repositories) = Default::default();
    let mut survey = Survey { rules: &rules, git_dirs, repositories };
    let mut first = None;
    let mut count = 0;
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
    Ok(Protection { settings: survey.settings(has_other_owner), note })
}

/// A repository's own name and address still come first.
pub(crate) fn identity([name, email]: &[String; 2]) -> Mount {
    let [name, email] =
        [name, email].map(|text| String::from_utf8_lossy(&quoted(text.as_bytes())).into_owned());
    let content = format!(
        "[include]\n\tpath = /etc/gitconfig\n[user]\n\tname = \"{name}\"\n\temail = \"{email}\"\n"
    );
    Mount::File { path: IDENTITY.into(), content: content.into() }
}

impl Survey<'_> {
    /// Returns how many tracked files `share` hides.
    fn hide(&mut self, share: &mut Share) -> Result<usize> {
        let Some(top) = self.work_tree_of(&share.path)? else { return Ok(0) };
        let relative = share.path.strip_prefix(&top).unwrap_or(&share.path).to_owned();
        let Some(repository) = self.repositories.get_mut(&top) else { return Ok(0) };
        let mut files = git_index::beneath(&repository.tracked, &relative);
        files.retain(|(path, _)| self.rules.access_at(&top.join(path)) == Access::Hidden);
        if !repository.is_writable {
            return Ok(files.len());
        }
        if !files.is_empty() {
            repository.set_attributes(&relative, ATTRIBUTES);
        } else if !share.is_folder() {
            repository.excludes.extend([b"/", &as_pattern(&relative)[..], b"\n"].concat());
        }
        for (path, git_mode) in &files {
            let path = top.join(path);
            let stand_in = match git_mode & FILE_TYPE {
                SUBMODULE => StandIn::Folder,
                _ if path == share.path => StandIn::with_mode(share.found.mode()),
                _ => StandIn::with_mode(*git_mode),
            };
            share.stand_ins.push((path, stand_in));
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
                let repository = Repository {
                    git_dir,
                    is_writable,
                    tracked,
                    attributes: Vec::new(),
                    excludes: Vec::new(),
                };
                self.repositories.insert(top.into(), repository);
            }
            return Ok(Some(top.into()));
        }
        Ok(None)
    }

    /// Each repository gets settings of its own, since patterns start from the top of any work tree.
    fn settings(self, has_other_owner: bool) -> Vec<Mount> {
        let mut steps = Vec::new();
        let mut config = Vec::from(if has_other_owner { "[safe]\n\tdirectory = *\n" } else { "" });
        let mut has_hooks = false;
        for (number, repository) in self.repositories.into_values().enumerate() {
            let Repository { git_dir, attributes, excludes, .. } = repository;
            let own = format!("{CONFIG}-{number}");
            let mut settings = String::new();
            if !attributes.is_empty() {
                settings += &format!("{FILTER}[core]\n\thooksPath = {HOOKS}\n");
                has_hooks = true;
            }
            for (key, content) in [("attributesFile", attributes), ("excludesFile", excludes)] {
                if !content.is_empty() {
                    settings += &format!("[core]\n\t{key} = {own}-{key}\n");
                    steps.push(Mount::File { path: format!("{own}-{key}").into(), content });
                }
            }
            if !settings.is_empty() {
                config.extend(b"[includeIf \"gitdir:");
                config.extend(quoted(&as_pattern(&git_dir)));
                config.extend(format!("\"]\n\tpath = {own}\n").bytes());
                steps.push(Mount::File { path: own.into(), content: settings.into() });
            }
        }
        if has_hooks {
            let [hook, links @ ..] = HOOK_NAMES.map(|name| Path::new(HOOKS).join(name));
            steps.push(Mount::File { path: hook.clone(), content: HOOK.into() });
            steps.push(Mount::Mode { path: hook.clone(), mode: 0o755 });
            steps.extend(links.map(|path| Mount::Link { path, target: hook.clone() }));
        }
        if !config.is_empty() {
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
        b'*' | b'?' | b'[' | b' ' | b'\\' => vec![b'\\', *byte],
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
    Error::invalid_setting(message![
        format!("cannot tell which hidden files {git_dir:?} tracks, so a commit could lose them: {cause}. "),
        "Repair the repository, or add ", Setting::READ_ONLY, " or ", Setting::HIDE, " for that folder",
    ])
    .with_source(cause)
}
