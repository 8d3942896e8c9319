//! The process that becomes the command. It applies rlimits, Landlock and seccomp, and then waits on
//! the exec socket for a program and its standard streams. That socket closes at `execve`, which tells
//! the supervisor that the program has started.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use super::identity::Identity;
use super::message::ExecReport;
use super::role::Role;
use super::{exec, observe, path_request, restrict, signal_relay, template, tracer};
use crate::archive;
use crate::connection::Connection;
use crate::dev_tty;
use crate::setup::Sandbox;
use crate::step::step;
use crate::sys::abi::{EBADF, STDERR_FILENO, STDIN_FILENO, STDOUT_FILENO};
use crate::sys::loader::WAKE_FD;
use crate::sys::{self, fd, process, tty};
use crate::wire::{ArchiveAction, Exec, Failure, SpawnError, Step, TemplateStep};

/// Runs in a fork of the keeper.
pub(crate) fn run(
    sandbox: &Sandbox,
    exec_socket: &mut Connection,
    notify_socket: Option<UnixStream>,
    to_tracer: Option<UnixStream>,
    role: Role<'_>,
) -> ! {
    let mut to_tracer = to_tracer;
    let error = match prepare(sandbox, exec_socket, notify_socket, &mut to_tracer, role) {
        Ok((Exec { archive: Some(request), .. }, _)) => archive::run(sandbox, &request),
        Ok((Exec { path_request: Some(request), .. }, _)) => path_request::run(&request),
        Ok((Exec { template: Some(TemplateStep::Resume), .. }, mut further))
            if further.len() == 2 =>
        {
            let file = further.remove(1);
            SpawnError::Setup { failure: template::resume(exec_socket, &further[0], file) }
        }
        Ok((program, _)) => {
            if let Some(to_tracer) = to_tracer {
                tracer::wait_for_tracer(to_tracer, exec_socket);
            }
            exec::attempt(&program)
        }
        Err(failure) => SpawnError::Setup { failure },
    };
    exec_socket.send(&ExecReport::NotStarted { error });
    process::exit(1)
}

/// Returns the program, and the file descriptors that came with it besides its streams.
fn prepare(
    sandbox: &Sandbox,
    exec_socket: &mut Connection,
    notify_socket: Option<UnixStream>,
    to_tracer: &mut Option<UnixStream>,
    role: Role<'_>,
) -> Result<(Exec, Vec<OwnedFd>), Failure> {
    let account = if let Role::User(account) = role { Some(account) } else { None };
    let mut restricted = restrict::Restricted::default();
    if role == Role::Archiver {
        step(Step::TieCommandToKeeper, process::set_pdeathsig)?;
    } else {
        restricted = restrict::apply(sandbox, notify_socket, account)?;
        to_tracer.take_if(|_| restricted.is_traced);
        let sockets =
            Vec::from_iter(to_tracer.iter().map(AsFd::as_fd).chain([exec_socket.as_fd()]));
        Identity::of(sandbox, account)
            .map_or(Ok(()), |identity| identity.finish(sandbox, &sockets))?;
    }
    if role == Role::Observed {
        let observation = observe::take(&sandbox.plan, restricted);
        exec_socket.send(&ExecReport::Confined { observation });
    }
    let Some(mut program) = exec_socket.receive::<Exec>() else { process::exit(1) };
    if let Some(account) = account {
        account.add_to(&mut program.env);
    }
    // What it unpacks counts as the code's. It must be able to pack when the code has no memory left.
    if program.archive.as_ref().is_some_and(|request| request.action == ArchiveAction::Unpack) {
        restrict::join_cgroups(sandbox)?;
    }
    if sandbox.is_emulated() {
        // The keeper has started a session. A group with no parent in its session counts as orphaned, and
        // gVisor hangs up on such a group whenever one member ends while another is stopped.
        let lead =
            if program.terminal.is_some() { process::setsid } else { process::lead_new_group };
        step(Step::StartSession, lead)?;
    }
    let mut streams = exec_socket.take_descriptors();
    step(Step::ConnectStreams, || connect(&streams, &program))?;
    Ok((program, streams.split_off(3)))
}

fn connect(streams: &[OwnedFd], program: &Exec) -> io::Result<()> {
    let [stdin, stdout, stderr, more @ ..] = streams else { return Err(sys::error(EBADF)) };
    fd::dup2(stdin, STDIN_FILENO)?;
    fd::dup2(stdout, STDOUT_FILENO)?;
    fd::dup2(stderr, STDERR_FILENO)?;
    if let (Some(TemplateStep::Prepare), [wake_socket]) = (program.template, more) {
        return fd::leak_duplicate(wake_socket, WAKE_FD);
    }
    if program.terminal.is_none() {
        return Ok(());
    }
    tty::set_controlling(stdin)?;
    // Only a terminal on gVisor comes with a further pipe.
    let Some(signals) = more.first() else { return Ok(()) };
    signal_relay::start(signals)?;
    dev_tty::lead_to(stdin)
}
