//! A backend whose sandboxes are the host's end of a channel, with a script at the other end.

use plimsoll_core::backend::{Admitted, Instance, async_trait};
use plimsoll_core::{Boundary, Control, Enforcement, Result, Sandbox, Tier};
use plimsoll_supervisor::pod::{Loss, Pod, PodChannel, PodStream, PodTerms};
use plimsoll_supervisor::wire::{CHUNK, Kernel, Observation, Plan, ToPod, Wire};
use plimsoll_supervisor::{Checkpointer, Environment, Saved, host_end};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;

use super::script::{Script, started};

/// What the caller does with the sandbox.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    Run,
    RunInPod,
    Terminal,
    Files,
    Port,
    Snapshot,
    Fork,
    ForkWithMemory,
    Template,
}

/// In the order of their numbers.
pub(super) const USES: [Use; 9] = [
    Use::Run,
    Use::RunInPod,
    Use::Terminal,
    Use::Files,
    Use::Port,
    Use::Snapshot,
    Use::Fork,
    Use::ForkWithMemory,
    Use::Template,
];

/// A copy of a sandbox plays the same script.
pub(super) struct Hostile {
    purpose: Use,
    script: Script,
}

/// Stands in for the runtime and for the API server.
struct Outside;

impl Hostile {
    pub(super) fn new(purpose: Use, script: &[u8]) -> Hostile {
        let (is_in_pod, is_hurried) = (purpose == Use::RunInPod, purpose == Use::Snapshot);
        // Nothing has run before a template's Python, so the supervisor starts that as it should.
        let mut bytes = if purpose == Use::Template { started(1) } else { Vec::new() };
        bytes.extend(script);
        Hostile { purpose, script: Script { bytes, is_in_pod, is_hurried } }
    }
}

#[async_trait]
impl Sandbox for Hostile {
    fn name(&self) -> &str {
        "hostile"
    }

    fn tier(&self) -> Tier {
        Tier::Process
    }

    async fn declare(&self) -> Result<Boundary> {
        let controls = [
            Control::EGRESS,
            Control::DISK,
            Control::TERMINAL,
            Control::DAEMONS,
            Control::EXPLAIN,
            Control::FILE_ACCESS,
            Control::PORTS,
            Control::SNAPSHOTS,
            Control::FORKS,
            Control::TEMPLATES,
        ];
        let memory = (self.purpose == Use::ForkWithMemory).then_some(Control::MEMORY_FORKS);
        Ok(Boundary::new(Tier::Process, "1")
            .with_controls(controls.into_iter().chain(memory), Enforcement::Enforced))
    }

    async fn open(&self, admitted: Admitted) -> Result<Box<dyn Instance>> {
        let ((near, far), boundary) = (tokio::io::duplex(CHUNK), self.declare().await?);
        tokio::spawn(self.script.clone().play(far));
        if !self.script.is_in_pod {
            return Ok(host_end(near, &admitted, boundary, (Box::new(Outside), observation())));
        }
        let mut channel = PodChannel::new(relay(near), Outside);
        channel.hello().await?;
        channel.apply(&Plan::default()).await?;
        let terms = PodTerms { boundary, environment: Environment::default(), is_emulated: false };
        Ok(channel.into_instance(&admitted, terms))
    }
}

/// Passes on what the script sends in pieces that split its frames, and gives it the host's side of the channel.
fn relay(script: DuplexStream) -> PodStream {
    let ((to_host, incoming), (outgoing, mut from_host)) = (mpsc::channel(1), mpsc::channel(1));
    let (mut from_script, mut to_script) = tokio::io::split(script);
    tokio::spawn(async move {
        let mut piece = [0; 23];
        while let Ok(count @ 1..) = from_script.read(&mut piece).await
            && to_host.send(piece[..count].to_vec()).await.is_ok()
        {}
    });
    tokio::spawn(async move {
        while let Some(frames) = from_host.recv().await {
            let mut rest = Vec::as_slice(&frames);
            while let Some(_length) = u32::take(&mut rest) {
                if let ToPod::Channel { bytes } = ToPod::take(&mut rest).unwrap() {
                    // The script may have hung up.
                    let _ = to_script.write_all(&bytes).await;
                }
            }
        }
    });
    PodStream { incoming, outgoing }
}

pub(super) fn observation() -> Observation {
    Observation {
        kernel: Kernel { release: "6".into(), version: "1".into() },
        uid: 1,
        capabilities: 0,
        no_new_privileges: true,
        filtered: true,
        root_closed: true,
        is_traced: false,
        surroundings: None,
        sockets: None,
    }
}

#[async_trait]
impl Checkpointer for Outside {
    async fn save(&self) -> Saved {
        Saved { state: Ok(Box::new(())), channel: None }
    }
}

#[async_trait]
impl Pod for Outside {
    async fn find_loss(&self, _: bool) -> Loss {
        Loss { is_out_of_memory: false, cause: "it is gone".into() }
    }

    async fn delete(&self) -> Result<()> {
        Ok(())
    }

    fn abandon(&self) {}
}
