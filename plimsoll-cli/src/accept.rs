//! `plimsoll accept`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::{env, fs};

use clap::Args;
use plimsoll::assure::{Acceptance, Outcome, Policy, Report};
use plimsoll::{Error, ErrorKind, Plimsoll, Result, Tier};
use plimsoll_core::internal::random_id;

use crate::backends::BackendOptions;
use crate::error::failed;
use crate::terminal;

#[derive(Args)]
pub(crate) struct Accept {
    /// Test this policy's classes. Without it, each available tier is tested
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Test this class alone
    #[arg(long, value_name = "NAME", requires = "policy")]
    class: Option<String>,
    #[command(flatten)]
    backends: BackendOptions,
    /// Put the canary listener on this address of this host, and not on loopback
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<IpAddr>,
    /// Print one JSON object
    #[arg(long)]
    pub(crate) json: bool,
}

impl Accept {
    /// Returns the exit status: 0 only if everything passed.
    pub(crate) async fn perform(self) -> Result<u8> {
        #[cfg(target_os = "linux")]
        plant_variable()?;
        let policy = match &self.policy {
            Some(path) => Policy::load(path)?,
            None => self.policy_of_tiers().await?,
        };
        let mut test = Acceptance::new(&policy, self.backends.chosen()?);
        if let Some(class) = &self.class {
            test = test.class(class);
        }
        if let Some(backend) = &self.backends.backend {
            test = test.backend(backend);
        }
        if let Some(address) = self.listen {
            test = test.listen_on(address);
        }
        if !self.json {
            // A failure to print shows when the summary is printed.
            test = test.on_report(|report| drop(terminal::print(&terminal::escape(&show(report)))));
        }
        let outcome = test.run().await?;
        match self.json {
            true => terminal::print_json(&outcome)?,
            false => terminal::print(&terminal::escape(&summary(&outcome)))?,
        }
        Ok(u8::from(!outcome.passed))
    }

    /// Puts a floor in writing for each tier that launches here, and for a backend that was named.
    async fn policy_of_tiers(&self) -> Result<Policy> {
        let mut text =
            "# `plimsoll accept` writes this when it is given no policy.\nversion = 1\n".to_owned();
        let is_cluster = self.backends.is_cluster();
        let mut backends = if is_cluster { self.backends.chosen()? } else { Plimsoll::built_in() };
        backends.sort_by_key(|backend| backend.tier());
        let mut has_class = false;
        for backend in backends {
            let name = backend.name().to_owned();
            let tier = backend.tier();
            if self.backends.backend.is_none() {
                let check = Plimsoll::builder(Tier::Process).backend(backend).build().check().await;
                if let Some(Err(lack)) = check.first().map(|check| &check.outcome)
                    && lack.kind() == ErrorKind::Unavailable
                {
                    terminal::note(format!(
                        "the {tier} tier is not available, so not tested: {lack}"
                    ));
                    continue;
                }
            }
            text += &format!("\n[class.{tier}]\nfloor = \"{tier}\"\nbackends = [\"{name}\"]\n");
            has_class = true;
        }
        if !has_class {
            text += "\n[class.any]\nfloor = \"process\"\n";
        }
        let name = match self.backends.backend {
            Some(_) if is_cluster => "cluster.toml",
            Some(_) => "all-tiers.toml",
            None => "available-tiers.toml",
        };
        let path = state_folder()?.join(name);
        // Another test may be reading it.
        let partial = path.with_extension(random_id()?);
        let written = fs::write(&partial, text).and_then(|()| fs::rename(&partial, &path));
        written.map_err(|cause| failed(&format!("write {path:?}"), cause))?;
        Policy::load(path)
    }
}

/// The library never changes its caller's environment, so the command starts again with the canary.
#[cfg(target_os = "linux")]
fn plant_variable() -> Result<()> {
    use std::os::unix::process::CommandExt;
    const CANARY: &str = "PLIMSOLL_CANARY";
    if env::var_os(CANARY).is_some() {
        return Ok(());
    }
    let cause = crate::invocation::own_command()
        .args(crate::invocation::arguments())
        .env(CANARY, random_id()?)
        .exec();
    Err(failed("start again with a canary variable", cause))
}

/// The user's own state folder, or else a new temporary one.
fn state_folder() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let own = variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
    let own = own.map(|state| state.join("plimsoll"));
    if let Some(own) = own.filter(|own| fs::create_dir_all(own).is_ok()) {
        return Ok(own);
    }
    let new = env::temp_dir().join(format!("plimsoll-accept-{}", random_id()?));
    fs::create_dir(&new)
        .map_err(|cause| Error::invalid(format!("cannot make {new:?}: {cause}")))?;
    Ok(new)
}

fn show(report: &Report) -> String {
    let word = |passed| if passed { "pass" } else { "FAIL" };
    let Report { class, floor, backend, tier, .. } = report;
    let node = report.node.as_ref().map(|node| format!(", node {node}")).unwrap_or_default();
    let mut text = format!(
        "{class} (floor {floor}) on {backend}{node} ({tier} tier): {}\n",
        word(report.passed)
    );
    for step in &report.steps {
        text += &format!("  {}  {}. {}\n", word(step.passed), step.number, step.name);
        for finding in &step.findings {
            let mark = if finding.passed { ' ' } else { '!' };
            text += &format!("         {mark} {}\n", finding.text.replace(['\n', '\r'], " "));
        }
    }
    text
}

fn summary(outcome: &Outcome) -> String {
    let mut text = String::new();
    for untested in &outcome.untested {
        text += &format!(
            "{} on {}: not tested, since {}\n",
            untested.class, untested.backend, untested.reason
        );
    }
    for class in &outcome.unserved {
        text += &format!("{class}: FAIL, since no backend that was tried can serve it\n");
    }
    for Report { class, node, .. } in outcome.reports.iter().filter(|report| !report.passed) {
        text.extend(node.as_ref().map(|node| format!("{class}: FAIL on the node {node}\n")));
    }
    let all = outcome.reports.len();
    let passed = outcome.reports.iter().filter(|r| r.passed).count();
    text + &format!(
        "{}: {passed} of {all} tests passed",
        if outcome.passed { "Accepted" } else { "NOT accepted" }
    )
}
