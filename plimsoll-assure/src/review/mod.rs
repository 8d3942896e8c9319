//! The reviewer's page.

cfg_if::cfg_if! {
    if #[cfg(target_os = "linux")] {
        mod access;
        mod accounts;
        mod chart;
        mod cluster;
        mod page;
        mod status;
    }
}

use std::sync::Arc;

use plimsoll_core::internal::run_blocking;
use plimsoll_core::{Result, Sandbox};

use crate::policy::Policy;

/// One self-contained HTML page: the floors, the latest acceptance results, and who can change them.
///
/// Whether a result still holds is judged against `backends`, as they are now. Nothing is launched.
pub async fn review_page(
    policy: &Policy,
    backends: impl IntoIterator<Item = Arc<dyn Sandbox>>,
) -> Result<String> {
    #[cfg(target_os = "linux")]
    return make_page(policy, Vec::from_iter(backends)).await;
    #[cfg(not(target_os = "linux"))]
    Err(crate::os::needs_linux("the reviewer's page"))
}

#[cfg(target_os = "linux")]
async fn make_page(policy: &Policy, backends: Vec<Arc<dyn Sandbox>>) -> Result<String> {
    let own = policy.clone();
    let snapshot = run_blocking(move || own.current()).await?;
    let mut classes = Vec::new();
    for class in &snapshot.classes {
        classes.push(status::ClassStatus::find(policy, &snapshot, class, &backends).await?);
    }
    let mut administrators = Vec::new();
    for backend in &backends {
        let mut statuses = classes.iter().flat_map(|class| &class.backends);
        if statuses.any(|status| status.backend == backend.name() && !status.nodes.is_empty()) {
            administrators.push(backend.administrators().await);
        }
    }
    let policy = policy.clone();
    run_blocking(move || {
        let mut places = vec![
            ("the policy".to_owned(), policy.path().to_owned()),
            ("the audit log".to_owned(), snapshot.log.path.clone()),
            ("the acceptance reports".to_owned(), snapshot.state_dir.join("acceptance/latest")),
        ];
        places.extend(snapshot.log.key.clone().map(|key| ("the signing key".to_owned(), key)));
        places.extend(std::env::current_exe().map(|own| ("Plimsoll itself".to_owned(), own)));
        places.extend(classes.iter().flat_map(|class| class.places.clone()));
        let access = access::survey(places);
        Ok(page::render(&policy, &snapshot, &classes, &access, &administrators).into_string())
    })
    .await
}
