use crate::backend::Instance;
use crate::error::{Error, ErrorKind, Result, Setting};
use crate::isolation::Control;
use crate::message;
use crate::resolve::Resolved;

/// Refuses to keep a sandbox for later, in a pool or a template, if its grants are copies.
pub(crate) fn check_grants_are_live(
    spec: &Resolved,
    backend: &str,
    instance: &dyn Instance,
    kept_in: &str,
) -> Result<()> {
    if !spec.has_grants() || instance.boundary().has(&Control::LIVE_GRANTS) {
        return Ok(());
    }
    let why = format!(
        "the {backend} backend copies grants at launch, so a {kept_in} would show old files: use "
    );
    let why = message![why, Setting::COPY, ", or put them in an image"];
    Err(Error::from_message(ErrorKind::Unsupported, why))
}
