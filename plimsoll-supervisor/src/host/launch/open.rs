//! The order of a launch: prepare, send the plan, shake hands, and hand the sandbox to the channel.

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use plimsoll_core::backend::{Admitted, Instance};
use plimsoll_core::internal::run_blocking;
use plimsoll_core::{Control, Enforcement, Error, Explain, Result};

use super::builder::Launch;
use super::checkpoint::saved_sandbox;
use super::handshake::Connected;
use super::wall_builder::WallBuilder;
use super::{saved_python, spawn_error};
use crate::channel::{Copying, HostSide, RemoteInstance, Teardown};
use crate::host::error::failed;
use crate::host::explain::WallExplainer;
use crate::host::monitor::link::MonitorLink;
use crate::host::monitor::local::LocalMonitor;
use crate::host::state::writers::Writers;
use crate::host::survey::Host;
use crate::wire::PythonFile;

impl Launch {
    /// Builds a wall, and observes it.
    pub async fn open<W: WallBuilder>(
        host: &Arc<Host>,
        admitted: Admitted,
        mut wall: W,
    ) -> Result<Box<dyn Instance>> {
        let mut launch = Launch::new(host, admitted);
        let prepared = run_blocking(move || {
            launch.host.sweep();
            let channel = wall.prepare(&mut launch).and_then(|()| launch.send_plan());
            launch.writers =
                Writers::new(&launch.host.state, launch.admitted.grants(), W::HAS_PRIVATE_LOCKS);
            Ok((wall, launch, channel))
        });
        let (mut wall, mut launch, channel) = prepared.await.map_err(Error::nothing_ran)?;
        let connected = match channel {
            Ok(channel) => launch.connect(&mut wall, channel).await,
            Err(error) => Err(error),
        };
        match connected {
            Ok((connected, link)) => Ok(Box::new(launch.into_instance(wall, connected, link))),
            Err(error) => {
                // The first failure is the one to report.
                let _ = launch.resources.remove().await;
                Err(error.nothing_ran())
            }
        }
    }

    /// Connects to the supervisor, and to the monitor if any limit is polled.
    async fn connect(
        &mut self,
        wall: &mut impl WallBuilder,
        channel: UnixStream,
    ) -> Result<(Connected, Option<MonitorLink>)> {
        let connected = self.handshake(wall, channel).await?;
        let socket = self.to_monitor.take().filter(|_| self.monitor.needs_monitor());
        let link = socket.map(MonitorLink::new).transpose();
        Ok((connected, link.map_err(|cause| failed("listen to the monitor", cause))?))
    }

    fn into_instance(
        self,
        wall: impl WallBuilder,
        connected: Connected,
        link: Option<MonitorLink>,
    ) -> RemoteInstance {
        let Connected { boundary, observation, from, to } = connected;
        let (checkpointer, grant_writer) = wall.into_copiers();
        let is_written = matches!(self.plan.python_file, Some(PythonFile::Write { .. }));
        let written = self.python_file.filter(|_| is_written);
        let copying = Copying {
            take_python: written.map(|file| Box::new(move || saved_python::seal(&file)) as _),
            skipped: self.foreign_names,
            disk: self.admitted.limits().disk(),
            checkpointer: checkpointer.map(|checkpointer| (checkpointer, observation)),
            grant_writer,
        };
        let is_private = boundary.controls().get(&Control::PRIVATE_VIEW) != Enforcement::Absent;
        let explainer = WallExplainer::new(&self.admitted, &self.plan, is_private);
        let host_side = HostSide {
            explainer: explainer.map(|explainer| Arc::new(explainer) as _),
            monitor: Box::new(LocalMonitor::new(self.monitor, link, self.writers)),
            teardown: Box::new(self.resources),
            explain: match self.admitted.explain() {
                Some(Explain::ForModel) => spawn_error::explain_to_model,
                _ => spawn_error::explain,
            },
            copying,
        };
        let has_gateway = self.plan.gateway.is_some();
        let instance = RemoteInstance::new(
            from,
            to,
            boundary,
            self.environment,
            self.plan.work,
            host_side,
            has_gateway,
        );
        if let Some(saved) = saved_sandbox(&self.admitted) {
            instance.thaw(saved, self.plan.machine.map(|machine| machine.seed).unwrap_or_default());
        }
        instance
    }
}
