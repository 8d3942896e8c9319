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
mod exec;
mod files;
mod keeper;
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
use wire::Report;

fn run() -> ! {
    fd::close_others(&[]);
    process::reset_inheritance();
    // Only the channel ends the supervisor, so that it always gets to kill the code first.
    process::block_signals(true);
    process::set_name(c"sandbox-init");

    let Some(mut channel) = take_channel() else { process::exit(1) };
    let Some(plan) = channel.receive() else { process::exit(1) };
    let opened = setup::apply(plan, channel.take_descriptors()).and_then(|sandbox| {
        let (first, sight) = slot::Slot::open_observed(&sandbox)?;
        Ok((sandbox, first, sight))
    });
    match opened {
        Ok((sandbox, first, sight)) => {
            channel.send(&Report::Ready { sight });
            serve::until_closed(&mut channel, &sandbox, first);
        }
        Err(failure) => channel.send(&Report::Failed { failure }),
    }
    tree::end_descendants();
    process::exit(0)
}

/// Moves the channel off descriptor 0, which every forked process would keep open.
fn take_channel() -> Option<Link> {
    let channel = std::io::stdin().as_fd().try_clone_to_owned().ok()?;
    fd::install(std::io::stderr(), 0).ok()?;
    Some(Link::new(channel))
}
