//! What a line of the log says. None of it is code, output, or a variable's value.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use plimsoll_core::{
    Command, Control, Controls, Danger, ErrorKind, ExecutionResult, NetworkRequest, Termination,
    Tier, Usage,
};
use serde::Serialize;

use crate::digest;

#[derive(Serialize)]
pub(crate) struct Entry<'a> {
    #[serde(flatten)]
    pub(crate) event: &'a Event<'a>,
    /// The acceptance test caused it, so it is no real use.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) test: bool,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Event<'a> {
    /// Written before the command starts, so that a crash cannot hide it.
    Start(&'a Run),
    /// The command has ended. It has no termination if it was never known to start.
    Run {
        #[serde(flatten)]
        run: &'a Run,
        termination: Option<Termination>,
        usage: Option<Usage>,
        limits_reached: BTreeSet<Control>,
        digests: Digests,
    },
    Refusal {
        id: String,
        class: Option<&'a str>,
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        labels: &'a BTreeMap<String, String>,
        floor: Tier,
        floor_controls: &'a Controls,
        policy: &'a str,
        kind: ErrorKind,
        may_have_run: bool,
        reason: Option<String>,
    },
    /// Written before a request is let through. `id` is of the sandbox's latest command.
    Network {
        id: Option<String>,
        class: Option<&'a str>,
        #[serde(flatten)]
        request: &'a NetworkRequest,
    },
    /// A file was read out of a session. `id` is of its latest command, and the digests are as on a run.
    Files { id: Option<String>, class: Option<&'a str>, files_in: String, files_out: String },
    /// Written before the host connects to a port of the sandbox, or listens for it at `address`.
    Port { id: Option<String>, class: Option<&'a str>, port: u16, address: Option<SocketAddr> },
    /// Written before the caller acts on a file at any path. `paths` is a digest, made as that of a command.
    FileAccess {
        id: Option<String>,
        class: Option<&'a str>,
        action: &'a str,
        paths: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        user: Option<&'a str>,
    },
    /// Written without a digest before the sandbox's files go to a store, and with it afterwards.
    Stored {
        id: Option<String>,
        class: Option<&'a str>,
        sandbox: &'a str,
        action: &'a str,
        digest: Option<&'a str>,
    },
    /// Written before `sandbox` is made as a copy of `parent`.
    Fork { class: Option<&'a str>, sandbox: &'a str, parent: &'a str, memory: bool },
    /// Written before a sandbox imports a template's modules. `imports` is a digest, made as that of a command.
    Template {
        class: Option<&'a str>,
        sandbox: &'a str,
        backend: &'a str,
        tier: Tier,
        imports: String,
    },
    /// The run of this id tried to reach a canary.
    Canary {
        id: &'a str,
        class: &'a str,
        attempt: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        way: Option<&'a str>,
        reached: bool,
    },
    /// `report` is the digest of the report's file.
    Acceptance {
        id: &'a str,
        class: &'a str,
        backend: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        node: Option<&'a str>,
        passed: bool,
        report: String,
    },
    /// A crash left this much of a line, which was dropped.
    Repair { bytes: usize, digest: String },
}

/// What is known of a command before it starts.
#[derive(Serialize)]
pub(crate) struct Run {
    pub(crate) id: String,
    /// The same for all commands of one session.
    sandbox: String,
    class: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<String, String>,
    floor: Tier,
    floor_controls: Controls,
    declared_tier: Tier,
    tier: Tier,
    backend: String,
    /// In a cluster, where it ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pod: Option<String>,
    runtime_version: String,
    controls: Controls,
    dangers: BTreeSet<Danger>,
    image: Option<String>,
    policy: String,
    /// The digest of its arguments. Variables are left out, since they hold secrets.
    command: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    terminal: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    daemons: bool,
    /// Its sandbox is the copy of a template.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    template: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<String>,
    plimsoll_version: String,
}

#[derive(Serialize)]
pub(crate) struct Digests {
    pub(crate) stdin: String,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    pub(crate) files_in: String,
    pub(crate) files_out: String,
}

impl Run {
    pub(crate) fn new(
        record: &ExecutionResult,
        sandbox: &str,
        declared: Tier,
        policy: &str,
        command: &Command,
    ) -> Run {
        Run {
            id: record.id().into(),
            sandbox: sandbox.into(),
            user: record.user().map(Into::into),
            class: record.class().map(Into::into),
            labels: record.labels().clone(),
            floor: record.floor().tier(),
            floor_controls: record.floor().controls().clone(),
            declared_tier: declared,
            tier: record.tier(),
            backend: record.backend().into(),
            node: record.evidence().get("node").cloned(),
            pod: record.evidence().get("pod").cloned(),
            runtime_version: record.runtime_version().into(),
            controls: record.controls().clone(),
            dangers: record.dangers().clone(),
            image: record.image().map(Into::into),
            policy: policy.into(),
            command: digest::of_words(command.get_argv()),
            terminal: command.get_tty().is_some(),
            daemons: command.get_keep_daemons(),
            template: record.evidence().contains_key("template"),
            plimsoll_version: record.plimsoll_version().into(),
        }
    }

    pub(crate) fn ended(&self, result: Option<&ExecutionResult>, digests: Digests) -> Event<'_> {
        Event::Run {
            run: self,
            termination: result.map(ExecutionResult::termination),
            usage: result.map(ExecutionResult::usage),
            limits_reached: result.map(|r| r.limits_reached().clone()).unwrap_or_default(),
            digests,
        }
    }
}
