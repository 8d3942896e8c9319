//! The files that a sandbox gets once it has passed both floor checks, before any code runs.

use std::fs::File;
use std::io;

use super::floor_checks::Launched;
use crate::archive;
use crate::backend::Instance;
use crate::error::{Error, ErrorKind, Result};
use crate::hooks::Observers;
use crate::isolation::Control;
use crate::os::run_blocking;
use crate::resolve::Resolved;

/// Closes a sandbox that cannot be given its files.
pub(super) async fn populated(
    launched: Launched,
    spec: &Resolved,
    observers: &Observers,
) -> Result<Launched> {
    if let Err(error) = populate(&*launched.instance, spec).await {
        observers.closed(launched.instance.close().await);
        return Err(error.nothing_ran());
    }
    Ok(launched)
}

/// Gives a writable root the image's own owners and modes, and then adds the snapshot's files.
async fn populate(instance: &dyn Instance, spec: &Resolved) -> Result<()> {
    // The copy of a whole sandbox has them already.
    if spec.checkpoint.is_some() && instance.boundary().is_copied_whole() {
        return Ok(());
    }
    // With one real user, only the modes that a sandbox has set are worth the time.
    let has_owners = instance.boundary().has(&Control::SEPARATE_USERS);
    let image = spec
        .image
        .as_ref()
        .filter(|image| spec.writable_root && (has_owners || image.parent.is_some()));
    if let Some(path) = image.map(|image| image.attributes()) {
        let opened = run_blocking(move || match File::open(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => {
                Err(Error::new(ErrorKind::FileTransfer, format!("cannot read {path:?}: {cause}"))
                    .with_source(cause))
            }
            Ok(file) => Ok(Some(file)),
        });
        if let Some(attributes) = opened.await? {
            archive::load(instance, attributes).await?;
        }
    }
    let Some(stored) = spec.snapshot.as_ref().map(|snapshot| snapshot.archive.clone()) else {
        return Ok(());
    };
    archive::load(instance, run_blocking(move || stored.open()).await?).await
}
