//! The reviewer's page.

cfg_if::cfg_if! {
    if #[cfg(target_os = "linux")] {
        mod access;
        mod accounts;
        mod chart;
        mod page;
        mod standing;
    }
}

use std::sync::Arc;

use plimsoll_core::internal::run_blocking;
use plimsoll_core::{Result, Sandbox};

use crate::Policy;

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
    let written = run_blocking(move || own.current()).await?;
    let mut classes = Vec::new();
    for class in &written.classes {
        classes.push(standing::ClassStanding::find(policy, &written, class, &backends).await?);
    }
    let policy = policy.clone();
    run_blocking(move || {
        let mut places = vec![
            ("the policy".to_owned(), policy.path().to_owned()),
            ("the audit log".to_owned(), written.log.path.clone()),
            ("the acceptance reports".to_owned(), written.state_dir.join("acceptance/latest")),
        ];
        places.extend(written.log.key.clone().map(|key| ("the signing key".to_owned(), key)));
        places.extend(std::env::current_exe().map(|own| ("Plimsoll itself".to_owned(), own)));
        places.extend(classes.iter().flat_map(|class| class.places.clone()));
        Ok(page::render(&policy, &written, &classes, &access::survey(places)).into_string())
    })
    .await
}
