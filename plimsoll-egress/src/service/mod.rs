//! The credential broker: calls a service with its secret, and keeps that secret out of the reply.

pub(crate) mod broker;
pub(crate) mod reply;
pub(crate) mod scanner;
