//! The choice of backend.

use std::sync::Arc;

use super::floor_checks::{Launched, launch_on};
use crate::backend::sandbox::Sandbox;
use crate::error::{Error, ErrorKind, Result, Setting};
use crate::hooks::SandboxAudit;
use crate::isolation::Tier;
use crate::message;
use crate::resolve::Resolved;

/// Launches on the first backend that passes both checks. A refusal says why each other did not.
pub(crate) async fn launch_on_first(
    backends: &[Arc<dyn Sandbox>],
    spec: &Resolved,
    audit: Option<&Arc<dyn SandboxAudit>>,
) -> Result<Launched> {
    let (mut kind, mut passed) = (ErrorKind::FloorNotMet, Vec::new());
    for backend in backends {
        let error = match launch_on(spec, backend, audit).await {
            Err(error) => error,
            launched => return launched,
        };
        match error.kind() {
            // What may have run is never tried again elsewhere.
            _ if error.may_have_run() => return Err(error),
            ErrorKind::Unsupported if kind == ErrorKind::NotAccepted => {}
            telling @ (ErrorKind::NotAccepted | ErrorKind::Unsupported) => kind = telling,
            ErrorKind::Unavailable | ErrorKind::FloorNotMet => {}
            _ => return Err(error),
        }
        passed.push((backend.name().into(), error));
    }
    let (floor, strongest) =
        (spec.floor.tier(), backends.iter().map(|backend| backend.tier()).max());
    let headline = match kind {
        ErrorKind::NotAccepted => message![format!(
            "the class {:?} requires acceptance, and no backend has one that holds, so nothing ran. Run \
             `plimsoll accept`",
            spec.class.as_deref().unwrap_or_default()
        )],
        ErrorKind::Unsupported => {
            message![format!(
                "no backend at the {floor} floor can serve this request, so nothing ran"
            )]
        }
        _ if strongest < Some(floor) => message![
            format!("no backend reaches the {floor} floor, so nothing ran. "),
            "Use a stronger backend, or add ",
            Setting::FLOOR,
            format!(" {} if that weaker wall will do", strongest.unwrap_or(Tier::Process)),
        ],
        _ => message![format!("no backend reaches the {floor} floor on this host, so nothing ran")],
    };
    Err(Error::refusal(kind, headline, passed))
}
