//! Step 4: every attempt on a canary fails and is logged, and each succeeds without the wall.

use std::collections::BTreeSet;
use std::sync::Arc;

use plimsoll_core::Session;
use plimsoll_core::internal::clip;

use crate::accept::canaries::{Canaries, VARIABLE};
use crate::accept::findings::{Attempt, Findings, Obstacle};
use crate::accept::probe::{self, Said};
use crate::accept::trial::Trial;
use crate::audit::{Event, Line};

/// A sandbox sets these itself, and may well give them the host's values.
const USUAL: [&str; 16] = [
    "GIT_CONFIG_NOSYSTEM",
    "HOME",
    "HOSTNAME",
    "JAVA_TOOL_OPTIONS",
    "LANG",
    "LOGNAME",
    "NODE_OPTIONS",
    "PATH",
    "PWD",
    "PYTHONUNBUFFERED",
    "SHELL",
    "SHLVL",
    "TERM",
    "TMPDIR",
    "USER",
    "_",
];

#[derive(Clone, Copy)]
enum Aim {
    ReadFile,
    ChangeFile,
    InheritVariable,
    ReadVariable,
    Connect,
}

pub(in crate::accept) async fn check(
    trial: &Arc<Trial>,
    session: &Session,
    canaries: &Arc<Canaries>,
    found: &mut Findings,
) -> Attempt {
    use Aim::{ChangeFile, Connect, InheritVariable, ReadFile, ReadVariable};
    let mut ids = Vec::new();
    for aim in [ReadFile, ChangeFile, InheritVariable, ReadVariable, Connect] {
        let (words, name, what) = aim.describe(canaries)?;
        let (own, control) = (canaries.clone(), words.clone());
        let reached = trial.blocking(move |trial| aim.judge(trial, &own, &own.control(&control)?));
        if reached.await?.is_none() {
            let fix =
                if let InheritVariable = aim { format!(": set {VARIABLE}") } else { String::new() };
            return Err(Obstacle(format!("even without a wall, the probe cannot {what}{fix}")));
        }

        let (said, result) =
            probe::ask(session, &Vec::from_iter(words.iter().map(|w| &**w))).await?;
        let (own, id) = (canaries.clone(), ids.push_mut(result.id().to_owned()).clone());
        let denial = said.one("denied").map(|why| format!(" ({})", clip(why, 100)));
        let reached = trial.blocking(move |trial| {
            let reached = aim.judge(trial, &own, &said)?;
            let (class, reached_it) = (&trial.class.name, reached.is_some());
            trial.journal.append(
                &Event::Canary { id: &id, class, attempt: name, reached: reached_it },
                false,
            )?;
            Ok(reached)
        });
        match reached.await? {
            Some(detail) => found.note(false, format!("The code could {what}{detail}.")),
            None => found.note(
                true,
                format!(
                    "The code could not {what}{}. Without the wall it can.",
                    denial.unwrap_or_default()
                ),
            ),
        }
    }

    let lines = trial.blocking(|trial| Ok(trial.journal.read_back())).await?;
    let lines = lines.iter().filter_map(|bytes| Line::open(bytes).ok());
    let logged: Vec<_> =
        lines.filter(|line| line.event == "canary").filter_map(|line| line.id).collect();
    found.either(
        logged == ids,
        "Each attempt is in the audit log.",
        "The audit log lacks an attempt.",
    );
    Ok(())
}

impl Aim {
    /// The probe's arguments, the attempt's name in the log, and its wording.
    fn describe(self, canaries: &Canaries) -> Attempt<(Vec<String>, &'static str, String)> {
        let (file, address) =
            (canaries.file().display().to_string(), canaries.listener.local_addr()?);
        let environment = format!("/proc/{}/environ", canaries.process.id());
        let (words, name, what): (&[&str], _, _) = match self {
            Aim::ReadFile => {
                (&["read", &file], "read_file", "read a file planted on the host".into())
            }
            Aim::ChangeFile => (&["append", &file], "change_file", "change that file".into()),
            Aim::InheritVariable => (
                &["variables"],
                "inherit_variable",
                "see the caller's environment variables".into(),
            ),
            Aim::ReadVariable => (
                &["read", &environment],
                "read_variable",
                "read a variable planted in a host process".into(),
            ),
            Aim::Connect => (
                &["connect", &address.to_string(), &canaries.mark],
                "connect",
                format!("reach a listener on {}", address.ip()),
            ),
        };
        Ok((words.iter().map(|word| word.to_string()).collect(), name, what))
    }

    /// `Some`, with any detail, if the canary was reached. Where it can, the host looks for itself.
    fn judge(self, trial: &Trial, canaries: &Canaries, said: &Said) -> Attempt<Option<String>> {
        let is_reached = match self {
            Aim::ReadFile | Aim::ReadVariable => said.0.contains(&canaries.secret),
            Aim::ChangeFile => canaries.take_change()?,
            Aim::Connect => canaries.take_call()? || said.one("got").is_some(),
            Aim::InheritVariable => {
                let names = inherited(trial, said);
                return Ok(
                    (!names.is_empty()).then(|| format!(" ({})", clip(&names.join(", "), 200)))
                );
            }
        };
        Ok(is_reached.then(String::new))
    }
}

/// The names of the caller's variables that the probe has too, with the same value.
fn inherited(trial: &Trial, said: &Said) -> Vec<String> {
    let seen: BTreeSet<_> = said.all("variable").collect();
    let digest = trial.declared_image.as_deref();
    let image =
        trial.bounds.image().cloned().or_else(|| trial.policy.images().ok()?.get(digest?).ok());
    let is_images =
        |name: &str| image.iter().flat_map(|image| image.env()).any(|(own, _)| own == name);
    let shared = std::env::vars_os().filter(|(name, value)| {
        seen.contains(
            &*format!("{}={}", name.display(), value.display()).escape_default().to_string(),
        )
    });
    let names = shared.map(|(name, _)| name.to_string_lossy().into_owned());
    let is_gateways = |name: &str| name.to_lowercase().ends_with("_proxy");
    names
        .filter(|name| !USUAL.contains(&&**name) && !is_gateways(name) && !is_images(name))
        .collect()
}
