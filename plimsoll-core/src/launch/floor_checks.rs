//! The two floor checks. Every sandbox passes both before any of the caller's code runs.
//!
//! [`admit`] checks what a backend declares for this host. [`launch_on`] then has it raise the wall, and checks
//! what was observed of that very sandbox.

use std::sync::Arc;

use super::missing_control::missing_control;
use super::node_choice::NodeChoice;
use crate::backend::sandbox::Sandbox;
use crate::backend::{Admitted, Instance};
use crate::error::{Error, ErrorKind, Result};
use crate::hooks::SandboxAudit;
use crate::isolation::{Boundary, Control, Enforcement, Note, Tier};
use crate::os::run_blocking;
use crate::request::Command;
use crate::resolve::Resolved;

/// A sandbox that has passed both checks, and has run none of the caller's code.
pub(crate) struct Launched {
    pub(crate) backend: Arc<dyn Sandbox>,
    pub(crate) declared: Boundary,
    pub(crate) instance: Box<dyn Instance>,
    /// For its first result.
    pub(crate) notes: Vec<Note>,
}

/// The first check. Returns what the backend declares.
pub(crate) async fn admit(
    spec: &Resolved,
    backend: &Arc<dyn Sandbox>,
    audit: Option<&Arc<dyn SandboxAudit>>,
) -> Result<Boundary> {
    let (tier, floor) = (backend.tier(), spec.floor.tier());
    if tier < floor {
        return Err(below_floor(format!("the {tier} tier is below the {floor} floor")));
    }
    if audit.is_some_and(|audit| audit.excludes(backend.name())) {
        return Err(below_floor("the class's `backends` leave it out".into()));
    }
    // `declare` is handed none of the caller's code.
    let declared = backend.declare().await.map_err(Error::nothing_ran)?;
    check(spec, tier, &declared)?;

    // A policy can turn down a backend that meets the floor, and can never let one in that does not.
    let Some(audit) = audit.cloned() else { return Ok(declared) };
    let name = backend.name().to_owned();
    let approved = run_blocking(move || audit.admit(&name, &declared).map(|()| declared));
    approved.await.map_err(Error::nothing_ran)
}

/// Opens a sandbox on `backend`, if it passes both checks.
pub(crate) async fn launch_on(
    spec: &Resolved,
    backend: &Arc<dyn Sandbox>,
    audit: Option<&Arc<dyn SandboxAudit>>,
) -> Result<Launched> {
    let tier = backend.tier();
    let declared = admit(spec, backend, audit).await?;
    let mut nodes = NodeChoice::new(spec, audit);
    // Only a cluster gets a second try, on another node.
    loop {
        // This is the only place that makes an `Admitted`, and no backend can open a sandbox without one.
        let opened = backend.open(Admitted(spec.clone(), nodes.placement())).await;
        let instance = opened.map_err(|error| nodes.explain(error))?;
        let observed = instance.boundary();
        let passed = async {
            check_observed(spec, tier, observed)?;
            admit_node(observed, audit).await
        };
        let Err(refusal) = passed.await else {
            let notes = nodes.into_notes();
            return Ok(Launched { backend: backend.clone(), declared, instance, notes });
        };
        // Dropping the instance kills it too, so the refusal is the error that matters.
        let _ = instance.close().await;
        nodes.try_another(observed.node(), refusal).await?;
    }
}

/// In a cluster, a policy can also turn down the node that a sandbox is on.
pub(crate) async fn admit_node(
    observed: &Boundary,
    audit: Option<&Arc<dyn SandboxAudit>>,
) -> Result<()> {
    let Some((node, audit)) = observed.node().cloned().zip(audit.cloned()) else { return Ok(()) };
    run_blocking(move || audit.admit_node(&node)).await
}

/// Refuses a session's command that needs a control which its sandbox lacks.
pub(crate) fn check_command(command: &Command, observed: &Boundary) -> Result<()> {
    command.needed_controls().try_for_each(|control| check_control(&control, observed))
}

/// The second check.
fn check_observed(spec: &Resolved, declared: Tier, observed: &Boundary) -> Result<()> {
    check(spec, declared, observed)?;
    match &spec.image {
        Some(image) if observed.image() != Some(image.digest()) => {
            Err(below_floor("it shows another image".into()))
        }
        _ => Ok(()),
    }
}

/// What both checks demand of a wall.
fn check(spec: &Resolved, declared: Tier, wall: &Boundary) -> Result<()> {
    if wall.tier() < declared {
        let shown = wall.tier();
        return Err(below_floor(format!("it declares the {declared} tier but shows only {shown}")));
    }
    if let Some(shortfall) = spec.floor.shortfall(wall.tier(), wall.controls()) {
        let advice = wall.advice().iter().map(|advice| format!(". {advice}"));
        return Err(below_floor(shortfall + &advice.collect::<String>()));
    }
    if let Some(danger) = wall.dangers().difference(&spec.dangers).next() {
        return Err(below_floor(format!(
            "it needs the {danger} danger, which was not opted in to"
        )));
    }
    // The lack of this one is the cause of others.
    spec.needs.get(&Control::PROJECTS).map_or(Ok(()), |control| check_control(control, wall))?;
    spec.needs.iter().try_for_each(|control| check_control(control, wall))
}

pub(crate) fn check_control(control: &Control, wall: &Boundary) -> Result<()> {
    match wall.controls().get(control) {
        Enforcement::Absent => Err(missing_control(control, wall)),
        Enforcement::Monitored | Enforcement::Enforced => Ok(()),
    }
}

fn below_floor(why: String) -> Error {
    Error::new(ErrorKind::FloorNotMet, why).nothing_ran()
}
