//! What the caller allows: hosts, services and their secrets. Nothing here opens a connection.

pub(crate) mod address;
pub(crate) mod allow_list;
pub(crate) mod egress;
pub(crate) mod host_proxy;
pub(crate) mod path;
pub(crate) mod secret;
pub(crate) mod service;
pub(crate) mod trust;
