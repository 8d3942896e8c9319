//! Connections from the host to a sandbox's loopback.

mod connection;
mod forwarder;

pub use connection::Connection;
pub(crate) use connection::Connector;
pub(crate) use forwarder::{Forwarder, Listener};
