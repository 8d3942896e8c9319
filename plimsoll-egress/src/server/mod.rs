//! The HTTP server that a sandbox talks to, and how core starts one for an [`Egress`].

mod connection;
mod proxy;

use std::any::Any;
use std::net::SocketAddrV4;
use std::sync::Arc;

use plimsoll_core::Network;
use plimsoll_core::internal::{Gateway, Loopback, RequestLog, SandboxGateway, network};

use crate::context::GatewayState;
use crate::rules::allow_list::OWN_NAMES;
use crate::rules::egress::Egress;

impl From<Egress> for Network {
    fn from(egress: Egress) -> Network {
        network(Arc::new(egress))
    }
}

impl Gateway for Egress {
    fn variables(&self, address: SocketAddrV4) -> Vec<(String, String)> {
        // The sandbox's own servers are reached directly, unless a rule means the host's by that name.
        let is_listed = |name: &&str| self.rules.iter().any(|rule| rule.is_bypassed_by(name));
        let mut direct = address.ip().to_string();
        for name in OWN_NAMES.into_iter().filter(|name| !is_listed(name)) {
            direct += &format!(",{name}");
        }
        let proxy = format!("http://{address}");
        let mut variables = Vec::new();
        // curl reads some of these only in lower case, and other clients read only upper case.
        for (name, value) in
            [("http_proxy", &proxy), ("https_proxy", &proxy), ("no_proxy", &direct)]
        {
            variables.push((name.to_owned(), value.clone()));
            variables.push((name.to_uppercase(), value.clone()));
        }
        variables.push(("NODE_USE_ENV_PROXY".into(), "1".into()));
        for service in &self.services {
            variables.push((service.variable.clone(), format!("{proxy}/{}", service.name)));
        }
        variables
    }

    fn narrowed(&self, asked: &dyn Gateway) -> Result<Network, String> {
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
        sandbox: Option<Arc<dyn Loopback>>,
    ) -> Arc<dyn SandboxGateway> {
        Arc::new(GatewayState::new(self, address, log, sandbox))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::host_proxy::HostProxy;

    #[test]
    fn a_request_keeps_the_proxy_of_its_class_and_cannot_add_one() {
        let variable = |name: &str| (name == "all_proxy").then(|| "p:1".to_owned());
        let proxied = Egress { host_proxy: HostProxy::read(variable).ok(), ..Egress::new() };
        assert!(Egress::new().narrowed(&proxied).unwrap_err().contains("host_proxy"));
        assert!(format!("{:?}", proxied.narrowed(&Egress::new()).unwrap()).contains("HostProxy"));
    }
}
