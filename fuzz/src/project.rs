//! A project's folder that earlier code has filled, and the grants that core then chooses for it.
//!
//! Each line of the input makes one name: `NAME/` a folder, `NAME>TARGET` a symbolic link, and `NAME=TEXT` a file, in
//! whose text `;` ends a line. An absolute path starts in the canary's folder.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};

use plimsoll_core::backend::Access;
use plimsoll_core::internal::outline;
use plimsoll_core::{Runner, Spec, Tier};

use crate::canary::{Canary, tree};

/// A repository that has the project as a linked worktree.
const OWN_REPOSITORY: &str = "main/.git";
/// The host has put these into the project.
const SECRETS: [&str; 2] = [".env", ".ssh/key"];

pub(crate) fn feed(bytes: &[u8]) -> bool {
    // Git would look into the caller's home.
    let Some(canary) = Canary::new("project", bytes).filter(|_| !bytes.contains(&b'~')) else {
        return false;
    };
    let top = canary.inner.join("project");
    for (repository, worktree) in [(OWN_REPOSITORY, "project"), ("other/.git", "outside")] {
        let dot_git = canary.inner.join(worktree).join(".git");
        canary.write(&format!("{repository}/worktrees/w/gitdir"), dot_git.as_os_str().as_bytes());
        canary.write(&format!("{repository}/HEAD"), "");
    }
    canary.write("outside/.git", "");
    SECRETS.iter().for_each(|name| canary.write(&format!("project/{name}"), "secret"));
    for line in bytes.split(|byte| *byte == b'\n') {
        // A line that cannot be carried out is left out.
        let _ = make(line, &top, &canary);
    }

    let is_own = |name: &Path| name.starts_with("project") || name.starts_with(OWN_REPOSITORY);
    let before = canary.guarded(is_own);
    let runner = Runner::new(Tier::Process);
    let outlined = crate::finish(outline(&runner, Spec::new().project(&top)));
    assert_eq!(canary.guarded(is_own), before);
    let grants = match outlined {
        Ok(outline) => outline.grants,
        Err(error) => {
            assert!(!error.to_string().contains(char::is_control), "{error:?}");
            return false;
        }
    };
    let grants = Vec::from_iter(grants.iter().map(|grant| (grant.path().into(), grant.access())));
    check(&grants, &top, &canary.inner.join(OWN_REPOSITORY));
    true
}

fn check(grants: &[(PathBuf, Access)], top: &Path, repository: &Path) {
    for (path, access) in grants {
        let is_allowed = match access {
            Access::Writable => path == top || path == repository,
            Access::Hidden => true,
            _ => path.starts_with(top) || path.starts_with(repository),
        };
        assert!(is_allowed, "{path:?} in {grants:?}");
    }
    let access_at = |path: &Path| {
        let rule = |above| grants.iter().find(|(path, _)| path == above);
        path.ancestors().find_map(rule).map_or(Access::Hidden, |(_, access)| *access)
    };
    for name in SECRETS {
        assert_eq!(access_at(&top.join(name)), Access::Hidden, "{name} in {grants:?}");
    }
    let git_folders = [top.join(".git"), repository.into()];
    for folder in git_folders.iter().filter(|folder| folder.is_dir()) {
        for path in ["hooks", "config"].map(|name| folder.join(name)) {
            let beneath = tree(&path).into_keys().filter_map(|path| path.canonicalize().ok());
            let is_safe = beneath.chain([path.clone()]).all(|real| {
                real == top || real == repository || access_at(&real) != Access::Writable
            });
            assert!(is_safe, "{path:?} in {grants:?}");
        }
    }
}

/// It follows no link, and replaces nothing.
fn make(line: &[u8], top: &Path, canary: &Canary) -> io::Result<()> {
    let (name, rest) =
        line.split_at(line.iter().position(|byte| b">=".contains(byte)).unwrap_or(line.len()));
    let name = Path::new(OsStr::from_bytes(name));
    let path = top.join(name);
    if !name.components().all(|part| matches!(part, Component::Normal(_)))
        || path.ancestors().any(Path::is_symlink)
    {
        return Ok(());
    }
    fs::create_dir_all(path.parent().unwrap())?;
    match rest.split_first() {
        None => fs::create_dir(path),
        Some((b'>', target)) => symlink(canary.confine(target), path),
        Some((_, text)) => {
            let mut file = File::create_new(path)?;
            for word in text.split_inclusive(|byte| b" =:;\"\t".contains(byte)) {
                let word = canary.confine(word);
                let word = word.as_os_str().as_bytes().iter();
                file.write_all(&Vec::from_iter(
                    word.map(|byte| if *byte == b';' { b'\n' } else { *byte }),
                ))?;
            }
            Ok(())
        }
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        ".git/HEAD=ref: refs/heads/a\n.git/objects/\n.git/refs/\n.git/config=[core];hooksPath=h;[include];path=../i;\nh/a>../s\ns=\ni=",
        ".git=gitdir: /main/.git/worktrees/w;\n.envrc>/outside/a\n.vscode>.ssh\n.idea>.env\n.claude>.ssh/key",
        ".git/hooks/a>../../s\ns=\n.git/modules/a/b/config=\n.git/worktrees/w/gitdir=/project/w/.git\nw/.git=gitdir: /other/.git/worktrees/w",
        ".npmrc=@a:registry=b;_auth=c\ntests/a.pem=\nd/.env.local>../.ssh/key\nd/.git/",
    ];
    seeds.map(Into::into).into()
}

pub(crate) fn traps() -> Vec<Vec<u8>> {
    [".git=gitdir: /other/.git/worktrees/w", ".git>/other/.git", ".git/hooks>/outside"]
        .map(Into::into)
        .into()
}
