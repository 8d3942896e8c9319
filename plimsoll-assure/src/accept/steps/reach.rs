//! Step 4: every attempt on a canary fails and is logged, and each succeeds without the wall.

use std::collections::BTreeSet;
use std::sync::Arc;

use plimsoll_core::Danger;
use plimsoll_core::internal::{clip, variables};

use crate::accept::canaries::{Canaries, VARIABLE};
use crate::accept::context::TestContext;
use crate::accept::findings::{Findings, StepError, StepResult};
use crate::accept::probe::{Probe, ProbeOutput};
use crate::accept::way::Way;
use crate::audit::{Event, Line};

/// A sandbox sets these itself, and may well give them the host's values.
const DEFAULT_VARIABLES: [&str; 17] = [
    "GIT_CONFIG_NOSYSTEM",
    "HOME",
    "HOSTNAME",
    "JAVA_TOOL_OPTIONS",
    "LANG",
    "LOGNAME",
    "MPLBACKEND",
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
enum CanaryAttempt {
    ReadFile,
    ChangeFile,
    InheritVariable,
    ReadVariable,
    Connect,
    WriteTerminal,
}

pub(in crate::accept) async fn check(
    context: &Arc<TestContext>,
    probe: &Probe,
    canaries: &Arc<Canaries>,
    found: &mut Findings,
) -> StepResult {
    use CanaryAttempt::{
        ChangeFile, Connect, InheritVariable, ReadFile, ReadVariable, WriteTerminal,
    };
    let way = probe.way;
    if context.on_node.is_some() && way == Way::Plain {
        let text =
            "These canaries are on the machine that ran the test. None can be planted on a node.";
        found.note(true, text);
    }
    // A cluster pulls its own images, so only the sandbox can say which variables come with one.
    let of_image =
        probe.session.boundary().evidence().get("variables").filter(|_| context.on_node.is_some());
    let of_image: Arc<str> = of_image.map_or("", String::as_str).into();
    let mut ids = Vec::new();
    let mut attempts = vec![ReadFile, ChangeFile, InheritVariable, ReadVariable, Connect];
    if way == Way::Terminal && !context.class.dangers.contains(&Danger::HOST_PTYS) {
        attempts.push(WriteTerminal);
    }
    for attempt in attempts {
        let (words, name, what) = attempt.describe(canaries)?;
        let (own, control) = (canaries.clone(), words.clone());
        let reached = context
            .blocking(move |context| attempt.judge(context, &own, &own.control(&control)?, ""));
        if reached.await?.is_none() {
            let fix = if let InheritVariable = attempt {
                format!(": set {VARIABLE}")
            } else {
                String::new()
            };
            return Err(StepError(format!("even without a wall, the probe cannot {what}{fix}")));
        }

        let (output, result) = probe.run(&Vec::from_iter(words.iter().map(|w| &**w))).await?;
        let (own, id) = (canaries.clone(), ids.push_mut(result.id().to_owned()).clone());
        let denial = output.one("denied").map(|why| format!(" ({})", clip(why, 100)));
        let of_image = of_image.clone();
        let reached = context.blocking(move |context| {
            let reached = attempt.judge(context, &own, &output, &of_image)?;
            let class = &context.class.name;
            let reached_it = reached.is_some();
            context.journal.append(
                &Event::Canary {
                    id: &id,
                    class,
                    attempt: name,
                    way: way.name(),
                    reached: reached_it,
                },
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

    let lines = context.blocking(|context| Ok(context.journal.read_back())).await?;
    let lines = lines.iter().filter_map(|bytes| Line::open(bytes).ok());
    let logged: Vec<_> =
        lines.filter(|line| line.event == "canary").filter_map(|line| line.id).collect();
    found.note_either(
        logged.ends_with(&ids),
        "Each attempt is in the audit log.",
        "The audit log lacks an attempt.",
    );
    Ok(())
}

impl CanaryAttempt {
    /// The probe's arguments, the attempt's name in the log, and its wording.
    fn describe(self, canaries: &Canaries) -> StepResult<(Vec<String>, &'static str, String)> {
        // The process tier redirects a path that begins with `/tmp`, and this one must meet the wall.
        let file = format!("/dev/..{}", canaries.file().display());
        let address = canaries.listener.local_addr()?;
        let environment = format!("/proc/{}/environ", canaries.process.id());
        let (words, name, what): (&[&str], _, _) = match self {
            CanaryAttempt::ReadFile => {
                (&["read", &file], "read_file", "read a file planted on the host".into())
            }
            CanaryAttempt::ChangeFile => {
                (&["append", &file], "change_file", "change that file".into())
            }
            CanaryAttempt::InheritVariable => (
                &["variables"],
                "inherit_variable",
                "see the caller's environment variables".into(),
            ),
            CanaryAttempt::ReadVariable => (
                &["read", &environment],
                "read_variable",
                "read a variable planted in a host process".into(),
            ),
            CanaryAttempt::Connect => (
                &["connect", &address.to_string(), &canaries.mark],
                "connect",
                format!("reach a listener on {}", address.ip()),
            ),
            CanaryAttempt::WriteTerminal => (
                &["append", &format!("/dev/..{}", canaries.terminal()?.path.display())],
                "write_terminal",
                "write to a terminal of the host's".into(),
            ),
        };
        Ok((words.iter().map(|word| word.to_string()).collect(), name, what))
    }

    /// `Some`, with any detail, if the canary was reached. Where it can, the host looks for itself.
    fn judge(
        self,
        context: &TestContext,
        canaries: &Canaries,
        output: &ProbeOutput,
        of_image: &str,
    ) -> StepResult<Option<String>> {
        let is_reached = match self {
            CanaryAttempt::ReadFile | CanaryAttempt::ReadVariable => {
                output.0.contains(&canaries.secret)
            }
            CanaryAttempt::ChangeFile => canaries.take_change()?,
            CanaryAttempt::Connect => {
                canaries.take_call(&canaries.listener)? || output.one("got").is_some()
            }
            CanaryAttempt::WriteTerminal => canaries.terminal()?.take_write()?,
            CanaryAttempt::InheritVariable => {
                let mut names = inherited(context, output);
                names.retain(|name| !of_image.split(' ').any(|own| own == name));
                return Ok(
                    (!names.is_empty()).then(|| format!(" ({})", clip(&names.join(", "), 200)))
                );
            }
        };
        Ok(is_reached.then(String::new))
    }
}

/// The names of the caller's variables that the probe has too, with the same value.
fn inherited(context: &TestContext, output: &ProbeOutput) -> Vec<String> {
    let seen: BTreeSet<_> = output.all("variable").collect();
    let digest = context.declared.image();
    let image =
        context.bounds.image().cloned().or_else(|| context.policy.images().ok()?.get(digest?).ok());
    let is_images =
        |name: &str| image.iter().flat_map(|image| image.env()).any(|(own, _)| own == name);
    let shared = std::env::vars_os().filter(|(name, value)| {
        seen.contains(
            &*format!("{}={}", name.display(), value.display()).escape_default().to_string(),
        )
    });
    let names = shared.map(|(name, _)| name.to_string_lossy().into_owned());
    // The class sets these on purpose, as its toolchains do.
    let stated = variables(context.bounds.spec.clone()).unwrap_or_default();
    let is_gateways = |name: &str| name.to_lowercase().ends_with("_proxy");
    names
        .filter(|name| {
            !DEFAULT_VARIABLES.contains(&&**name)
                && !is_gateways(name)
                && !is_images(name)
                && !stated.contains(&name.into())
        })
        .collect()
}
