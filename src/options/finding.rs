use std::collections::BTreeMap;

use plimsoll_core::{Check, Controls, Tier};
use serde::Serialize;

/// The written form of a [`Check`].
#[derive(Debug, Serialize)]
pub struct Finding {
    /// The tier that the backend declares.
    pub tier: Tier,
    /// The backend's name.
    pub backend: String,
    /// Whether it launched.
    pub available: bool,
    /// The cause and the fix, if it did not.
    pub reason: Option<String>,
    /// The version of the kernel or the runtime.
    pub runtime_version: Option<String>,
    /// How each control was applied.
    pub controls: Controls,
    /// What was observed.
    pub evidence: BTreeMap<String, String>,
    /// What would make the wall stronger.
    pub advice: Vec<String>,
}

impl Finding {
    /// One for each check, weakest tier first.
    pub fn list(mut checks: Vec<Check>) -> Vec<Finding> {
        checks.sort_by_key(|check| check.tier);
        checks.into_iter().map(Finding::new).collect()
    }

    fn new(check: Check) -> Finding {
        let boundary = check.outcome.as_ref().ok();
        Finding {
            tier: check.tier,
            backend: check.backend.clone(),
            available: boundary.is_some(),
            reason: check.outcome.as_ref().err().map(ToString::to_string),
            runtime_version: boundary.map(|boundary| boundary.runtime_version().into()),
            controls: boundary.map(|boundary| boundary.controls().clone()).unwrap_or_default(),
            evidence: boundary.map(|boundary| boundary.evidence().clone()).unwrap_or_default(),
            advice: boundary.map(|boundary| boundary.advice().to_vec()).unwrap_or_default(),
        }
    }
}
