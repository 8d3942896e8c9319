//! The part of a launch that the tiers with a private view share.

use std::path::Path;

use plimsoll_core::backend::Access;
use plimsoll_core::{Error, ErrorKind, Image, Result, Setting, message};

use super::builder::Launch;
use crate::channel::{Environment, GIT_SETTINGS};
use crate::host::mounts::{SCRATCH, Share, USER, foreign_names, git, granted};
use crate::wire::{Address, Entry, Ids, Mount, View};

impl Launch {
    /// The caller's grants for a private view, with Plimsoll's own folders hidden in them.
    pub fn private_grants(&mut self) -> Result<Vec<Share>> {
        let mut grants = granted(&self.admitted)?;
        let covers =
            |share: &&Share| SCRATCH.iter().any(|own| Path::new(own).starts_with(&share.path));
        if let Some(Share { path, .. }) = grants.iter().find(covers) {
            let why = message![
                format!("{path:?} is the sandbox's own: grant a folder inside it, or use "),
                Setting::COPY
            ];
            return Err(Error::from_message(ErrorKind::Unsupported, why));
        }
        if grants.is_empty() {
            return Ok(grants);
        }
        let git::Protection { mut settings, note } =
            git::protect(&mut grants, self.borrower().is_some())?;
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
            "sandbox",
            home,
            Path::new("/tmp"),
        );
        if self.admitted.git_identity().is_some() {
            self.environment.set("GIT_CONFIG_SYSTEM", git::IDENTITY);
        }
        if self.git_settings.iter().any(|step| step.path() == Path::new(git::CONFIG)) {
            self.environment.set(GIT_SETTINGS, format!("'include.path={}'", git::CONFIG));
        }
        // A hidden path is the host's, and outside a grant the sandbox can have its own of that name.
        let grants = self.admitted.grants().iter().filter(|grant| grant.access() != Access::Hidden);
        self.foreign_names = foreign_names(grants.map(|grant| grant.path()));
        self.plan.stays_apart = view.entry != Entry::Isolated;
        self.plan.user = Some(USER);
        self.plan.work = work.into();
        self.plan.looks_around = true;
        self.plan.view = Some(view);
        let gateway = self.admitted.gateway();
        self.plan.gateway =
            gateway.map(|at| Address { ip: at.ip().to_bits(), port: at.port().into() });
    }

    /// The code's user, if it is not the caller and grants must be lent to it.
    pub fn borrower(&self) -> Option<Ids> {
        Some(self.host.code_user(&self.admitted)).filter(|user| *user != self.host.caller)
    }
}
