//! The arguments of a system call on a path, in one form for all of its spellings.

use std::io;
use std::path::PathBuf;

use crate::command::broker::caller::Thread;
use crate::sys::abi::{AT_FDCWD, AT_REMOVEDIR, O_CREAT, O_TRUNC, O_WRONLY};
use crate::wire::PathOperation::{self, *};

pub(super) struct PathCall {
    /// Never `Creat`, `Rmdir` or `Renameat2`, which are other calls with flags.
    pub(super) operation: PathOperation,
    pub(super) path: PathArgument,
    /// The new name of a rename or a hard link, or the target of a symbolic link.
    pub(super) other: Option<PathArgument>,
    /// The arguments after the paths.
    pub(super) numbers: [u64; 2],
}

pub(super) struct PathArgument {
    pub(super) folder: i32,
    pub(super) text: PathBuf,
    /// Which argument points at it.
    pub(super) position: usize,
}

impl PathCall {
    pub(super) fn read(
        thread: Thread,
        arguments: [u64; 6],
        operation: PathOperation,
        is_at: bool,
    ) -> io::Result<PathCall> {
        let mut next = 0;
        let mut take = |has_folder: bool| {
            let folder = if has_folder { arguments[next] as i32 } else { AT_FDCWD };
            let position = next + usize::from(has_folder);
            next = position + 1;
            thread.path(arguments[position]).map(|text| PathArgument { folder, text, position })
        };
        let target = (operation == Symlink).then(|| take(false)).transpose()?;
        let path = take(is_at)?;
        let new_name =
            matches!(operation, Rename | Renameat2 | Link).then(|| take(is_at)).transpose()?;
        let [first, second] = [arguments[next], arguments[next + 1]];
        let (operation, numbers) = match operation {
            Creat => (Open, [(O_CREAT | O_WRONLY | O_TRUNC) as u64, first]),
            Rmdir => (Unlink, [AT_REMOVEDIR as u64, 0]),
            Renameat2 => (Rename, [first, 0]),
            Rename => (Rename, [0; 2]),
            Unlink | Link if !is_at => (operation, [0; 2]),
            _ => (operation, [first, second]),
        };
        Ok(PathCall { operation, path, other: target.or(new_name), numbers })
    }
}
