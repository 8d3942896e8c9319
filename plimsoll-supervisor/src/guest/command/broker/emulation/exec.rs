//! Executes a program that the kernel would not find, or that Landlock has no rule for.
//!
//! The kernel looks up a script's interpreter without asking, so the broker reads the `#!` line first. A program in a
//! folder that is split by a hidden path is run from a copy, since executing takes the right to read.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use super::detour::Detour;
use super::path_call::PathCall;
use super::view::View;
use crate::command::broker::caller::Thread;
use crate::command::broker::places::{Places, real_path};
use crate::command::broker::resolve;
use crate::command::exec::MAX_SHEBANG_BYTES;
use crate::sys::abi::{AT_FDCWD, E2BIG, O_NONBLOCK, O_RDONLY};
use crate::sys::{self, fd};
use crate::wire::Allowed;

/// Linux follows four interpreters.
const MAX_LEVELS: usize = 5;
const MAX_ARGUMENTS: usize = 1 << 20;
/// The keeper does nothing else while it copies.
const MAX_COPY_BYTES: u64 = 1 << 30;
const COPIES: &str = ".programs";
/// Beside each copy, a link to its original.
const ORIGINAL: &str = ".original";

/// `None` if the call needs no change.
pub(super) fn detour(
    thread: Thread,
    call: &PathCall,
    view: &View<'_>,
    places: &Places<'_>,
) -> Option<Detour> {
    let mut name = match call.path.folder {
        fd if fd == AT_FDCWD || call.path.text.is_absolute() => call.path.text.clone(),
        fd => PathBuf::from_iter(Path::new(&format!("/dev/fd/{fd}")).iter().chain(&call.path.text)),
    };
    // Looking costs a launch some 3%, and the host's own scripts name the host's own interpreters.
    if !places.has_split() && ["/usr", "/bin"].iter().any(|top| name.starts_with(top)) {
        return None;
    }
    let mut program = name.clone();
    // What takes the place of `argv[0]`, as the kernel would make it.
    let mut words: Vec<PathBuf> = Vec::new();
    let mut is_changed = false;
    for _ in 0..MAX_LEVELS {
        let redirected = view.redirect(thread, AT_FDCWD, &name);
        is_changed |= redirected.is_some();
        program = redirected.unwrap_or(name.clone());
        let Some((file, is_direct)) = open_program(thread, &program, places) else { break };
        is_changed |= !is_direct;
        let Some(line) = shebang(&file) else {
            if !is_direct {
                program = copy(&file, view).ok()?;
            }
            break;
        };
        let script = std::mem::replace(&mut name, line[0].clone());
        words = line.into_iter().chain([script]).chain(words.into_iter().skip(1)).collect();
    }
    let mut detour = Some(Detour::default()).filter(|_| is_changed)?;
    detour.replace_path(call.path.position, &program);
    if !words.is_empty() {
        let own = addresses(thread, call.numbers[0]).ok()?;
        detour.replace_list(call.path.position + 1, &words, own.get(1..).unwrap_or_default());
    }
    Some(detour)
}

/// If `real` is a copy: the program that was asked for.
pub(super) fn original_of(real: &Path, view: &View<'_>) -> Option<PathBuf> {
    Some(real).filter(|real| view.is_stand_in(real))?.with_file_name(ORIGINAL).read_link().ok()
}

/// A program that the code may read and execute, and whether Landlock agrees.
fn open_program(thread: Thread, path: &Path, places: &Places<'_>) -> Option<(File, bool)> {
    let handle = resolve::find(thread, AT_FDCWD, path, true).ok()?.file?;
    let rights = places.rights(&handle).ok().filter(|rights| rights.allowed >= Allowed::Read)?;
    if !handle.metadata().ok()?.is_file() || !fd::may_execute(&fd::path_of(&handle)) {
        return None;
    }
    Some((
        fd::open(fd::path_of(&handle), O_RDONLY | O_NONBLOCK).ok()?,
        rights.direct >= Allowed::Read,
    ))
}

/// The interpreter, and its one argument if it has any. See `execve(2)`.
fn shebang(file: &File) -> Option<Vec<PathBuf>> {
    let mut head = [0; MAX_SHEBANG_BYTES];
    file.read_at(&mut head, 0).ok()?;
    let line = head.strip_prefix(b"#!")?.split(|byte| b"\n\0".contains(byte)).next()?;
    let is_blank = |byte: &u8| b" \t".contains(byte);
    let trim = |text: &[u8]| {
        let (first, last) =
            (text.iter().position(|b| !is_blank(b))?, text.iter().rposition(|b| !is_blank(b))?);
        Some(text[first..=last].to_vec())
    };
    let words = trim(line)?;
    Some(
        words
            .splitn(2, is_blank)
            .filter_map(trim)
            .map(|word| OsStr::from_bytes(&word).into())
            .collect(),
    )
}

/// The entries of a list that ends in null.
fn addresses(thread: Thread, list: u64) -> io::Result<Vec<u64>> {
    let mut found = Vec::new();
    if list == 0 {
        return Ok(found);
    }
    loop {
        let [address] = thread.numbers(list.wrapping_add(size_of_val(&found[..]) as u64))?;
        match address {
            0 => return Ok(found),
            _ if found.len() == MAX_ARGUMENTS => return Err(sys::error(E2BIG)),
            _ => found.push(address as u64),
        }
    }
}

/// The copy counts against the scratch space. It serves until the original changes.
fn copy(file: &File, view: &View<'_>) -> io::Result<PathBuf> {
    let (real, found) = (real_path(file)?, file.metadata()?);
    if found.len() > MAX_COPY_BYTES {
        return Err(sys::error(E2BIG));
    }
    let mut hasher = DefaultHasher::new();
    real.hash(&mut hasher);
    let folder = view.folder().join(COPIES).join(format!("{:x}", hasher.finish()));
    let path = folder.join(real.file_name().unwrap_or_default());
    let changed =
        UNIX_EPOCH + Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32);
    if !path
        .metadata()
        .is_ok_and(|copy| copy.len() == found.len() && copy.modified().ok() == Some(changed))
    {
        remove_orphans(&view.folder().join(COPIES));
        view.make_file(&path, true, |copy| {
            io::copy(&mut file.take(found.len()), copy)?;
            copy.set_modified(changed)
        })?;
        // An earlier copy has left it there.
        let _ = std::os::unix::fs::symlink(real, folder.join(ORIGINAL));
    }
    Ok(path)
}

/// A copy that still runs keeps its content.
fn remove_orphans(copies: &Path) {
    for entry in fs::read_dir(copies).into_iter().flatten().flatten() {
        let link = entry.path().join(ORIGINAL);
        if link.is_symlink() && !link.exists() {
            // Another keeper may be doing the same.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
