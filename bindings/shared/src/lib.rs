//! The library as calls by name, so that each language needs only a thin native module.
//!
//! A call has a target, a method, arguments in JSON, and byte strings that the JSON refers to as
//! `{"blob": INDEX}`. Its reply has JSON, byte strings, and perhaps a new target. The packages that are built on
//! this give all of that names and types. **This crate is internal.**
#![forbid(unsafe_code)]
#![allow(clippy::unit_arg, reason = "a method that returns nothing answers with null")]

mod arguments;
mod failure;
mod functions;
mod handle;
mod host;
mod object;
mod reply;
mod targets;
mod turn;

pub use failure::Spelling;
pub use handle::{Call, Handle, Reply};
pub use host::{runtime, shut_down};
