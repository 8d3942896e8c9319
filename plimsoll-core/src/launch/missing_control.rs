use crate::error::{Error, ErrorKind, Setting};
use crate::isolation::{Boundary, Control};
use crate::message;

/// The error for a backend that lacks a control which the request needs, with the way round it.
pub(crate) fn missing_control(control: &Control, wall: &Boundary) -> Error {
    let other = ", or another backend";
    let what = if *control == Control::HIDDEN_PATHS {
        message![
            "hide a path (",
            Setting::HIDE,
            "); use ",
            Setting::COPY,
            " with ",
            Setting::EXCLUDE,
            other
        ]
    } else if *control == Control::NESTED_GRANTS {
        message![
            "keep a path read-only inside a writable one; grant less with ",
            Setting::WRITABLE,
            ", or use another backend"
        ]
    } else if *control == Control::WRITABLE_GRANTS {
        message![
            "grant a writable host folder (",
            Setting::WRITABLE,
            "); use ",
            Setting::COPY,
            " and ",
            Setting::COLLECT,
            other
        ]
    } else if *control == Control::READ_ONLY_GRANTS {
        message!["grant a host folder (", Setting::READ_ONLY, "); use ", Setting::COPY, other]
    } else if *control == Control::EGRESS {
        message![
            "hold the code to an allow-list (",
            Setting::ALLOW_HOST,
            ", or a service); use another backend"
        ]
    } else if *control == Control::MERGE_STDERR {
        message![
            "merge standard error into standard output; read the two apart, or use another backend"
        ]
    } else if *control == Control::TERMINAL {
        message!["give a command a terminal (", Setting::TTY, "); use another backend"]
    } else if *control == Control::DAEMONS {
        message!["keep a command's daemons; start the server as a job", other]
    } else if *control == Control::PORTS {
        message!["reach a port in the sandbox (", Setting::PUBLISH, "); use a stronger tier"]
    } else if *control == Control::FILE_ACCESS {
        message!["act on files at any path; use a command, a name in the working folder", other]
    } else if *control == Control::SCRATCH_ON_DISK {
        message!["keep scratch space on disk (", Setting::SCRATCH_ON_DISK, "); use another backend"]
    } else if *control == Control::PROJECTS {
        message![
            "keep a project's hooks read-only and its secrets hidden (",
            Setting::PROJECT,
            "); use a stronger tier, or ",
            Setting::WRITABLE,
            " and ",
            Setting::CWD,
            " without that protection"
        ]
    } else if *control == Control::EXPLAIN {
        message!["tell what its wall denied (", Setting::EXPLAIN, "); use another backend"]
    } else if *control == Control::IMAGES && wall.is_in_cluster() {
        message![
            "run an image of this host's store (",
            Setting::IMAGE,
            "); name one that the cluster can pull in the backend's own settings"
        ]
    } else if *control == Control::IMAGES {
        message!["run an image (", Setting::IMAGE, "); use another backend"]
    } else if *control == Control::WRITABLE_ROOT {
        message!["give a writable root (", Setting::WRITABLE_ROOT, "); use another backend"]
    } else if *control == Control::USERS {
        message![
            "run as another user (",
            Setting::USER,
            "); use a tier above `process`, and open a session with ",
            Setting::WRITABLE_ROOT,
            " or a user of its own"
        ]
    } else if *control == Control::SNAPSHOTS || *control == Control::FORKS {
        message!["copy a sandbox's files; use another backend"]
    } else if *control == Control::TEMPLATES {
        message!["save a Python as a template; use a pool that starts an interpreter", other]
    } else if *control == Control::HOST_PYTHON {
        message![
            "run a Python or a toolchain of the host's (",
            Setting::PYTHON,
            ", ",
            Setting::TOOLCHAIN,
            "); use an image that has one",
            other
        ]
    } else {
        message!["apply this limit here; leave the limit out, or use another backend"]
    };
    let message = message![format!("it lacks the {control} control, so it cannot "), what];
    Error::from_message(ErrorKind::Unsupported, message).nothing_ran()
}
