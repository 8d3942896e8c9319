//! Finds a program as a shell would, and works out why it could not be executed.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::sys::abi::{EACCES, ENOENT, ENOTDIR, O_DIRECTORY, O_NONBLOCK, O_RDONLY};
use crate::sys::{self, fd, process};
use crate::wire::{Exec, SpawnError};

/// How much of a `#!` line the kernel reads.
pub(super) const MAX_SHEBANG_BYTES: usize = 256;

/// Returns only if nothing was executed.
pub(crate) fn attempt(Exec { argv, env, cwd, .. }: &Exec) -> SpawnError {
    // Landlock lets a process enter any folder, so it is opened first.
    if let Some(cwd) = cwd
        && let Err(cause) = fd::open(cwd, O_RDONLY | O_DIRECTORY).and_then(fd::fchdir)
    {
        return SpawnError::NoFolder { errno: sys::errno(&cause) };
    }
    let Some(program) = argv.first() else { return SpawnError::NotInView };
    let candidates: Vec<PathBuf> = if program.as_bytes().contains(&b'/') {
        vec![program.into()]
    } else {
        let folders = env.iter().find_map(|word| word.as_bytes().strip_prefix(b"PATH="));
        let folders = std::env::split_paths(OsStr::from_bytes(folders.unwrap_or_default()));
        folders.map(|folder| folder.join(program)).collect()
    };

    process::block_signals(false);
    let mut first = None;
    for path in &candidates {
        match sys::errno(&process::execve(path, argv, env)) {
            errno @ (ENOENT | ENOTDIR | EACCES) => first = first.or_else(|| explain(path, errno)),
            errno => return SpawnError::NotExecutable { errno },
        }
    }
    first.unwrap_or(SpawnError::NotInView)
}

/// `None` if the file itself is out of view.
fn explain(path: &Path, errno: i32) -> Option<SpawnError> {
    let mut file = fd::open(path, O_RDONLY | O_NONBLOCK).ok()?;
    if !file.metadata().ok()?.is_file() || !fd::may_execute(path) {
        return Some(SpawnError::NotExecutable { errno });
    }
    let mut head = [0; MAX_SHEBANG_BYTES];
    let length = file.read(&mut head).unwrap_or(0);
    let words = head[..length].strip_prefix(b"#!").map(|line| line.split(|b| b" \t\n".contains(b)));
    let name = words.and_then(|mut words| words.find(|word| !word.is_empty()));
    Some(SpawnError::NoInterpreter { name: name.map(|name| OsStr::from_bytes(name).into()) })
}
