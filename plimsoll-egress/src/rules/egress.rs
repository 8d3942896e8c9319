//! All that one sandbox may reach.

use std::sync::Arc;

use plimsoll_core::{Error, Result};

use crate::rules::allow_list::{Destination, Rule};
use crate::rules::host_proxy::{HostProxy, Proxy};
use crate::rules::service::Service;

/// The hosts and services that code may reach. Give it to `Spec::network` or `Request::network`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Egress {
    pub(crate) rules: Vec<Rule>,
    pub(crate) services: Vec<Service>,
    pub(crate) host_proxy: Option<Arc<HostProxy>>,
}

impl Egress {
    /// Allows nothing yet.
    pub fn new() -> Egress {
        Egress::default()
    }

    /// Allows `HOST` on ports 80 and 443, or `HOST:PORT`. `*.example.com` stands for its subdomains.
    ///
    /// A name that resolves to a loopback, private or link-local address is still refused, unless that
    /// address is allowed too.
    pub fn allow_host(mut self, host: &str) -> Result<Egress> {
        let rules = Rule::parse(host)
            .map_err(|why| Error::invalid(format!("cannot allow {host:?}: {why}")))?;
        self.rules.extend(rules);
        Ok(self)
    }

    /// Adds a service. Its name and its variable must be its own.
    pub fn service(mut self, service: Service) -> Result<Egress> {
        let name = &service.name;
        if self
            .services
            .iter()
            .any(|other| other.name == *name || other.variable == service.variable)
        {
            return Err(Error::invalid(format!(
                "another service has the name or variable of {name:?}"
            )));
        }
        if service.allowed.is_empty() {
            return Err(Error::invalid(format!(
                "the service {name:?} allows nothing: allow a method and a path"
            )));
        }
        self.services.push(service);
        Ok(self)
    }

    /// Connects through the proxy that this process's `http_proxy`, `https_proxy`, `all_proxy` and
    /// `no_proxy` name now. If they name none, it connects directly. A proxy that it cannot use, such as
    /// a SOCKS proxy, is an error.
    ///
    /// The allow-list still decides. But the proxy resolves names itself, so it must keep an allowed name
    /// from leading to a private address.
    pub fn host_proxy(mut self) -> Result<Egress> {
        let variable = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        self.host_proxy = Some(HostProxy::read(variable)?);
        Ok(self)
    }

    pub(crate) fn proxy_for(
        &self,
        destination: &Destination,
        is_plain_http: bool,
    ) -> Option<&Proxy> {
        self.host_proxy.as_ref()?.route(destination, is_plain_http)
    }

    pub(crate) fn allows(&self, destination: &Destination) -> bool {
        self.rules.iter().any(|rule| rule.allows(destination))
    }
}
