//! The vocabulary of Plimsoll, its floor checks, and the traits that a backend implements.
//!
//! Programs that run code depend on the `plimsoll` crate, which re-exports these types and brings the
//! backends. A backend of your own needs only this crate: see [`backend`].
#![forbid(unsafe_code)]

mod admission;
mod audit;
mod boundary;
mod capacity;
mod capture;
mod cells;
mod child;
mod command;
mod control;
mod danger;
mod defaults;
mod error;
mod files;
mod floor;
mod grant;
mod guard;
mod hide;
mod image;
mod intake;
#[doc(hidden)]
pub mod internal;
mod job;
mod lease;
mod limits;
mod message;
mod network;
mod note;
mod observer;
mod pool;
mod python;
mod record;
mod removals;
mod request;
mod result;
mod runner;
mod sandbox;
mod selection;
mod session;
mod setting;
mod spec;
mod termination;
mod tier;
mod usage;

pub use boundary::Boundary;
pub use cells::{Cell, Evaluation, Language};
pub use child::{Child, Killer, Stdin};
pub use command::Command;
pub use control::{Control, Controls, Enforcement};
pub use danger::Danger;
pub use error::{Error, ErrorKind, PassedOver, Result};
pub use files::{CollectedFile, Entry, EntryKind, Uncollected};
pub use floor::Floor;
pub use image::Image;
pub use job::Job;
pub use network::{Network, NetworkRequest};
pub use note::{Note, NoteKind};
pub use observer::{Observer, Refusal};
pub use pool::{Pool, PoolConfig};
pub use request::Request;
pub use result::ExecutionResult;
pub use runner::{Check, Runner};
pub use sandbox::{Output, Sandbox};
pub use session::Session;
pub use setting::Setting;
pub use spec::Spec;
pub use termination::Termination;
pub use tier::Tier;
pub use usage::Usage;

/// What a backend needs besides [`Sandbox`]. Callers who only run code need none of it.
pub mod backend {
    pub use async_trait::async_trait;

    pub use crate::admission::Admitted;
    pub use crate::files::Name;
    pub use crate::grant::{Access, Grant};
    pub use crate::limits::Limits;
    pub use crate::sandbox::{Exit, Instance, Process, Tunnel};
}
