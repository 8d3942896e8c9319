//! A request's files, for a session that outlasts any one command.

use std::path::Path;

use super::files::{Collection, prepare_transfers};
use super::handle::Session;
use crate::error::Result;
use crate::outcome::Uncollected;
use crate::request::{Command, Grant, Request, Transfers};

/// Takes the files of one session out, as often as it is asked to.
pub struct SessionFiles(Collection);

impl SessionFiles {
    /// Finds the mistakes in the files of `request` that need no sandbox.
    pub async fn check(request: &Request, disk: u64, grants: &[Grant]) -> Result<()> {
        prepare_transfers(request.transfers.clone(), disk, grants).await.map(drop)
    }

    /// Copies the files of `request` in, unless the session has them already. Collected files go into `subfolder` of its folder.
    pub async fn start(
        session: &Session,
        request: &Request,
        subfolder: &Path,
        copies: bool,
    ) -> Result<SessionFiles> {
        let Transfers { inputs, into, .. } = request.transfers.clone();
        let inputs = if copies { inputs } else { Vec::new() };
        let transfers = Transfers {
            inputs,
            into: into.map(|into| into.join(subfolder)),
            ..request.transfers.clone()
        };
        let (inputs, mut collection) =
            prepare_transfers(transfers, session.spec.limits.disk(), &session.spec.grants).await?;
        inputs.send(session.working_folder(), session.real_user(&Command::new("any"))).await?;
        if copies {
            // An original must not replace the work that an earlier session has given.
            collection.pass_over(session.working_folder()).await;
        }
        Ok(SessionFiles(collection))
    }

    /// Collects the files that have changed since the last time. Returns those that could not be.
    pub async fn collect(&mut self, session: &Session) -> Vec<Uncollected> {
        self.0.take_from(session.working_folder()).await.1
    }
}

impl std::fmt::Debug for SessionFiles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SessionFiles").finish_non_exhaustive()
    }
}
