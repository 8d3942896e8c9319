//! The conformance suite: what every Plimsoll backend must do, checked through the public API.
//!
//! Give a test target `harness = false`, and this `main`:
//!
//! ```no_run
//! # fn my_backend() -> std::sync::Arc<dyn plimsoll_core::Sandbox> { unimplemented!() }
//! fn main() -> std::process::ExitCode {
//!     plimsoll_conformance::Suite::new().conformance("mine", my_backend(), &[]).run()
//! }
//! ```
//!
//! The sandbox needs `sh`, coreutils and `python3`, and the host needs `python3`. A check is skipped,
//! with the reason, if the backend is unavailable, lacks a control, moves no files, or cannot see a program. Backends
//! that `PLIMSOLL_REQUIRE` lists, and with `programs` in that list missing programs, fail instead.
#![cfg_attr(not(unix), allow(unused))]
#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

#[cfg(unix)]
mod checks;
mod footprint;
mod subject;
#[cfg(unix)]
mod watched;

use std::pin::Pin;
use std::process::ExitCode;
use std::sync::Arc;

#[doc(hidden)]
pub use footprint::Footprint;
use libtest_mimic::{Arguments, Completion, Trial};
use plimsoll_core::Sandbox;
#[doc(hidden)]
pub use subject::{Outcome, Skip, Subject, eventually};
#[cfg(unix)]
#[doc(hidden)]
pub use {
    checks::no_canary_is_reached,
    subject::{is_root, open_folder},
    watched::Watched,
};

type Check = Box<dyn FnOnce() -> Pin<Box<dyn Future<Output = Outcome>>> + Send>;

/// A list of checks, run as `cargo test` runs tests.
#[derive(Default)]
#[must_use]
pub struct Suite {
    trials: Vec<Trial>,
    serial: bool,
    uses_templates: bool,
}

/// Lists async functions as checks, named after them.
#[doc(hidden)]
#[macro_export]
macro_rules! checks {
    ($suite:expr, $label:expr, $backend:expr; $($check:ident),* $(,)?) => {
        $suite$(.check(format!("{}::{}", $label, stringify!($check)), $backend.clone(), $check))*
    };
}

impl Suite {
    /// An empty suite.
    pub fn new() -> Suite {
        Suite::default()
    }

    /// Adds the conformance checks of these groups, or of all groups, for one backend.
    ///
    /// The groups are `canaries`, `cells`, `commands`, `cpython`, `files`, `forks`, `grants`, `hiding`,
    /// `limits`, `ordinary`, `paths`, `ports`, `processes`, `scratch`, `sessions`, `shell` and `terminal`.
    pub fn conformance(self, label: &str, backend: Arc<dyn Sandbox>, groups: &[&str]) -> Suite {
        #[cfg(not(unix))]
        panic!("the conformance suite needs a Linux host");
        #[cfg(unix)]
        self.add_groups(label, backend, groups)
    }

    #[cfg(unix)]
    fn add_groups(self, label: &str, backend: Arc<dyn Sandbox>, groups: &[&str]) -> Suite {
        let known = |group: &&str| checks::GROUPS.iter().any(|(name, _)| name == group);
        assert!(groups.iter().all(known), "unknown group among {groups:?}");
        let chosen =
            checks::GROUPS.iter().filter(|(name, _)| groups.is_empty() || groups.contains(name));
        chosen.fold(self, |suite, (name, add)| add(suite, &format!("{label}::{name}"), &backend))
    }

    /// Adds a check, which is skipped if `backend` is unavailable.
    #[doc(hidden)]
    pub fn check<F: Future<Output = Outcome> + 'static>(
        self,
        name: String,
        backend: Arc<dyn Sandbox>,
        check: impl FnOnce(Subject) -> F + Send + 'static,
    ) -> Suite {
        let uses_templates = self.uses_templates;
        self.check_anywhere(name, move || async move {
            let subject = Subject::new(backend).await?;
            check(if uses_templates { subject.in_templates()? } else { subject }).await
        })
    }

    /// Adds a check that needs no backend.
    #[doc(hidden)]
    pub fn check_anywhere<F: Future<Output = Outcome> + 'static>(
        mut self,
        name: String,
        check: impl FnOnce() -> F + Send + 'static,
    ) -> Suite {
        let check: Check = Box::new(|| Box::pin(check()));
        self.trials.push(Trial::ignorable_test(name, move || {
            let mut runtime = tokio::runtime::Builder::new_multi_thread();
            let runtime = runtime.worker_threads(2).enable_all().build()?;
            Ok(match runtime.block_on(check()) {
                Ok(()) => Completion::Completed,
                Err(Skip(reason)) => Completion::ignored_with(reason),
            })
        }));
        self
    }

    /// In the checks that are added from here on, every sandbox is the copy of a template.
    #[doc(hidden)]
    pub fn in_templates(self) -> Suite {
        Suite { uses_templates: true, ..self }
    }

    /// Runs one check at a time, for checks that count what the whole process holds.
    #[doc(hidden)]
    pub fn serial(self) -> Suite {
        Suite { serial: true, ..self }
    }

    /// Runs the checks that the command line picks.
    #[must_use]
    pub fn run(self) -> ExitCode {
        let mut arguments = Arguments::from_args();
        arguments.test_threads = self.serial.then_some(1).or(arguments.test_threads);
        libtest_mimic::run(&arguments, self.trials).exit_code()
    }
}
