//! What Plimsoll's own backends share: the supervisor that runs first in every sandbox, the host's
//! end of its channel, and the host-side parts of a wall.
//!
//! **This crate is internal.** It is outside Plimsoll's compatibility promise, and the backends pin
//! its exact version. To write a backend of your own, use `plimsoll-core`.

mod settings;

pub use settings::{CgroupChoice, Settings};

cfg_if::cfg_if! {
    if #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))] {
        #[macro_use]
        pub mod wire;

        mod cgroup;
        mod channel;
        mod claim;
        mod descriptors;
        mod diagnosis;
        mod environment;
        pub mod filter;
        mod host;
        #[allow(dead_code, reason = "the supervisor shares this source")]
        mod inspect;
        mod launch;
        mod log;
        mod meter;
        mod obstacle;
        mod program;
        mod remains;
        pub mod ruleset;
        mod runtime;
        mod state;
        mod sys;
        mod tool;
        pub mod view;
        mod writers;

        pub use channel::host_end;
        pub use environment::Environment;
        pub use host::{Host, NOBODY};
        pub use launch::{Launch, Raise, confirm, confirm_confined, failed, run_blocking, unavailable};
        pub use log::Log;
        pub use program::PROGRAM;
        pub use state::StateFolder;
        pub use tool::{Answers, Tool};
    } else {
        pub mod elsewhere;

        use elsewhere::Host;
    }
}
