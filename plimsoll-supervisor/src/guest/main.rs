//! The supervisor: the first program in every sandbox.
//!
//! It takes a plan from the channel on descriptor 0, applies it, and then runs commands and moves
//! files until the channel ends. It uses std alone and one thread.
#![cfg_attr(not(test), no_main)]
#![cfg_attr(test, allow(dead_code))]

#[macro_use]
#[path = "../wire/mod.rs"]
#[allow(dead_code, unreachable_pub, reason = "the library shares this source")]
mod wire;

mod broker;
mod confined;
mod emulated;
mod exec;
mod files;
mod keeper;
mod launcher;
mod link;
mod mounts;
mod namespaces;
mod serve;
mod setup;
mod sight;
mod slot;
mod step;
mod sys;
mod tree;

use std::os::fd::AsFd;

use link::Link;
use sys::{fd, process};
use wire::{Failure, Plan, Report};

fn run() -> ! {
    fd::close_others(&[]);
    process::reset_inheritance();
    // Only the channel ends the supervisor, so that it always gets to kill the code first.
    process::block_signals(true);
    process::set_name(c"sandbox-init");

    let Some(mut channel) = take_channel() else { process::exit(1) };
    if std::env::args_os().any(|word| word == "--hello") {
        channel.send(&Report::Hello { kernel: process::kernel() });
    }
    let Some(plan) = channel.receive() else { process::exit(1) };
    if let Err(failure) = carry_out(plan, &mut channel) {
        channel.send(&Report::Failed { failure });
    }
    // When process 1 leaves, the kernel ends all the others.
    if std::process::id() != 1 {
        tree::end_descendants();
    }
    process::exit(0)
}

fn carry_out(plan: Plan, channel: &mut Link) -> Result<(), Failure> {
    let sandbox = setup::apply(plan, channel.take_descriptors())?;
    if let Some(runtime) = &sandbox.plan.runtime {
        return launcher::run(channel, &sandbox, runtime);
    }
    let (first, sight) = slot::Slot::open_observed(&sandbox)?;
    channel.send(&Report::Ready { sight });
    serve::until_closed(channel, &sandbox, first);
    Ok(())
}

/// Moves the channel off descriptor 0, which every forked process would keep open.
fn take_channel() -> Option<Link> {
    let channel = std::io::stdin().as_fd().try_clone_to_owned().ok()?;
    fd::install(std::io::stderr(), 0).ok()?;
    Some(Link::new(channel))
}
