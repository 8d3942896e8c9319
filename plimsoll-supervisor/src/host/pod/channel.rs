//! From a pod's stream to an open sandbox: the pod says what it is, gets its plan, and says what came of that.

use std::time::Duration;

use plimsoll_core::backend::{Admitted, Instance};
use plimsoll_core::internal::timeout;
use plimsoll_core::{Boundary, Error, ErrorKind, Result, Setting, message};
use tokio::io::{AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf};

use super::link::{LinkOwner, Pod, PodStream};
use super::monitor::PodMonitor;
use crate::channel::{
    Copying, Environment, FrameReader, HostSide, RemoteInstance, Teardown, Violation,
};
use crate::host::launch::{handshake, spawn_error};
use crate::host::mounts::{SCRATCH, foreign_names};
use crate::wire::{self, GuestMessage, Observation, Plan, PodFacts};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);

/// A pod that has run none of the caller's code. Dropping it ends the pod.
pub struct PodChannel {
    link: LinkOwner,
    from: FrameReader<ReadHalf<DuplexStream>>,
    to: WriteHalf<DuplexStream>,
}

/// What a backend has made of a pod.
#[derive(Debug)]
pub struct PodTerms {
    /// What was observed.
    pub boundary: Boundary,
    /// What each command starts with.
    pub environment: Environment,
    /// Whether the kernel is gVisor's.
    pub is_emulated: bool,
}

impl PodChannel {
    /// Starts the heartbeat.
    pub fn new(stream: PodStream, pod: impl Pod + 'static) -> PodChannel {
        let (link, channel) = LinkOwner::start(stream, Box::new(pod));
        let (from, to) = tokio::io::split(channel);
        PodChannel { link, from: FrameReader::new(from), to }
    }

    /// What the pod's first process sees.
    pub async fn hello(&mut self) -> Result<PodFacts> {
        match self.next().await? {
            GuestMessage::HelloFromPod { facts } => Ok(facts),
            _ => Err(self.not_ready("answered out of turn")),
        }
    }

    /// Has the plan applied, and returns what the confined process sees.
    pub async fn apply(&mut self, plan: &Plan) -> Result<Observation> {
        let mut bytes = Vec::new();
        wire::frame(plan, &mut bytes);
        // If the pod is gone, reading finds that out.
        let _ = self.to.write_all(&bytes).await;
        match self.next().await? {
            GuestMessage::Ready { sight } => Ok(sight),
            GuestMessage::Failed { failure } => Err(spawn_error::failed(&failure)),
            _ => Err(self.not_ready("answered out of turn")),
        }
    }

    /// Ends and deletes the pod.
    pub async fn close(self) -> Result<()> {
        self.link.remove().await
    }

    /// The open sandbox.
    pub fn into_instance(self, admitted: &Admitted, terms: PodTerms) -> Box<dyn Instance> {
        let PodTerms { boundary, environment, is_emulated } = terms;
        let limits = admitted.limits();
        let host_side = HostSide {
            monitor: Box::new(PodMonitor::new(self.link.0.clone(), limits.clone(), is_emulated)),
            teardown: Box::new(self.link),
            explain: spawn_error::explain_in_pod,
            explainer: None,
            copying: Copying {
                skipped: foreign_names(std::iter::empty()),
                disk: limits.disk(),
                ..Copying::default()
            },
        };
        Box::new(RemoteInstance::new(
            self.from,
            self.to,
            boundary,
            environment,
            SCRATCH[0].into(),
            host_side,
            admitted.gateway().is_some(),
        ))
    }

    async fn next(&mut self) -> Result<GuestMessage> {
        match timeout(HANDSHAKE_TIMEOUT, self.from.next()).await {
            Some(Ok(Some(message))) => Ok(message),
            Some(Err(Violation::OtherVersion(theirs))) => Err(handshake::other_version(theirs)),
            Some(_) => Err(self.not_ready("ended before it was ready")),
            None => Err(self.not_ready("did not come up in time")),
        }
    }

    /// `what` is worded to follow "the sandbox".
    fn not_ready(&self, what: &str) -> Error {
        match self.link.0.loss.get() {
            Some(loss) if loss.is_out_of_memory => Error::invalid_setting(message![
                "the sandbox cannot start in so little memory: raise ",
                Setting::MEMORY
            ]),
            loss => {
                let cause = loss.map(|loss| format!(": {}", loss.cause)).unwrap_or_default();
                Error::new(ErrorKind::SetupFailed, format!("the sandbox {what}{cause}"))
            }
        }
    }
}
