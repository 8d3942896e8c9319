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

mod address;
mod broker;
mod dns;
mod echo;
mod gate;
mod host_proxy;
mod path;
mod proxy;
mod race;
mod reply;
mod rule;
mod scanner;
mod service;
mod upstream;

use std::any::Any;
use std::net::SocketAddrV4;
use std::sync::{Arc, Weak};

use host_proxy::{HostProxy, Proxy};
use plimsoll_core::backend::Instance;
use plimsoll_core::internal::{Gateway, RequestLog, SandboxGateway, network};
use plimsoll_core::{Error, Network, Result};
use rule::{Destination, OWN_NAMES, Rule};
pub use service::Service;

/// The hosts and services that code may reach. Give it to `Spec::network` or `Request::network`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Egress {
    rules: Vec<Rule>,
    services: Vec<Service>,
    host_proxy: Option<Arc<HostProxy>>,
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

    fn proxy_for(&self, destination: &Destination, is_plain_http: bool) -> Option<&Proxy> {
        self.host_proxy.as_ref()?.route(destination, is_plain_http)
    }

    fn allows(&self, destination: &Destination) -> bool {
        self.rules.iter().any(|rule| rule.allows(destination))
    }
}

impl From<Egress> for Network {
    fn from(egress: Egress) -> Network {
        network(Arc::new(egress))
    }
}

impl Gateway for Egress {
    fn variables(&self, address: SocketAddrV4) -> Vec<(String, String)> {
        // The sandbox's own servers are reached directly, unless a rule means the host's by that name.
        let is_listed = |name: &&str| self.rules.iter().any(|rule| rule.is_bypassed_by(name));
        let own = OWN_NAMES.into_iter().filter(|name| !is_listed(name));
        let direct = own.fold(address.ip().to_string(), |list, name| format!("{list},{name}"));
        let proxy = format!("http://{address}");
        // curl reads only some in lower case, and others read only upper case.
        let usual =
            [("http_proxy", &proxy), ("https_proxy", &proxy), ("no_proxy", &direct)].into_iter();
        let usual = usual.flat_map(|(name, value)| {
            [name.into(), name.to_uppercase()].map(|n| (n, value.clone()))
        });
        let services =
            self.services.iter().map(|s| (s.variable.clone(), format!("{proxy}/{}", s.name)));
        usual.chain([("NODE_USE_ENV_PROXY".into(), "1".into())]).chain(services).collect()
    }

    fn narrowed(&self, asked: &dyn Gateway) -> std::result::Result<Network, String> {
        let asked: &Egress = (asked as &dyn Any).downcast_ref().ok_or("that network")?;
        if let Some(service) = asked.services.first() {
            return Err(format!("a service of the request's own ({:?})", service.name));
        }
        if asked.host_proxy.is_some() && self.host_proxy.is_none() {
            return Err("the host's proxy, which needs `host_proxy = true`".into());
        }
        match asked.rules.iter().find(|own| !self.rules.iter().any(|rule| rule.covers(own))) {
            Some(rule) => Err(format!("the host {rule}")),
            None => Ok(Egress { rules: asked.rules.clone(), ..self.clone() }.into()),
        }
    }

    fn open(
        self: Arc<Self>,
        address: SocketAddrV4,
        log: Arc<dyn RequestLog>,
        sandbox: Option<Weak<dyn Instance>>,
    ) -> Arc<dyn SandboxGateway> {
        Arc::new(gate::OpenGate::new(self, address, log, sandbox))
    }
}
