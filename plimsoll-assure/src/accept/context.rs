//! What the steps share while one class is tested on one backend.

use std::sync::Arc;

use plimsoll_core::internal::{Bounds, Node, run_blocking};
use plimsoll_core::{Boundary, Control, ForkOptions, Runner, Sandbox, Spec, Tier};

use super::findings::StepResult;
use super::probe::{self, Origin, Probe};
use super::recording_backend::RecordingBackend;
use super::way::Way;
use crate::fingerprint::Fingerprint;
use crate::oversight::LogWriter;
use crate::policy::{Class, Policy};

pub(super) struct TestContext {
    pub(super) policy: Policy,
    pub(super) journal: Arc<LogWriter>,
    pub(super) class: Class,
    pub(super) bounds: Bounds,
    pub(super) backend: Arc<RecordingBackend>,
    pub(super) tier: Tier,
    pub(super) declared: Boundary,
    pub(super) runner: Runner,
    pub(super) on_node: Option<OnNode>,
}

/// For the test of one node of a cluster.
#[derive(Clone)]
pub(super) struct OnNode {
    pub(super) node: Node,
    /// A sentence on who can change it.
    pub(super) administrators: String,
}

impl TestContext {
    /// A sandbox of this spec, with the probe in it.
    pub(super) async fn open(&self, mut spec: Spec, way: Way) -> StepResult<Probe> {
        if let Some(disk) = self.class.disk {
            // The probe must fit, however small the class's scratch space is.
            spec = spec.disk(disk.max(2 * probe::PROGRAM.len() as u64));
        }
        // The probe is in the working folder, wherever the class starts its commands.
        spec = spec.cwd(".");
        match way {
            Way::Root => {
                if self.offers(&Control::WRITABLE_ROOT) {
                    spec = spec.writable_root();
                }
                if self.offers(&Control::USERS) {
                    spec = spec.user("root");
                }
                Probe::install(self.runner.session(spec).await?, way, None).await
            }
            Way::Template => {
                let template = self.runner.template(spec, [""; 0]).await?;
                let copy = template.session().await?;
                Probe::install(copy, way, Some(Origin::Template(template.into()))).await
            }
            Way::Fork => {
                let original = Probe::install(self.runner.session(spec).await?, way, None).await?;
                let copy = original.session.fork_with(ForkOptions::new().share_writable()).await?;
                Ok(Probe {
                    session: copy.into(),
                    way,
                    origin: Some(Origin::Session(original.session)),
                })
            }
            _ => Probe::install(self.runner.session(spec).await?, way, None).await,
        }
    }

    pub(super) fn offers(&self, control: &Control) -> bool {
        self.class.allows_on(&self.declared, control)
    }

    pub(super) async fn fingerprint(self: &Arc<Self>) -> StepResult<Fingerprint> {
        let mut declared = self.backend.declare().await?;
        if let Some(on) = &self.on_node {
            // The node is read again, since it may have been upgraded meanwhile.
            let today =
                self.backend.nodes().await?.into_iter().find(|node| node.name == on.node.name);
            declared = declared.in_cluster(Some(today.ok_or("the node can no longer be used")?));
        }
        self.blocking(move |t| {
            Ok(Fingerprint::take(&*t.policy.current()?, &t.bounds, &declared, &Default::default())?)
        })
        .await
    }

    pub(super) async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&TestContext) -> StepResult<T> + Send + 'static,
    ) -> StepResult<T> {
        let context = self.clone();
        run_blocking(move || Ok(work(&context))).await?
    }
}
