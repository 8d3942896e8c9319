//! The supervisor: the first program in every sandbox.
//!
//! It takes a plan from the channel on descriptor 0, applies it, and then runs commands and moves
//! files until the channel ends. It uses std alone and one thread.
//!
//! - `setup`: what the supervisor does to itself once, such as namespaces, mounts and capabilities.
//! - `serve`: its loop, which answers the host.
//! - `command`: what runs in the forks for one command. `command/restrict.rs` confines it.
//! - `archive`: packs and unpacks the sandbox's own files, for snapshots, saved images and forks.
//! - `outside`: the monitor, which polls limits, the launcher, which starts a runtime such as runsc, and the
//!   spawner, which starts supervisors in a systemd scope.
//! - `pod`: how it starts in a Kubernetes pod, and reaches its caller from there.
//! - `sys`: the system calls.
#![cfg_attr(not(test), no_main)]
#![cfg_attr(test, allow(dead_code))]

#[macro_use]
#[path = "../wire/mod.rs"]
#[allow(dead_code, unreachable_pub, unused_imports, reason = "the library shares this source")]
mod wire;

#[path = "../inspect/mod.rs"]
#[allow(dead_code, reason = "the library shares this source")]
mod inspect;

mod archive;
mod capabilities;
mod command;
mod connection;
mod dev_tty;
mod listing;
mod loopback;
mod outside;
mod pod;
mod process_tree;
mod serve;
mod setup;
mod step;
mod sys;

use std::os::fd::AsFd;

use connection::Connection;
use outside::{launcher, monitor, spawner};
use sys::abi::STDIN_FILENO;
use sys::{fd, process};
use wire::{Failure, GuestMessage, Plan};

/// Skips std's start-up work, which would cost every launch a read of `/proc/self/maps`.
#[allow(unsafe_code)]
#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn main() -> std::ffi::c_int {
    // SAFETY: the program has just started, so nothing owns a file descriptor yet.
    unsafe { fd::close_others(&[]) };
    run()
}

fn run() -> ! {
    process::reset_signals_and_umask();
    // Only the channel ends the supervisor, so that it always gets to kill the code first.
    process::block_signals(true);
    process::set_name(c"sandbox-init");

    let mut to_monitor = None;
    let started = match std::env::args_os().last().unwrap_or_default().to_str() {
        Some("--machine") => Some(setup::boot()),
        Some("--spawner") => spawner::run(),
        Some("--pod-relay") => pod::relay::run(),
        Some("--pod") => pod::init::take_plan().map(|(channel, connection, plan)| {
            to_monitor = Some(connection);
            (channel, plan)
        }),
        Some("--hello") => take_plan(true),
        Some("--no-namespaces") => monitor::split_off().ok().and_then(|()| take_plan(false)),
        _ => {
            to_monitor = monitor::take_connection().ok();
            take_plan(false)
        }
    };
    let Some((mut channel, plan)) = started else { process::exit(1) };
    if let Err(failure) = apply_and_serve(plan, &mut channel, to_monitor) {
        channel.send(&GuestMessage::Failed { failure });
        // If a machine's init exited, the machine would stop before the report is out.
        while channel.receive::<Plan>().is_some() {}
    }
    // When process 1 exits, the kernel ends all the others.
    if std::process::id() != 1 {
        process_tree::end_descendants();
    }
    process::exit(0)
}

fn apply_and_serve(
    plan: Plan,
    channel: &mut Connection,
    to_monitor: Option<Connection>,
) -> Result<(), Failure> {
    let mut sandbox = setup::apply(plan, channel, to_monitor)?;
    let orders = sandbox.orders.take();
    if let Some(runtime) = &sandbox.plan.runtime {
        return launcher::run(channel, &sandbox, runtime, orders);
    }
    let (first, observation) = serve::CommandHandle::open_observed(&sandbox)?;
    channel.send(&GuestMessage::Ready { sight: observation });
    serve::until_closed(channel, &sandbox, first);
    Ok(())
}

fn take_plan(sends_hello: bool) -> Option<(Connection, Plan)> {
    // It is moved off descriptor 0, which every forked process would keep open.
    let mut channel = Connection::new(std::io::stdin().as_fd().try_clone_to_owned().ok()?);
    fd::dup2(std::io::stderr(), STDIN_FILENO).ok()?;
    if sends_hello {
        channel.send(&GuestMessage::Hello { kernel: process::uname() });
    }
    channel.receive().map(|plan| (channel, plan))
}
