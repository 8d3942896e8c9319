//! Says why a command did not start, and what would let it.

use std::io;
use std::path::Path;

use plimsoll_core::internal::Message;
use plimsoll_core::{Command, Error, ErrorKind, Setting, message};

use crate::wire::{Failure, SpawnError, Step};

/// Room for a step's wording and the longest path.
const MAX_STEP_CHARS: usize = 4200;
const NAME_MAX: usize = 255;

/// Blocks on the host's file system. Names from the sandbox are quoted, so they stay text.
pub(crate) fn explain(error: SpawnError, command: &Command) -> Error {
    let program = Path::new(&command.get_argv()[0]);
    let error = match error {
        SpawnError::Setup { failure } => return failed(&failure),
        SpawnError::NoFolder { errno } => {
            let folder = command.get_cwd().unwrap_or(Path::new(""));
            let fix = if folder.is_absolute() {
                message![Setting::READ_ONLY, " or ", Setting::WRITABLE]
            } else {
                message![Setting::COPY]
            };
            Error::invalid_setting(message![
                format!("cannot start in {folder:?}: the sandbox sees no such folder. "),
                "Put it in view with ",
                fix,
            ])
            .with_source(os(errno))
        }
        SpawnError::NoUser => Error::invalid_setting(message![
            format!("the sandbox's /etc/passwd or /etc/group has no {:?}: add that user, or give ", command.get_user().unwrap_or_default()),
            Setting::USER,
            " a number"
        ]),
        SpawnError::NotInView => Error::from_message(
            ErrorKind::ProgramNotFound,
            message![format!("{program:?} is not in the sandbox's view. "), grant_for(program)],
        ),
        SpawnError::NoInterpreter { name } => {
            let why = match name {
                Some(name) if name.to_string_lossy().ends_with('\r') => {
                    message!["its lines end in CRLF. Save it with LF line ends"]
                }
                Some(name) => message![
                    format!("its interpreter {name:?} is not in the sandbox's view. "),
                    "Grant that with ",
                    Setting::READ_ONLY,
                    " or ",
                    Setting::PYTHON,
                ],
                None => message![
                    "its dynamic loader is not in the sandbox's view. Grant that with ",
                    Setting::READ_ONLY
                ],
            };
            Error::from_message(
                ErrorKind::ProgramNotExecutable,
                message![format!("cannot execute {program:?}: "), why],
            )
        }
        SpawnError::NotExecutable { errno } if is_too_much(errno, program) => Error::invalid(
            "the arguments and environment variables are more than the sandbox's kernel takes, which is a \
             quarter of the stack limit and usually 2 MiB: pass the rest in a file",
        )
        .with_source(os(libc::E2BIG)),
        SpawnError::NotExecutable { errno } => {
            let cause = os(errno);
            let fix = match errno {
                libc::ENOEXEC => ". Give it a #! line, or name its interpreter as the program",
                libc::EACCES => ". Make it executable, or name its interpreter as the program",
                _ => "",
            };
            let message = format!("cannot execute {program:?}: {cause}{fix}");
            Error::new(ErrorKind::ProgramNotExecutable, message).with_source(cause)
        }
    };
    error.nothing_ran()
}

/// For a reader who may not learn what the host has.
pub(crate) fn explain_to_model(error: SpawnError, command: &Command) -> Error {
    let SpawnError::NotInView = error else { return explain(error, command) };
    let message = message![
        format!(
            "{:?} is not in the sandbox's view. If the host has it, grant it with ",
            command.get_argv()[0]
        ),
        Setting::READ_ONLY
    ];
    Error::from_message(ErrorKind::ProgramNotFound, message).nothing_ran()
}

/// For a pod, to which nothing can be granted.
pub(crate) fn explain_in_pod(error: SpawnError, command: &Command) -> Error {
    let program = &command.get_argv()[0];
    let (kind, what) = match &error {
        SpawnError::NotInView if program.to_string_lossy().contains(' ') => {
            return explain(error, command);
        }
        SpawnError::NotInView => (ErrorKind::ProgramNotFound, format!("{program:?}")),
        SpawnError::NoInterpreter { name: Some(name) }
            if !name.to_string_lossy().ends_with('\r') =>
        {
            (
                ErrorKind::ProgramNotExecutable,
                format!("cannot execute {program:?}: its interpreter {name:?}"),
            )
        }
        SpawnError::NoInterpreter { name: None } => (
            ErrorKind::ProgramNotExecutable,
            format!("cannot execute {program:?}: its dynamic loader"),
        ),
        SpawnError::NoFolder { .. } => {
            let folder = command.get_cwd().unwrap_or(Path::new(""));
            (ErrorKind::InvalidRequest, format!("cannot start in {folder:?}: that folder"))
        }
        _ => return explain(error, command),
    };
    let fix = " is not in the sandbox's view. Use an image that has it, or bring it with ";
    Error::from_message(kind, message![what, fix, Setting::COPY]).nothing_ran()
}

/// gVisor reports too many arguments as a name that is too long.
fn is_too_much(errno: i32, program: &Path) -> bool {
    errno == libc::E2BIG || errno == libc::ENAMETOOLONG && program.as_os_str().len() <= NAME_MAX
}

/// The error for a set-up step that the supervisor could not carry out.
pub(crate) fn failed(Failure { step, errno }: &Failure) -> Error {
    let fix = match (step, *errno) {
        (_, libc::EIO) => message![],
        (_, libc::EMFILE) => {
            message![". Grant fewer paths, or raise the limit on open files (ulimit -Hn)"]
        }
        (Step::CloneIdmappedTree { .. } | Step::CreateMountNamespace, _) => message![
            ". A root caller's code runs as user 65534, and lending it root's files takes CAP_SYS_ADMIN and a \
             file system with id-mapped mounts. Best, call as an ordinary user (docker run --user, or runAsUser in a \
             pod). Or accept ",
            Setting::DANGER,
            " host-root, or use ",
            Setting::COPY,
            " and ",
            Setting::COLLECT,
        ],
        (Step::BecomeUser { .. } | Step::LeaveGroups, _) => message![
            ". A root caller's code runs as user 65534, which takes CAP_SETUID and CAP_SETGID",
            ". Call as another user, or accept ",
            Setting::DANGER,
            " host-root",
        ],
        (Step::JoinCgroup, _) => message![
            ". The caller must itself run beneath the delegated cgroup, or set PLIMSOLL_CGROUP=off"
        ],
        (Step::EnterWorkFolder { .. }, _) => {
            message![". Name another folder in PLIMSOLL_STATE_DIR"]
        }
        (Step::MountDrive { kind, .. }, libc::ENODEV) if kind == "ext4" => message![
            ". The guest's kernel lacks ext4: run `plimsoll vm prepare` again, with a kernel that has it"
        ],
        (Step::TrackProcesses, libc::ENOENT) => message![". The kernel lacks CONFIG_PROC_CHILDREN"],
        (Step::InstallSeccomp, libc::EBUSY) => message![
            ". An outer sandbox already listens for seccomp notifications: use another backend"
        ],
        _ => message![],
    };
    // Parts of the wording come from the sandbox.
    let printable = |c: char| if c.is_control() { '?' } else { c };
    let step: String = step.to_string().chars().take(MAX_STEP_CHARS).map(printable).collect();
    let message = message![format!("cannot {step}: {}", os(*errno)), fix];
    Error::from_message(ErrorKind::SetupFailed, message).with_source(os(*errno)).nothing_ran()
}

fn grant_for(program: &Path) -> Message {
    let is_name = !program.to_string_lossy().contains('/');
    let on_path = || {
        let folders = std::env::var_os("PATH").filter(|_| is_name)?;
        std::env::split_paths(&folders)
            .map(|folder| folder.join(program))
            .find(|path| path.is_file())
    };
    let Some(path) = on_path().or_else(|| program.is_file().then(|| program.into())) else {
        return match program.to_string_lossy().contains(' ') {
            true => "No shell is involved: pass each argument separately, or run sh -c".into(),
            false => {
                message![
                    "It was not found on the host either: install it, or grant it with ",
                    Setting::READ_ONLY
                ]
            }
        };
    };
    let (folder, name) = (path.parent().unwrap_or(&path), path.file_name().unwrap_or_default());
    match folder.parent().filter(|venv| venv.join("pyvenv.cfg").is_file()) {
        Some(venv) => message![
            "Grant its environment with ",
            Setting::PYTHON,
            format!(" {venv:?}, and run {name:?}")
        ],
        None if name.to_string_lossy().starts_with("python") => {
            message!["Grant it with ", Setting::PYTHON, format!(" {path:?}")]
        }
        None if path.is_relative() => message![
            "Bring it with ",
            Setting::COPY,
            format!(" {path:?}, and run it as {:?}", Path::new(".").join(name)),
            ", since a bare name is looked up on PATH"
        ],
        None => message![
            "It needs ",
            Setting::READ_ONLY,
            format!(" {folder:?}, with any files of its own. Then run it as {path:?}"),
            ", or put that folder on the sandbox's PATH with ",
            Setting::ENV
        ],
    }
}

fn os(errno: i32) -> io::Error {
    io::Error::from_raw_os_error(errno)
}
