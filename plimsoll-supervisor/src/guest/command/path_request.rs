//! Reads and changes files at any path, in a process that is confined like a command.
//!
//! The wall judges each step, so this follows links and `..` as any program does.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::listing;
use crate::sys::abi::{EISDIR, O_NOCTTY, O_NONBLOCK};
use crate::sys::{self, fd, process};
use crate::wire::{self, Listed, NOT_REGULAR, PathAction, PathRequest};

const BUFFER_BYTES: usize = 64 << 10;

/// Exits with the error's number, or with 0.
pub(super) fn run(request: &PathRequest) -> ! {
    // A link into `/proc/self/fd` must lead to nothing of the supervisor's.
    // SAFETY: only the standard streams are used from here on, and this never returns.
    #[allow(unsafe_code)]
    unsafe {
        fd::close_others(&[])
    };
    process::set_name(c"sandbox-files");
    let outcome = perform(&request.path, &request.action);
    process::exit(outcome.map_or_else(|cause| sys::errno(&cause), |()| 0))
}

fn perform(path: &Path, action: &PathAction) -> io::Result<()> {
    match action {
        PathAction::Read { offset, length } => {
            let mut file = open_regular(File::options().read(true), path)?;
            file.seek(SeekFrom::Start(*offset))?;
            copy(file.take(*length), standard(io::stdout())?)
        }
        PathAction::Write { executable } => write(path, *executable),
        PathAction::List => {
            let entries = fs::read_dir(path)?.map(|entry| Ok(listing::of_entry(&entry?)));
            print(entries.filter_map(Result::transpose))
        }
        PathAction::Stat => print(listing::describe(path, &path.metadata()?).map(Ok).into_iter()),
        PathAction::MakeFolder => fs::create_dir_all(path),
        PathAction::Remove { .. } if !path.symlink_metadata()?.is_dir() => fs::remove_file(path),
        PathAction::Remove { is_recursive: true } => fs::remove_dir_all(path),
        PathAction::Remove { is_recursive: false } => fs::remove_dir(path),
        PathAction::Rename { to } => fs::rename(path, to),
    }
}

fn write(path: &Path, executable: bool) -> io::Result<()> {
    if let Some(parent) = path.parent().filter(|parent| !parent.exists()) {
        // If a file is in the way, opening says so more plainly.
        ignore(ErrorKind::AlreadyExists, fs::create_dir_all(parent))?;
    }
    if executable {
        // The broker cannot look into this process, so a mode can be given only to a new file.
        ignore(ErrorKind::NotFound, fs::remove_file(path))?;
    }
    let mode = if executable { 0o777 } else { 0o666 };
    let file =
        open_regular(File::options().write(true).create(true).truncate(true).mode(mode), path)?;
    copy(standard(io::stdin())?, file)
}

/// Opening a FIFO or a terminal must neither wait nor take it over.
fn open_regular(options: &mut fs::OpenOptions, path: &Path) -> io::Result<File> {
    let file = options.custom_flags(O_NONBLOCK | O_NOCTTY).open(path)?;
    match file.metadata()? {
        found if found.is_file() => Ok(file),
        found if found.is_dir() => Err(sys::error(EISDIR)),
        _ => Err(sys::error(NOT_REGULAR.into())),
    }
}

fn print(entries: impl Iterator<Item = io::Result<Listed>>) -> io::Result<()> {
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, standard(io::stdout())?);
    for entry in entries {
        let mut bytes = Vec::new();
        wire::frame(&entry?, &mut bytes);
        output.write_all(&bytes)?;
    }
    output.flush()
}

/// `io::copy` would splice, and a spliced page still changes when the file does.
fn copy(mut from: impl Read, mut to: File) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            count => to.write_all(&buffer[..count])?,
        }
    }
}

/// A standard stream without its buffer.
fn standard(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

fn ignore(kind: ErrorKind, outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|cause| if cause.kind() == kind { Ok(()) } else { Err(cause) })
}
