//! A sandbox's ports, as the host sees them.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::network::GATEWAY_ADDRESS;
use crate::error::{Error, Result};
use crate::text::clip;

/// A port of a sandbox's loopback, and where the host is to listen for it.
///
/// ```
/// # use plimsoll_core::PortMapping;
/// assert_eq!("8080:3000".parse::<PortMapping>()?, PortMapping::new(3000).host_port(8080));
/// # Ok::<(), plimsoll_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PortMapping {
    pub(crate) host: SocketAddr,
    pub(crate) port: u16,
}

/// A port that the host listens on, for a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PublishedPort {
    /// Where the host listens.
    pub address: SocketAddr,
    /// The port in the sandbox that its connections go to.
    pub port: u16,
}

impl PortMapping {
    /// The host listens on the same port of its own 127.0.0.1.
    pub fn new(port: u16) -> PortMapping {
        PortMapping { host: (Ipv4Addr::LOCALHOST, port).into(), port }
    }

    /// The host listens on this port instead. With 0 it picks a free one.
    #[must_use]
    pub fn host_port(mut self, port: u16) -> PortMapping {
        self.host.set_port(port);
        self
    }

    /// The host listens on this address instead. Whoever can reach it can reach the code's server.
    #[must_use]
    pub fn host_address(mut self, address: impl Into<IpAddr>) -> PortMapping {
        self.host.set_ip(address.into());
        self
    }
}

/// Checks a port of the sandbox that the host is to connect to.
pub(crate) fn validate_port(port: u16, has_gateway: bool) -> Result<()> {
    if port == 0 {
        return Err(Error::invalid("no server listens on port 0: give a port from 1 to 65535"));
    }
    // Whoever reached the gateway could use the sandbox's allow-list and its secrets.
    if has_gateway && port == GATEWAY_ADDRESS.port() {
        let why = format!("port {port} is the sandbox's gateway: let the server listen on another");
        return Err(Error::invalid(why));
    }
    Ok(())
}

impl From<u16> for PortMapping {
    fn from(port: u16) -> PortMapping {
        PortMapping::new(port)
    }
}

/// Reads `PORT`, `HOST_PORT:PORT` or `ADDRESS:HOST_PORT:PORT`. An IPv6 address stands in brackets.
impl FromStr for PortMapping {
    type Err = Error;

    fn from_str(text: &str) -> Result<PortMapping> {
        let invalid = || {
            Error::invalid(format!(
                "{:?} is no port to publish: write PORT, HOST_PORT:PORT or ADDRESS:HOST_PORT:PORT, such as \
                 3000, 8080:3000 or 0.0.0.0:8080:3000",
                clip(text, 100)
            ))
        };
        let text = text.trim();
        let (host, port) = text.rsplit_once(':').unwrap_or((text, text));
        let mapping = PortMapping::new(port.parse().map_err(|_| invalid())?);
        match host.parse() {
            Ok(host_port) => Ok(mapping.host_port(host_port)),
            Err(_) => Ok(PortMapping { host: host.parse().map_err(|_| invalid())?, ..mapping }),
        }
    }
}

impl TryFrom<String> for PortMapping {
    type Error = Error;

    fn try_from(text: String) -> Result<PortMapping> {
        text.parse()
    }
}

impl From<PortMapping> for String {
    fn from(mapping: PortMapping) -> String {
        mapping.to_string()
    }
}

impl fmt::Display for PortMapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
