//! A session's methods for the ports of its sandbox.

use std::sync::Arc;

use super::handle::Session;
use super::network::{Connection, Connector, Listener};
use crate::error::Result;
use crate::hooks::Crossing;
use crate::os::lock;
use crate::request::{PortMapping, PublishedPort};

impl Session {
    /// Connects to a server of the code's, on this port of the sandbox's own loopback.
    ///
    /// Under a policy, the class must list the port in `publish`.
    pub async fn connect(&self, port: u16) -> Result<Connection> {
        let allowed = async {
            let _busy = self.expiry.busy()?;
            self.connector().check(port)?;
            if let Some(bounds) = self.observers.bounds()? {
                bounds.allow_port(port)?;
            }
            self.observers.cross(Crossing::Port { port, address: None }).await
        };
        self.observed(allowed.await).await?;
        self.connector().connect(port).await
    }

    /// Listens on the host, and passes each connection to a port of the sandbox, until the session ends.
    ///
    /// The server may start later: until then, connections are reset. It has the needs of
    /// [`connect`](Session::connect), and gives the code no way to open a connection of its own.
    ///
    /// ```no_run
    /// # use plimsoll_core::{Command, PortMapping, Session};
    /// # async fn example(session: Session) -> plimsoll_core::Result<()> {
    /// let server = session.background(Command::new("python3").args(["-m", "http.server"])).await?;
    /// server.wait_for_port(8000, std::time::Duration::from_secs(10)).await?;
    /// let published = session.publish(PortMapping::new(8000).host_port(0)).await?;
    /// println!("http://{}", published.address);
    /// # Ok(()) }
    /// ```
    pub async fn publish(&self, mapping: impl Into<PortMapping>) -> Result<PublishedPort> {
        let mapping = mapping.into();
        let published = async {
            let _busy = self.expiry.busy()?;
            self.connector().check(mapping.port)?;
            if let Some(bounds) = self.observers.bounds()? {
                bounds.allow_mapping(mapping)?;
            }
            self.forward(Listener::bind(mapping)?).await
        };
        self.observed(published.await).await
    }

    /// The ports that the host listens on for this sandbox, oldest first.
    pub fn published(&self) -> Vec<PublishedPort> {
        if self.expiry.clock().is_closed() {
            return Vec::new();
        }
        lock(&self.forwarders).iter().map(|forwarder| forwarder.published).collect()
    }

    /// Stops listening for this port of the sandbox, and ends the connections that came that way.
    pub async fn unpublish(&self, port: u16) {
        let stopping: Vec<_> = lock(&self.forwarders)
            .extract_if(.., |forwarder| forwarder.published.port == port)
            .collect();
        for forwarder in stopping {
            forwarder.stop().await;
        }
    }

    /// Serves a port that the class allows.
    pub(crate) async fn forward(&self, listener: Listener) -> Result<PublishedPort> {
        let published @ PublishedPort { port, address } = listener.published;
        self.observers.cross(Crossing::Port { port, address: Some(address) }).await?;
        lock(&self.forwarders).push(listener.forward(self.connector()));
        Ok(published)
    }

    pub(super) fn connector(&self) -> Connector {
        Connector {
            instance: Arc::downgrade(&self.instance),
            clock: self.expiry.clock(),
            has_gateway: self.spec.network.is_some(),
            audit: self.observers.audit.clone(),
        }
    }
}
