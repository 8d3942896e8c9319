//! How strong is the wall around this code, and who checked?
//!
//! - A [`Policy`] puts a floor in writing for each class of workload, and logs every run and refusal.
//! - An [`Acceptance`] test shows that a backend's declared wall is the enforced one.
//! - A [`Verifier`] checks a saved result or a log again, downstream.
//! - A [`Review`] puts all of it on one page.
//! - An [`Exam`] grades code behind those walls.
//!
//! All of it works on any [`Sandbox`](plimsoll_core::Sandbox). The `plimsoll` crate has it as
//! `plimsoll::assure`, behind the `assure` feature.
//!
//! ```no_run
//! # use plimsoll_assure::{Acceptance, Policy};
//! # use plimsoll_core::{Request, Runner, Sandbox, Tier};
//! # async fn example(backend: std::sync::Arc<dyn Sandbox>) -> plimsoll_core::Result<()> {
//! let policy = Policy::load("policy.toml")?;
//! assert!(Acceptance::new(&policy, [backend.clone()]).run().await?.passed);
//!
//! let runner = policy.govern(Runner::new(Tier::Process).backend(backend));
//! let result = runner.run(Request::new("true").class("client-files")).await?;
//! # Ok(()) }
//! ```
#![forbid(unsafe_code)]
#![cfg_attr(not(target_os = "linux"), allow(unused, reason = "no test or review is made there"))]

mod accept;
mod audit;
mod digest;
mod document;
mod exam;
mod file_cache;
mod fingerprint;
mod gate;
mod govern;
mod limits;
mod os;
mod oversight;
mod policy;
mod report;
mod review;
mod storage;

pub use accept::{Acceptance, Outcome, Untested};
pub use audit::{Verified, Verifier, make_signing_key};
pub use exam::{Exam, Grade, Grades, Verdict};
pub use policy::{Class, Policy};
pub use report::{Finding, Report, Step};
pub use review::{Review, review_page};
