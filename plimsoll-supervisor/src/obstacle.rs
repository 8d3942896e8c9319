//! Says why a command did not start, and what would let it.

use std::io;
use std::path::{Path, PathBuf};

use plimsoll_core::{Command, Error, ErrorKind};

use crate::wire::{Failure, Obstacle};

/// Blocks on the host's file system. Names from the sandbox are quoted, so they stay text.
pub(crate) fn explain(obstacle: Obstacle, command: &Command) -> Error {
    let program = Path::new(&command.get_argv()[0]);
    let error = match obstacle {
        Obstacle::Setup { failure } => return failed(&failure),
        Obstacle::NoFolder { errno } => {
            let (folder, cause) = (command.get_cwd().unwrap_or(Path::new("")), os(errno));
            let fix = if folder.is_absolute() { "--ro or --rw" } else { "--copy" };
            Error::invalid(format!(
                "cannot start in {folder:?}: {cause}. Put it in view with {fix}"
            ))
            .with_source(cause)
        }
        Obstacle::NotInView => {
            let message =
                format!("{program:?} is not in the sandbox's view. {}", grant_for(program));
            Error::new(ErrorKind::ProgramNotFound, message)
        }
        Obstacle::NoInterpreter { name } => {
            let why = match name {
                Some(name) if name.to_string_lossy().ends_with('\r') => {
                    "its #! line ends in CRLF. Save it with LF line ends, or name its interpreter \
                     as the program"
                        .to_owned()
                }
                Some(name) => format!(
                    "its interpreter {name:?} is not in the sandbox's view. Grant that with --ro or \
                     --python"
                ),
                None => {
                    "its dynamic loader is not in the sandbox's view. Grant that with --ro".into()
                }
            };
            Error::new(
                ErrorKind::ProgramNotExecutable,
                format!("cannot execute {program:?}: {why}"),
            )
        }
        Obstacle::NotExecutable { errno } => {
            let (cause, fix) = (
                os(errno),
                match errno {
                    libc::ENOEXEC => ". Give it a #! line, or name its interpreter as the program",
                    libc::EACCES => ". Make it executable, or name its interpreter as the program",
                    _ => "",
                },
            );
            let message = format!("cannot execute {program:?}: {cause}{fix}");
            Error::new(ErrorKind::ProgramNotExecutable, message).with_source(cause)
        }
    };
    error.nothing_ran()
}

/// The error for a set-up step that the supervisor could not carry out.
pub(crate) fn failed(Failure { step, errno }: &Failure) -> Error {
    let fix = match *errno {
        libc::EIO => "",
        _ if step.starts_with("lend") => {
            ". A root caller's code runs as user 65534, and this host cannot lend it root's files. \
             Use --copy and --collect, call as another user, or accept --danger host-root"
        }
        _ if step.starts_with("become user") || step.starts_with("leave root") => {
            ". A root caller's code runs as user 65534, which takes CAP_SETUID and CAP_SETGID. Call \
             as another user, or accept --danger host-root"
        }
        _ if step.starts_with("join the cgroup") => {
            ". The caller must itself run beneath the delegated cgroup, or set PLIMSOLL_CGROUP=off"
        }
        _ if step.starts_with("enter the working") => ". Name another folder in PLIMSOLL_STATE_DIR",
        libc::ENOENT if step.starts_with("keep track") => ". The kernel lacks CONFIG_PROC_CHILDREN",
        libc::EBUSY if step.contains("seccomp") => {
            ". An outer sandbox already listens for seccomp notifications: use another backend"
        }
        _ => "",
    };
    let step: String =
        step.chars().take(4200).map(|c| if c.is_control() { '?' } else { c }).collect();
    let message = format!("cannot {step}: {}{fix}", os(*errno));
    Error::new(ErrorKind::SetupFailed, message).with_source(os(*errno)).nothing_ran()
}

fn grant_for(program: &Path) -> String {
    let is_name = program.components().count() == 1 && !program.to_string_lossy().contains('/');
    let on_path = || {
        let folders = std::env::var_os("PATH").filter(|_| is_name)?;
        std::env::split_paths(&folders)
            .map(|folder| folder.join(program))
            .find(|path| path.is_file())
    };
    let found: Option<PathBuf> = on_path().or_else(|| program.is_file().then(|| program.into()));
    match found {
        Some(path)
            if path.file_name().is_some_and(|n| n.to_string_lossy().starts_with("python")) =>
        {
            format!("Grant it with --python {path:?}")
        }
        Some(path) if path.is_relative() => {
            let name = Path::new(".").join(path.file_name().unwrap_or_default());
            format!(
                "The working folder starts empty: bring it with --copy {path:?}, and run {name:?}"
            )
        }
        Some(path) => {
            let folder = path.parent().unwrap_or(&path);
            format!("Grant it with --ro {folder:?}, and run {path:?}")
        }
        None if program.to_string_lossy().contains(' ') => {
            "No shell is involved: pass each argument separately, or run sh -c".to_owned()
        }
        None => "It was not found on the host either: install it, or grant it with --ro".to_owned(),
    }
}

fn os(errno: i32) -> io::Error {
    io::Error::from_raw_os_error(errno)
}
