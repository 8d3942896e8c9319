//! The rules for a project's folder.
//!
//! Earlier code may have written anything there. So what is found in it can take access away, and never adds any,
//! but for a repository that itself names the folder as its worktree.

mod git;
mod survey;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::host_program::HostPrograms;
use crate::error::{Error, Result, Setting};
use crate::isolation::{Note, NoteKind};
use crate::message;
use crate::request::{Access, Grant, GrantIndex, PROJECT_TIMEOUT};
use crate::text::units::Time;
use git::Repository;
use survey::Survey;

const MAX_NAMED_IN_NOTE: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Project {
    pub(crate) top: PathBuf,
    /// The name and the address for git.
    pub(crate) identity: [String; 2],
    /// Paths that the code must not leave behind. See [`git::REDIRECT`].
    redirects: Vec<PathBuf>,
    is_repository: bool,
}

/// The rule for the folder itself.
pub(super) fn grant_folder(given: &Path) -> Result<Grant> {
    let refuse =
        |why| Error::invalid_setting(message![Setting::PROJECT, format!(" {given:?} {why}")]);
    let grant = Grant::resolve(given, Access::Writable)?.filter(|grant| grant.is_folder);
    let grant = grant.ok_or_else(|| refuse("is a file: name the project's folder"))?;
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    if grant.path().parent().is_none() || home.is_some_and(|home| home.starts_with(grant.path())) {
        return Err(refuse("holds your whole home folder: name the project's own folder"));
    }
    Ok(grant)
}

impl Project {
    /// Adds the other rules to `grants`, which has the caller's own. Those win, and so does what `inherited` hides.
    pub(super) fn protect(
        top: &Path,
        grants: &mut Vec<Grant>,
        inherited: &[Grant],
    ) -> Result<(Project, Note)> {
        let Survey { mut read_only, secrets, dot_gits } = Survey::take(top)?;
        let mut rules = Vec::new();
        let (mut git_dir, mut redirects) = (None, Vec::new());
        for dot_git in dot_gits {
            let repository = Repository::at(&dot_git, top)?;
            if dot_git.parent() == Some(top) {
                git_dir = Some(repository.own);
            }
            rules.extend(repository.writable.into_iter().map(|path| (path, Access::Writable)));
            read_only.extend(repository.read_only);
            redirects.extend(repository.redirects);
        }
        let writable =
            rules.iter().filter_map(|(path, access)| Grant::resolve(path, *access).ok()?);
        let programs =
            HostPrograms::outside(&[inherited, grants, &Vec::from_iter(writable)].concat());
        read_only.extend(git_dir.iter().flat_map(|own| git::configured_paths(&programs, own, top)));
        let mut tops = vec![top.to_owned()];
        tops.extend(rules.iter().map(|(path, _)| path.clone()));
        rules.extend(read_only.into_iter().map(|path| (path, Access::ReadOnly)));
        rules.extend(secrets.into_iter().map(|path| (path, Access::Hidden)));

        let (own, all) = (grants.clone(), [inherited, grants].concat());
        let (own_index, index) = (GrantIndex::new(&own), GrantIndex::new(&all));
        let mut added = BTreeMap::new();
        for (path, access) in rules {
            // A symbolic link could lead anywhere, or nowhere.
            let Ok(real) = path.canonicalize() else { continue };
            let is_inside = tops.iter().any(|top| real.starts_with(top)) && real != top;
            let is_free =
                own_index.get(&real).is_none() && index.access_at(&real) != Some(Access::Hidden);
            if is_inside && is_free && (real.is_dir() || real.is_file()) {
                added.insert(real, access);
            }
        }
        // A link to a file in a hidden folder would otherwise show that file, as read-only.
        let shows_secret = |path: &&PathBuf| {
            let above = path.ancestors().skip(1);
            let mut above = above.take_while(|above| own_index.get(above).is_none());
            above.any(|above| added.get(above) == Some(&Access::Hidden))
        };
        for path in Vec::from_iter(added.keys().filter(shows_secret).cloned()) {
            added.remove(&path);
        }
        for (path, access) in &added {
            // A folder that has just been swapped for a link would lead elsewhere.
            grants.extend(Grant::resolve(path, *access)?.filter(|grant| grant.path() == path));
        }
        let identity = git::identity(&programs, git_dir.as_deref());
        let project =
            Project { top: top.into(), identity, redirects, is_repository: git_dir.is_some() };
        let note = project.describe(&added);
        Ok((project, note))
    }

    /// Removes what would make git on the host use settings that the code wrote. It blocks.
    pub(crate) fn undo_redirects(&self) -> Vec<Note> {
        let bare_head = self.is_repository.then(|| git::head_of_bare(&self.top)).flatten();
        let present =
            self.redirects.iter().filter(|path| path.symlink_metadata().is_ok()).chain(&bare_head);
        let undo = |path: &PathBuf| {
            let outcome = match fs::remove_file(path) {
                Ok(()) => "It was removed".into(),
                Err(cause) => {
                    format!("Remove it before you run git there, since that failed: {cause}")
                }
            };
            let text = format!(
                "the code wrote {path:?}, which gives git on the host other settings and hooks. {outcome}"
            );
            Note::new(NoteKind::GIT_REDIRECTED, text)
        };
        present.map(undo).collect()
    }

    fn describe(&self, added: &BTreeMap<PathBuf, Access>) -> Note {
        let Project { top, identity: [name, email], .. } = self;
        let mut text = format!(
            "the project {top:?} is writable, with a timeout of {} unless another is set",
            Time(PROJECT_TIMEOUT)
        );
        text += &match top.ancestors().find(|folder| folder.join(".git").exists()) {
            _ if self.is_repository => {
                format!(". Git commits as {:?}", format!("{name} <{email}>"))
            }
            Some(_) => format!(
                ". Its git repository is out of view: to use git, give {} the repository's top, and {} this folder",
                Setting::PROJECT,
                Setting::CWD
            ),
            None => ". It is not in a git repository".into(),
        };
        for (title, access) in [
            ("Also writable", Access::Writable),
            ("Read-only", Access::ReadOnly),
            ("Hidden", Access::Hidden),
        ] {
            let paths = Vec::from_iter(
                added.iter().filter(|(_, own)| **own == access).map(|(path, _)| path),
            );
            let names = paths
                .iter()
                .take(MAX_NAMED_IN_NOTE)
                .map(|path| format!("{:?}", path.strip_prefix(top).unwrap_or(path)));
            if !paths.is_empty() {
                text += &format!(". {title}: {}", Vec::from_iter(names).join(", "));
            }
            if paths.len() > MAX_NAMED_IN_NOTE {
                text += &format!(" and {} more", paths.len() - MAX_NAMED_IN_NOTE);
            }
        }
        Note::new(NoteKind::CHOSEN, text)
    }
}
