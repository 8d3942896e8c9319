//! The backends that the soak runs on. `PLIMSOLL_SOAK_BACKENDS` names others than the usual three.

use std::path::Path;
use std::sync::Arc;

use plimsoll::image::Store;
use plimsoll::{
    Control, Controls, Enforcement, ErrorKind, Plimsoll, Sandbox, Spec, Template, Tier,
};

use crate::backends::Setup;

pub(crate) struct Wall {
    pub(crate) tier: Tier,
    pub(crate) sandbox: Plimsoll,
    /// Whether the host can tell its sandboxes' processes apart, and kill them.
    pub(crate) is_in_sight: bool,
    pub(crate) template: Option<Template>,
    pub(crate) store: Store,
    controls: Controls,
}

impl Wall {
    /// Those that launch here. A name that is given twice gets twice the runs.
    pub(crate) async fn available(state: &Path, store: &Store) -> Vec<Arc<Wall>> {
        let named = std::env::var("PLIMSOLL_SOAK_BACKENDS");
        // gVisor's launch costs thirty times as much, so it gets half as many.
        let names = named.as_deref().unwrap_or("process,process,container,container,gvisor");
        let mut walls = Vec::new();
        for same in Vec::from_iter(names.split(',')).chunk_by(|one, next| one == next) {
            match Wall::open(same[0], state, store).await {
                Ok(wall) => walls.extend(std::iter::repeat_n(Arc::new(wall), same.len())),
                // One that is required fails its own checks.
                Err(error) => {
                    assert!(named.is_err() && error.kind() == ErrorKind::Unavailable, "{error}")
                }
            }
        }
        walls
    }

    async fn open(name: &str, state: &Path, store: &Store) -> plimsoll::Result<Wall> {
        let backend: Arc<dyn Sandbox> = match name {
            #[cfg(feature = "kubernetes")]
            "kubernetes" => Arc::new(plimsoll::KubernetesSandbox::new()),
            _ => Setup::default().backend(name, state),
        };
        let (tier, sandbox) =
            (backend.tier(), Plimsoll::builder(backend.tier()).backend(backend.clone()).build());
        sandbox.check().await.remove(0).outcome?;
        let controls = backend.declare().await?.controls().clone();
        let is_in_sight = tier < Tier::Vm && name != "kubernetes";
        let mut wall =
            Wall { tier, sandbox, is_in_sight, template: None, store: store.clone(), controls };
        if wall.has(&Control::TEMPLATES) {
            wall.template = Some(wall.sandbox.template(Spec::new(), ["json"]).await?);
        }
        Ok(wall)
    }

    pub(crate) fn has(&self, control: &Control) -> bool {
        self.controls.get(control) != Enforcement::Absent
    }
}
