//! What Plimsoll's own backends share: the supervisor that runs first in every sandbox, the host's
//! end of its channel, and the host-side parts of a wall.
//!
//! **This crate is internal.** It is outside Plimsoll's compatibility promise, and the backends pin
//! its exact version. To write a backend of your own, use `plimsoll-core`.
//!
//! | Folder | Job |
//! |---|---|
//! | `wire` | The messages, which both ends compile |
//! | `inspect` | Reading process trees and folders, which both ends compile too |
//! | `channel` | The host's end of the protocol, over any byte stream |
//! | `host` | Linux on the host: cgroups, mounts, Landlock, seccomp, the monitor, the launch, and the link to a pod |
//! | `guest` | The supervisor itself, a program that `build.rs` compiles |
#![cfg_attr(not(supported_platform), allow(dead_code, reason = "no wall reads the settings there"))]

mod options;
mod settings;

pub use options::{CgroupChoice, HostOptions};
pub use settings::Settings;

cfg_if::cfg_if! {
    if #[cfg(supported_platform)] {
        #[macro_use]
        pub mod wire;

        mod channel;
        mod host;
        #[allow(dead_code, reason = "the supervisor shares this source")]
        mod inspect;
        mod sys;

        pub use channel::{Checkpointer, Environment, GrantWriter, NewChannel, Saved};
        pub use host::confirm::{confirm, confirm_confined};
        pub use host::error::{failed, unavailable};
        pub use host::launch::{FilterTerms, Launch, OwnFolder, TEMPLATES, WallBuilder, host_end};
        pub use host::process::log::Log;
        pub use host::process::program::PROGRAM;
        pub use host::process::tool::{Tool, ToolCache};
        pub use host::state::folders::StateFolder;
        pub use host::launch::{CheckpointFolder, Copiers};
        pub use host::survey::{Host, NOBODY};
        pub use host::{landlock, mounts, pod, seccomp};
        pub use plimsoll_core::internal::run_blocking;
    } else {
        pub mod unsupported;
    }
}
