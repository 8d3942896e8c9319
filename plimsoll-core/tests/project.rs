//! The grants that a backend is given for a project's folder. The command's tests have the rest.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use plimsoll_core::backend::{Access, Admitted, Instance, async_trait};
use plimsoll_core::{Boundary, Control, Enforcement, Error, Result, Runner, Sandbox, Spec, Tier};

/// It opens nothing.
#[derive(Default)]
struct Recorder(OnceLock<Vec<(PathBuf, Access)>>);

#[async_trait]
impl Sandbox for Recorder {
    fn name(&self) -> &str {
        "recorder"
    }

    fn tier(&self) -> Tier {
        Tier::Process
    }

    async fn declare(&self) -> Result<Boundary> {
        let controls = [
            Control::PROJECTS,
            Control::READ_ONLY_GRANTS,
            Control::WRITABLE_GRANTS,
            Control::NESTED_GRANTS,
            Control::HIDDEN_PATHS,
        ];
        Ok(Boundary::new(Tier::Process, "none").with_controls(controls, Enforcement::Enforced))
    }

    async fn open(&self, admitted: Admitted) -> Result<Box<dyn Instance>> {
        let grants = admitted.grants().iter().map(|grant| (grant.path().into(), grant.access()));
        self.0.get_or_init(|| grants.collect());
        Err(Error::invalid("it only notes the grants"))
    }
}

#[tokio::test]
async fn a_link_from_a_protected_name_shows_nothing_in_a_hidden_folder() {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    let [hidden, key, granted, settings] =
        [".ssh", ".ssh/key", ".ssh/granted", ".ssh/granted/settings"].map(|name| top.join(name));
    fs::create_dir_all(&settings).unwrap();
    fs::write(&key, "secret").unwrap();
    symlink(&key, top.join(".envrc")).unwrap();
    symlink(&settings, top.join(".vscode")).unwrap();

    let recorder = Arc::<Recorder>::default();
    let runner = Runner::new(Tier::Process).backend(recorder.clone());
    runner.session(Spec::new().project(&top).writable(&granted)).await.unwrap_err();
    let mut grants = recorder.0.get().unwrap().clone();
    grants.retain(|(path, _)| path.starts_with(&hidden));
    grants.sort_by(|a, b| a.0.cmp(&b.0));
    assert_eq!(
        grants,
        [(hidden, Access::Hidden), (granted, Access::Writable), (settings, Access::ReadOnly)]
    );
}
