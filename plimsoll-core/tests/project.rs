//! The grants that a backend is given for a project's folder. The command's tests have the rest.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::fs;
use std::os::unix::fs::symlink;

use plimsoll_core::backend::Access;
use plimsoll_core::internal::outline;
use plimsoll_core::{Runner, Spec, Tier};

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

    let spec = Spec::new().project(&top).writable(&granted);
    let grants = outline(&Runner::new(Tier::Process), spec).await.unwrap().grants;
    let mut grants = Vec::from_iter(grants.iter().map(|g| (g.path().to_owned(), g.access())));
    grants.retain(|(path, _)| path.starts_with(&hidden));
    grants.sort_by(|a, b| a.0.cmp(&b.0));
    assert_eq!(
        grants,
        [(hidden, Access::Hidden), (granted, Access::Writable), (settings, Access::ReadOnly)]
    );
}
