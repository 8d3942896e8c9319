//! What a caller asks for. These are values only.

mod cell;
mod command;
mod defaults;
mod entry;
mod gateway;
mod grant;
mod image;
mod lifetimes;
mod limits;
mod network;
mod network_request;
mod one_shot;
mod spec;
mod transfers;

pub use cell::{Cell, Language};
pub use command::Command;
pub(crate) use defaults::Defaults;
pub use entry::{Entry, EntryKind, Name};
pub use gateway::{Loopback, RequestLog, SandboxGateway, Tunnel};
pub use grant::{Access, Grant};
pub(crate) use grant::{GrantIndex, is_missing, lookup_failed, sort_grants};
pub use image::Image;
pub(crate) use lifetimes::Lifetimes;
pub use limits::Limits;
pub(crate) use network::GATEWAY_ADDRESS;
pub use network::{Gateway, Network};
pub use network_request::NetworkRequest;
pub use one_shot::Request;
pub use spec::Spec;
pub(crate) use transfers::{Input, MAX_ENTRIES, Transfers};
