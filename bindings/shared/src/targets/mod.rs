//! The methods of each kind of object.

mod child;
mod connection;
mod job;
mod pool;
mod runner;
mod session;
mod template;

pub(crate) use runner::Runner;
