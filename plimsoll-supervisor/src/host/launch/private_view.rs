//! The part of a launch that the tiers with a private view share.

use std::path::Path;

use plimsoll_core::backend::Access;
use plimsoll_core::internal::PATH;
use plimsoll_core::{Error, ErrorKind, Image, Result, Setting, message};

use super::builder::Launch;
use crate::channel::Environment;
use crate::host::mounts::{SCRATCH, Share, USER, foreign_names, git, granted, search_path};
use crate::wire::{Address, Entry, Ids, Mount, View};

impl Launch {
    /// The caller's grants for a private view, with Plimsoll's own folders hidden in them.
    pub fn private_grants(&mut self) -> Result<Vec<Share>> {
        let grants = granted(&self.admitted)?;
        let covers =
            |share: &&Share| SCRATCH.iter().any(|own| Path::new(own).starts_with(&share.path));
        if let Some(Share { path, .. }) = grants.iter().find(covers) {
            let why = message![
                format!("{path:?} is the sandbox's own: grant a folder inside it, or use "),
                Setting::COPY
            ];
            return Err(Error::from_message(ErrorKind::Unsupported, why));
        }
        self.protect(grants, self.borrower().is_some())
    }

    /// Hides Plimsoll's own folders in these grants, and plans the settings that git needs with them.
    ///
    /// With `has_other_owner`, those tell git to trust files that are not its user's.
    pub fn protect(&mut self, mut grants: Vec<Share>, has_other_owner: bool) -> Result<Vec<Share>> {
        if grants.is_empty() {
            return Ok(grants);
        }
        let git::Protection { mut settings, note } = git::protect(&mut grants, has_other_owner)?;
        // This is for a git that is started without the environment variable.
        let system = Path::new("etc/gitconfig");
        let is_taken =
            self.admitted.image().is_some_and(|image| image.root().join(system).exists());
        if !settings.is_empty() && !is_taken {
            let content = format!("[include]\n\tpath = {}\n", git::CONFIG).into();
            settings.push(Mount::File { path: Path::new("/").join(system), content });
        }
        settings.extend(self.admitted.git_identity().map(git::identity));
        self.git_settings = settings;
        self.notes.extend(note);
        grants.extend(self.hide_own_folders(&grants)?);
        Ok(grants)
    }

    /// Plans `view`, and sets the user, folders and variables that go with a private view.
    pub fn enter_private(&mut self, view: View, image: Option<&Image>) {
        let [work, home, ..] = SCRATCH.map(Path::new);
        self.environment = Environment::new(
            &self.admitted,
            image.map_or(&[], Image::env),
            &image.map_or_else(search_path, |_| PATH.into()),
            "sandbox",
            home,
            Path::new("/tmp"),
        );
        self.point_git_at_settings();
        // A hidden path is the host's, and outside a grant the sandbox can have its own of that name.
        let grants = self.admitted.grants().iter().filter(|grant| grant.access() != Access::Hidden);
        self.foreign_names = foreign_names(grants.map(|grant| grant.path()));
        self.plan.stays_apart = view.entry != Entry::Isolated;
        self.plan.user = Some(USER);
        self.plan.work = work.into();
        self.plan.looks_around = true;
        self.plan.view = Some(view);
        self.plan_gateway();
    }

    /// Has the supervisor listen for the gateway, if there is one.
    pub fn plan_gateway(&mut self) {
        let gateway = self.admitted.gateway();
        self.plan.gateway =
            gateway.map(|at| Address { ip: at.ip().to_bits(), port: at.port().into() });
    }

    /// Sets the environment variables by which git finds what [`Launch::protect`] has planned.
    pub fn point_git_at_settings(&mut self) {
        if self.admitted.git_identity().is_some() {
            self.environment.set("GIT_CONFIG_SYSTEM", git::IDENTITY);
        }
        if self.git_settings.iter().any(|step| step.path() == Path::new(git::CONFIG)) {
            // The far end of a local clone reads only the system's settings, and not every git has them in `/etc`.
            if self.admitted.git_identity().is_none() && self.admitted.image().is_none() {
                self.environment.set("GIT_CONFIG_SYSTEM", git::CONFIG);
            }
            self.environment.add_git_setting(&format!("include.path={}", git::CONFIG));
        }
    }

    /// The code's user, if it is not the caller and grants must be lent to it.
    pub fn borrower(&self) -> Option<Ids> {
        Some(self.host.code_user(&self.admitted)).filter(|user| *user != self.host.caller)
    }
}
