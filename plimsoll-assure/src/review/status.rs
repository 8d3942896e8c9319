//! Where each class stands today, on each backend that may serve it.

use std::path::PathBuf;
use std::sync::Arc;

use plimsoll_core::internal::run_blocking;
use plimsoll_core::{Result, Sandbox, Tier};

use crate::accept::recording_backend;
use crate::gate;
use crate::policy::{Class, Policy, PolicySnapshot};
use crate::report::Report;

pub(super) struct ClassStatus {
    pub(super) class: Class,
    pub(super) backends: Vec<BackendStatus>,
    /// The runtimes and images that it depends on.
    pub(super) places: Vec<(String, PathBuf)>,
}

pub(super) struct BackendStatus {
    pub(super) backend: String,
    pub(super) tier: Tier,
    pub(super) report: Option<Report>,
    pub(super) state: State,
    /// Why it is not `Verified`.
    pub(super) reason: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Verified,
    Lapsed,
    Failed,
    Untested,
    Unavailable,
}

impl ClassStatus {
    pub(super) async fn find(
        policy: &Policy,
        snapshot: &Arc<PolicySnapshot>,
        class: &Class,
        backends: &[Arc<dyn Sandbox>],
    ) -> Result<ClassStatus> {
        let (owned_policy, owned_class) = (policy.clone(), class.clone());
        let bounds = run_blocking(move || owned_class.bounds_without_secrets(&owned_policy))
            .await
            .map_err(|e| e.to_string());
        let mut asked = Vec::new();
        for backend in
            backends.iter().filter(|b| b.tier() >= class.floor().tier() && class.lists(b.name()))
        {
            let declared = match &bounds {
                Ok(bounds) => recording_backend::admission(backend, &bounds.spec).await,
                Err(why) => Err(why.clone()),
            };
            asked.push((backend.name().to_owned(), backend.tier(), declared));
        }
        asked.sort_by_key(|(_, tier, _)| *tier);

        let (policy, snapshot, class) = (policy.clone(), snapshot.clone(), class.clone());
        run_blocking(move || {
            let bounds = bounds.unwrap_or_default();
            let mut images = Vec::from_iter(bounds.image().cloned());
            let mut backends = Vec::new();
            let mut places = Vec::new();
            for (backend, tier, declared) in asked {
                let (report, holds) = match &declared {
                    Ok(declared) => gate::standing(&snapshot, &class, &bounds, &backend, declared),
                    Err(why) => {
                        let report = Report::latest(&snapshot.state_dir, &class.name, &backend);
                        (report.ok().flatten(), Err(why.clone()))
                    }
                };
                let state = match (&report, &holds) {
                    (_, Ok(())) => State::Verified,
                    _ if declared.is_err() => State::Unavailable,
                    (Some(report), _) if report.passed => State::Lapsed,
                    (Some(_), _) => State::Failed,
                    (None, _) => State::Untested,
                };
                if let Ok(declared) = declared {
                    places.extend(declared.files().clone());
                    images.extend(
                        declared.image().and_then(|own| policy.images().ok()?.get(own).ok()),
                    );
                }
                backends.push(BackendStatus { backend, tier, report, state, reason: holds.err() });
            }
            places.extend(images.iter().map(|image| ("an image".into(), image.root().to_owned())));
            Ok(ClassStatus { class, backends, places })
        })
        .await
    }

    /// The weakest verified wall.
    pub(super) fn verified(&self) -> Option<Tier> {
        self.backends.iter().filter(|b| b.state == State::Verified).map(|b| b.tier).min()
    }

    /// Whether work can go to a backend that is not verified.
    pub(super) fn is_exposed(&self) -> bool {
        let is_doubtful =
            |b: &BackendStatus| !matches!(b.state, State::Verified | State::Unavailable);
        !self.class.requires_acceptance() && self.backends.iter().any(is_doubtful)
    }
}

impl State {
    /// Its word on the page, and its class in the style sheet.
    pub(super) fn word(self) -> &'static str {
        match self {
            State::Verified => "verified",
            State::Lapsed => "lapsed",
            State::Failed => "failed",
            State::Untested => "untested",
            State::Unavailable => "unavailable",
        }
    }
}
