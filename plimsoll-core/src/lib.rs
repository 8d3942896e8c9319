//! The vocabulary of Plimsoll, its floor checks, and the traits that a backend implements.
//!
//! Programs that run code depend on the `plimsoll` crate, which re-exports these types and brings the
//! backends. A backend of your own needs only this crate: see [`backend`].
#![forbid(unsafe_code)]

// Each module imports only from those before it. The blank lines keep rustfmt from sorting them.
mod error;

mod os;

mod text;

mod isolation;

mod request;

#[cfg(feature = "terminal")]
pub mod terminal;

mod drivers;

mod outcome;

mod resolve;

pub mod backend;

mod hooks;

mod archive;

mod launch;

mod session;

mod pool;

mod runner;

mod template;

#[doc(hidden)]
pub mod internal;

pub use backend::sandbox::{Output, Sandbox};
#[doc(hidden)]
pub use error::Message as __Message;
pub use error::{Error, ErrorKind, PassedOver, Result, Setting};
pub use hooks::{Observer, Refusal};
pub use isolation::{
    Boundary, Control, Controls, Danger, Enforcement, Fix, Floor, Note, NoteKind, Tier,
};
pub use outcome::{
    CollectedFile, Evaluation, ExecutionResult, RichOutput, Termination, Uncollected, Usage,
};
pub use pool::{Pool, PoolConfig};
pub use request::{
    Cell, Command, Entry, EntryKind, Explain, ForkOptions, Image, Language, Network,
    NetworkRequest, PortMapping, PublishedPort, Request, Script, Snapshot, Spec, Storage,
    TerminalSize, Toolchain,
};
pub use runner::{Check, Runner};
pub use session::{Child, Connection, Controller, Job, Killer, Lines, Session, Stdin};
pub use template::Template;
