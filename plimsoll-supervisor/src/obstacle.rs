//! Says why a command did not start, and what would let it.

use std::io;
use std::path::Path;

use plimsoll_core::{Command, Error, ErrorKind};

use crate::wire::{Failure, SpawnError, Step};

/// Blocks on the host's file system. Names from the sandbox are quoted, so they stay text.
pub(crate) fn explain(obstacle: SpawnError, command: &Command) -> Error {
    let program = Path::new(&command.get_argv()[0]);
    let error = match obstacle {
        SpawnError::Setup { failure } => return failed(&failure),
        SpawnError::NoFolder { errno } => {
            let (folder, cause) = (command.get_cwd().unwrap_or(Path::new("")), os(errno));
            let fix = if folder.is_absolute() { "--ro or --rw" } else { "--copy" };
            Error::invalid(format!(
                "cannot start in {folder:?}: the sandbox sees no such folder. Put it in view with {fix}"
            ))
            .with_source(cause)
        }
        SpawnError::NotInView => {
            let message =
                format!("{program:?} is not in the sandbox's view. {}", grant_for(program));
            Error::new(ErrorKind::ProgramNotFound, message)
        }
        SpawnError::NoInterpreter { name } => {
            let why = match name {
                Some(name) if name.to_string_lossy().ends_with('\r') => {
                    "its lines end in CRLF. Save it with LF line ends".to_owned()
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
        SpawnError::NotExecutable { errno } => {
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
    let fix = match (step, *errno) {
        (_, libc::EIO) => "",
        (_, libc::EMFILE) => ". Grant fewer paths, or raise the limit on open files (ulimit -Hn)",
        (Step::CloneIdmappedTree { .. } | Step::CreateMountNamespace, _) => {
            ". A root caller's code runs as user 65534, and this host cannot lend it root's files. \
             Use --copy and --collect, call as another user, or accept --danger host-root"
        }
        (Step::BecomeUser { .. } | Step::LeaveGroups, _) => {
            ". A root caller's code runs as user 65534, which takes CAP_SETUID and CAP_SETGID. Call \
             as another user, or accept --danger host-root"
        }
        (Step::JoinCgroup, _) => {
            ". The caller must itself run beneath the delegated cgroup, or set PLIMSOLL_CGROUP=off"
        }
        (Step::EnterWorkFolder { .. }, _) => ". Name another folder in PLIMSOLL_STATE_DIR",
        (Step::TrackProcesses, libc::ENOENT) => ". The kernel lacks CONFIG_PROC_CHILDREN",
        (Step::InstallSeccomp, libc::EBUSY) => {
            ". An outer sandbox already listens for seccomp notifications: use another backend"
        }
        _ => "",
    };
    let step: String =
        step.to_string().chars().take(4200).map(|c| if c.is_control() { '?' } else { c }).collect();
    let message = format!("cannot {step}: {}{fix}", os(*errno));
    Error::new(ErrorKind::SetupFailed, message).with_source(os(*errno)).nothing_ran()
}

fn grant_for(program: &Path) -> String {
    let is_name = !program.to_string_lossy().contains('/');
    let on_path = || {
        let folders = std::env::var_os("PATH").filter(|_| is_name)?;
        std::env::split_paths(&folders)
            .map(|folder| folder.join(program))
            .find(|path| path.is_file())
    };
    let Some(path) = on_path().or_else(|| program.is_file().then(|| program.into())) else {
        return match program.to_string_lossy().contains(' ') {
            true => "No shell is involved: pass each argument separately, or run sh -c".to_owned(),
            false => {
                "It was not found on the host either: install it, or grant it with --ro".into()
            }
        };
    };
    let (folder, name) = (path.parent().unwrap_or(&path), path.file_name().unwrap_or_default());
    match folder.parent().filter(|venv| venv.join("pyvenv.cfg").is_file()) {
        Some(venv) => format!("Grant its environment with --python {venv:?}, and run {name:?}"),
        None if name.to_string_lossy().starts_with("python") => {
            format!("Grant it with --python {path:?}")
        }
        None if path.is_relative() => format!(
            "Bring it with --copy {path:?}, and run it as {:?}, since a bare name is looked up on PATH",
            Path::new(".").join(name)
        ),
        None => format!(
            "It needs --ro {folder:?}, with any files of its own. Then run it as {path:?}, or put \
             that folder on the sandbox's PATH with --env"
        ),
    }
}

fn os(errno: i32) -> io::Error {
    io::Error::from_raw_os_error(errno)
}
