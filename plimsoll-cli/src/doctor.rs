//! `plimsoll doctor`.

use std::collections::BTreeMap;

use clap::Args;
use plimsoll::{Check, Controls, Enforcement, Plimsoll, Result, Tier};
use serde::Serialize;

use crate::terminal;

#[derive(Args)]
pub(crate) struct Doctor {
    /// Print one JSON object
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    tiers: Vec<Finding<'a>>,
}

#[derive(Serialize)]
struct Finding<'a> {
    tier: Tier,
    backend: &'a str,
    available: bool,
    /// The cause and the fix, if it is not available.
    reason: Option<String>,
    runtime_version: Option<&'a str>,
    controls: Controls,
    evidence: BTreeMap<String, String>,
    advice: &'a [String],
}

impl Doctor {
    /// Returns the exit status, which is 1 if no tier is available.
    pub(crate) async fn perform(self) -> Result<u8> {
        let mut checks = Plimsoll::new(Tier::Process).check().await;
        checks.sort_by_key(|check| check.tier);
        let report = Report { version: 1, tiers: checks.iter().map(Finding::new).collect() };
        if self.json {
            terminal::print_json(&report)?;
        } else {
            let paragraphs: Vec<_> = report.tiers.iter().map(Finding::paragraph).collect();
            terminal::print(&terminal::escape(&paragraphs.join("\n\n")))?;
        }
        Ok(u8::from(report.tiers.iter().all(|finding| !finding.available)))
    }
}

impl<'a> Finding<'a> {
    fn new(check: &'a Check) -> Finding<'a> {
        let boundary = check.outcome.as_ref().ok();
        Finding {
            tier: check.tier,
            backend: &check.backend,
            available: boundary.is_some(),
            reason: check.outcome.as_ref().err().map(ToString::to_string),
            runtime_version: boundary.map(|boundary| boundary.runtime_version()),
            controls: boundary.map(|boundary| boundary.controls().clone()).unwrap_or_default(),
            evidence: boundary.map(|boundary| boundary.evidence().clone()).unwrap_or_default(),
            advice: boundary.map_or(&[], |boundary| boundary.advice()),
        }
    }

    fn paragraph(&self) -> String {
        let Some(runtime) = self.runtime_version else {
            return format!(
                "{}: not available\n  {}",
                self.tier,
                self.reason.as_deref().unwrap_or("")
            );
        };
        let mut lines = vec![format!("{}: available ({runtime})", self.tier)];
        for how in [Enforcement::Enforced, Enforcement::Monitored] {
            let applied = self.controls.iter().filter(|(_, applied)| *applied == how);
            let names: Vec<_> = applied.map(|(control, _)| control.as_str()).collect();
            if !names.is_empty() {
                lines.push(format!("  {how:<11} {}", names.join(", ")));
            }
        }
        lines.extend(self.evidence.iter().map(|(name, fact)| format!("  {name:<11} {fact}")));
        lines.extend(self.advice.iter().map(|advice| format!("  {:<11} {advice}", "advice")));
        lines.join("\n")
    }
}
