//! The parts of a repository that make git on the host run programs, and the caller's name for commits.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result, Setting};
use crate::message;
use crate::os::open_regular;
use crate::request::lookup_failed;
use crate::resolve::hide::MAX_NAMES;
use crate::resolve::host_program::{HostPrograms, ask};

/// A file of this name makes git take its settings and hooks from another folder. A main repository has none, and a
/// name that does not exist cannot be made read-only.
pub(super) const REDIRECT: &str = "commondir";
const DEFAULT_IDENTITY: [&str; 2] = ["sandbox", "sandbox@localhost"];

#[derive(Default)]
pub(super) struct Repository {
    /// The git folder of this work tree.
    pub(super) own: PathBuf,
    pub(super) writable: Vec<PathBuf>,
    pub(super) read_only: Vec<PathBuf>,
    pub(super) redirects: Vec<PathBuf>,
}

impl Repository {
    /// `dot_git` lies in the project `top`.
    pub(super) fn at(dot_git: &Path, top: &Path) -> Result<Repository> {
        let mut repository = Repository { own: dot_git.into(), ..Repository::default() };
        if dot_git.is_symlink() {
            return Err(unprotected(dot_git, "is a symbolic link, which the code could replace"));
        } else if dot_git.is_dir() {
            repository.protect(dot_git, top)?;
            return Ok(repository);
        }
        repository.read_only.push(dot_git.into());
        // Below the top it is a submodule's or another worktree's, whose git folder is in view or is not needed.
        if dot_git.parent() == Some(top) {
            let why = "names a repository that does not have this folder as a linked worktree. For a submodule, name \
                       the top of its parent instead";
            let (own, common) =
                linked_worktree(dot_git, top).ok_or_else(|| unprotected(dot_git, why))?;
            repository.protect(&common, top)?;
            repository.own = own;
            repository.writable.push(common);
        }
        Ok(repository)
    }

    /// Covers a main git folder, with those of its submodules and worktrees.
    fn protect(&mut self, main: &Path, top: &Path) -> Result<()> {
        let mut pending = vec![main.to_owned()];
        for _ in 0..MAX_NAMES {
            let Some(folder) = pending.pop() else { return Ok(()) };
            // A submodule's name can have several parts.
            if folder != main && folder.join("config").symlink_metadata().is_err() {
                pending.extend(subfolders(&folder));
                continue;
            }
            let [hooks, config, redirect] =
                ["hooks", "config", REDIRECT].map(|name| folder.join(name));
            if redirect.symlink_metadata().is_ok() {
                return Err(unprotected(
                    &redirect,
                    "gives git other settings, and earlier code may have left it. Look at it, and remove it",
                ));
            }
            if let Some(link) = [&hooks, &config].into_iter().find(|path| path.is_symlink()) {
                return Err(unprotected(link, "is a symbolic link, which the code could replace"));
            }
            // The code could make what is missing. Git itself makes both.
            let made = [
                (!hooks.exists()).then(|| fs::create_dir(&hooks)),
                (!config.exists()).then(|| fs::File::create_new(&config).map(drop)),
            ];
            made.into_iter().flatten().collect::<io::Result<()>>().map_err(|cause| {
                lookup_failed("protect the hooks and settings of", &folder, cause)
            })?;

            // A hook is often a link to a script in the work tree.
            self.read_only.extend(names(&hooks).filter(|hook| hook.is_symlink()));
            self.read_only.extend([hooks, config, folder.join("config.worktree")]);
            for worktree in subfolders(&folder.join("worktrees")) {
                self.read_only.extend(
                    [REDIRECT, "gitdir", "config.worktree"].map(|name| worktree.join(name)),
                );
                pending.extend(subfolders(&worktree.join("modules")));
                // Git takes a worktree that is out of view for deleted, and prunes its index.
                if !dot_git_of(&worktree).is_some_and(|dot_git| dot_git.starts_with(top)) {
                    self.read_only.push(worktree);
                }
            }
            self.redirects.push(redirect);
            pending.extend(subfolders(&folder.join("modules")));
        }
        Err(unprotected(main, "has too many submodules"))
    }
}

/// The `HEAD` that makes a work tree look like a bare repository. Git takes it for one, with the settings that it finds
/// there, as soon as `.git` is damaged.
pub(super) fn head_of_bare(top: &Path) -> Option<PathBuf> {
    let has = |name| top.join(name).symlink_metadata().is_ok();
    (has("HEAD") && (has(REDIRECT) || has("objects") && has("refs"))).then(|| top.join("HEAD"))
}

/// The worktree's own git folder, and the main one. Both lie outside the project, and the first must name it.
fn linked_worktree(dot_git: &Path, top: &Path) -> Option<(PathBuf, PathBuf)> {
    let own = top.join(read(dot_git)?.strip_prefix("gitdir:")?.trim()).canonicalize().ok()?;
    let common = own.parent().filter(|folder| folder.ends_with("worktrees"))?.parent()?.to_owned();
    (dot_git_of(&own)? == dot_git && !own.starts_with(top) && common.join("HEAD").is_file())
        .then_some((own, common))
}

/// The `.git` file that a linked worktree's git folder names.
fn dot_git_of(worktree: &Path) -> Option<PathBuf> {
    worktree.join(read(&worktree.join("gitdir"))?.trim()).canonicalize().ok()
}

fn read(path: &Path) -> Option<String> {
    io::read_to_string(open_regular(path).ok()?.take(1 << 16)).ok()
}

/// The hooks and further settings that git's settings point to, for the work tree `top`.
pub(super) fn configured_paths(
    programs: &HostPrograms,
    git_dir: &Path,
    top: &Path,
) -> Vec<PathBuf> {
    let listed = programs.find("git").and_then(|git| {
        let mut command = programs.command(&git);
        command.args([
            "--no-pager",
            "config",
            "--null",
            "--show-origin",
            "--type=path",
            "--get-regexp",
        ]);
        ask(command.arg(r"^(core\.hookspath|include(if\..*)?\.path)$").env("GIT_DIR", git_dir))
    });
    let fields = Vec::from_iter(listed.iter().flat_map(|listed| listed.split('\0')));
    let mut paths = Vec::new();
    for [origin, setting] in fields.as_chunks().0 {
        match setting.split_once('\n') {
            Some(("core.hookspath", folder)) => {
                paths.extend(names(&top.join(folder)).filter(|hook| hook.is_symlink()));
                paths.push(top.join(folder));
            }
            Some((_, file)) => {
                let folder =
                    origin.strip_prefix("file:").and_then(|origin| Path::new(origin).parent());
                paths.extend(folder.map(|folder| folder.join(file)));
            }
            None => {}
        }
    }
    paths
}

/// From the caller's environment and global settings. `git_dir` only selects among those, as `includeIf` does.
pub(super) fn identity(programs: &HostPrograms, git_dir: Option<&Path>) -> [String; 2] {
    let settings = programs.find("git").and_then(|git| {
        let mut command = programs.command(&git);
        command.args([
            "--no-pager",
            "config",
            "--global",
            "--includes",
            "--get-regexp",
            r"^user\.(name|email)$",
        ]);
        ask(command.env_remove("GIT_DIR").envs(git_dir.map(|folder| ("GIT_DIR", folder))))
    });
    let setting = |key| {
        Some(settings.as_ref()?.lines().rev().find_map(|line| line.strip_prefix(key))?.to_owned())
    };
    let [name, email] = DEFAULT_IDENTITY;
    [("GIT_AUTHOR_NAME", "user.name ", name), ("GIT_AUTHOR_EMAIL", "user.email ", email)].map(
        |(variable, key, default)| {
            let own = std::env::var(variable)
                .ok()
                .or_else(|| setting(key))
                .filter(|text| !text.is_empty());
            own.map_or(default.into(), |text| text.replace(char::is_control, " "))
        },
    )
}

fn names(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = (!folder.is_symlink()).then(|| fs::read_dir(folder).ok()).flatten();
    entries.into_iter().flatten().flatten().map(|entry| entry.path())
}

fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    names(folder).filter(|path| path.is_dir() && !path.is_symlink())
}

fn unprotected(path: &Path, why: &str) -> Error {
    Error::invalid_setting(message![
        Setting::PROJECT,
        format!(
            " cannot protect this repository: {path:?} {why}. To do without that protection, use "
        ),
        Setting::WRITABLE,
        " and ",
        Setting::CWD
    ])
}
