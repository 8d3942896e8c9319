//! `plimsoll doctor`.

use clap::Args;
use plimsoll::options::Finding;
use plimsoll::{Builder, Enforcement, Plimsoll, Result, Tier};
use serde::Serialize;

use crate::backends::BackendOptions;
use crate::terminal;

#[derive(Args)]
pub(crate) struct Doctor {
    /// Print one JSON object
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    backends: BackendOptions,
}

#[derive(Serialize)]
struct Report {
    version: u32,
    tiers: Vec<Finding>,
}

impl Doctor {
    /// Returns the exit status, which is 1 if no tier is available.
    pub(crate) async fn perform(self) -> Result<u8> {
        let chosen = self.backends.chosen()?.into_iter();
        let checks =
            chosen.fold(Plimsoll::builder(Tier::Process), Builder::backend).build().check().await;
        let report = Report { version: 1, tiers: Finding::list(checks) };
        if self.json {
            terminal::print_json(&report)?;
        } else {
            let paragraphs: Vec<_> = report.tiers.iter().map(paragraph).collect();
            terminal::print(&terminal::escape(&paragraphs.join("\n\n")))?;
        }
        Ok(u8::from(report.tiers.iter().all(|finding| !finding.available)))
    }
}

fn paragraph(finding: &Finding) -> String {
    let Some(runtime) = &finding.runtime_version else {
        return format!(
            "{}: not available\n  {}",
            finding.tier,
            finding.reason.as_deref().unwrap_or("")
        );
    };
    let mut lines = vec![format!("{}: available ({runtime})", finding.tier)];
    for how in [Enforcement::Enforced, Enforcement::Monitored] {
        let applied = finding.controls.iter().filter(|(_, applied)| *applied == how);
        let names: Vec<_> = applied.map(|(control, _)| control.as_str()).collect();
        if !names.is_empty() {
            lines.push(format!("  {how:<11} {}", names.join(", ")));
        }
    }
    lines.extend(finding.evidence.iter().map(|(name, fact)| format!("  {name:<11} {fact}")));
    lines.extend(finding.advice.iter().map(|advice| format!("  {:<11} {advice}", "advice")));
    lines.join("\n")
}
