//! Network access by allow-list, with credentials that stay outside the sandbox.
//!
//! The sandbox still has no route out. Its connections are tunnelled to a gateway in the host, which
//! proxies them to allowed hosts, and adds a [`Service`]'s secret on the way. The `plimsoll` crate has
//! this as `plimsoll::egress`, behind the `egress` feature.
//!
//! ```
//! # use plimsoll_core::Request;
//! # use plimsoll_egress::{Egress, Service};
//! # let token = "a token";
//! let crm = Service::new("crm", "https://crm.example.com/v1")?
//!     .allow("GET", "/contacts/*")?
//!     .secret("Authorization", "Bearer ", token)?
//!     .max_calls(50);
//! let network = Egress::new().allow_host("pypi.org")?.allow_host("*.pythonhosted.org")?.service(crm)?;
//! let request = Request::new("sh").args(["-c", "curl $CRM_URL/contacts/7"]).network(network);
//! # Ok::<(), plimsoll_core::Error>(())
//! ```
#![forbid(unsafe_code)]

mod context;
mod dns;
mod rules;
mod server;
mod service;
mod upstream;

pub use rules::egress::Egress;
pub use rules::service::Service;
