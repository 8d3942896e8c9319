//! The one written form of a [`Spec`](crate::Spec) and a [`Command`](crate::Command), for Plimsoll's own fronts.
//!
//! Each field is a key of the serde form and, with the `clap` feature, the flag of the same name. So a new
//! option is added here once. It is outside the compatibility promise.

mod backend;
mod command;
mod files;
mod finding;
mod forms;
mod period;
mod service;
mod spec;

pub use backend::{KUBERNETES, KubernetesOptions};
pub use command::CommandOptions;
pub use files::FileOptions;
pub use finding::Finding;
pub use forms::{optional_size, optional_time};
pub use period::PeriodOptions;
pub use service::ServiceOptions;
pub use spec::SpecOptions;
