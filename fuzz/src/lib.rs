//! Each target gives any bytes to one parser, and panics if that breaks a promise.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a target fails by panicking")]

mod archive;
mod broker;
mod canary;
mod cells;
mod codec;
mod frames;
mod git_index;
mod guest;
mod kernel;
mod log;
mod members;
mod project;
mod proxy;
mod terminal;
mod write_back;

#[path = "../../plimsoll-firecracker/src"]
#[allow(dead_code, reason = "writing back needs two of its functions")]
mod firecracker {
    pub(crate) mod drive;
}

// The modules that are compiled here too look for these at the root of their crate.
use firecracker::drive;
use guest::{command, inspect, loopback, sys};
use plimsoll_supervisor::wire;

/// One parser.
pub struct Target {
    /// What `FUZZ_TARGET` calls it.
    pub name: &'static str,
    /// Returns whether the bytes were taken as valid.
    pub feed: fn(&[u8]) -> bool,
    /// Valid inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Inputs that each meet one guard, and that a few random changes would not reach.
    pub traps: fn() -> Vec<Vec<u8>>,
}

/// All of them.
#[rustfmt::skip]
pub const TARGETS: &[Target] = &[
    Target { name: "codec", feed: codec::feed, seeds: codec::seeds, traps: Vec::new },
    Target { name: "frames", feed: frames::feed, seeds: frames::seeds, traps: frames::traps },
    Target { name: "terminal", feed: terminal::feed, seeds: terminal::seeds, traps: Vec::new },
    Target { name: "cells", feed: cells::feed, seeds: cells::seeds, traps: Vec::new },
    Target { name: "broker", feed: broker::feed, seeds: broker::seeds, traps: broker::traps },
    Target { name: "archive", feed: archive::feed, seeds: archive::seeds, traps: archive::traps },
    Target { name: "write_back", feed: write_back::feed, seeds: write_back::seeds, traps: write_back::traps },
    Target { name: "project", feed: project::feed, seeds: project::seeds, traps: project::traps },
    Target { name: "git_index", feed: git_index::feed, seeds: git_index::seeds, traps: Vec::new },
    Target { name: "proxy", feed: proxy::feed, seeds: proxy::seeds, traps: proxy::traps },
    Target { name: "log", feed: log::feed, seeds: log::seeds, traps: log::traps },
    Target { name: "kernel", feed: kernel::feed, seeds: kernel::seeds, traps: Vec::new },
];

/// Time passes only when all wait, so a deadline costs nothing, and a hang shows at once.
fn finish<T>(work: impl Future<Output = T>) -> T {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build();
    let bounded =
        async { tokio::time::timeout(std::time::Duration::from_secs(86_400), work).await };
    runtime.unwrap().block_on(bounded).expect("the host hung")
}
