//! A copy of a session. It is a launch like any other, on the original's backend.

use std::sync::Arc;

use super::child::Child;
use super::handle::{ReadySandbox, Session, validate_command};
use super::job::Job;
use crate::archive;
use crate::backend::Process;
use crate::error::{Error, ErrorKind, Result, Setting};
use crate::hooks::Crossing;
use crate::isolation::{Control, Note, NoteKind};
use crate::launch::{Launcher, PendingLaunch, admit};
use crate::message;
use crate::os::lock;
use crate::request::{Access, ForkOptions};

impl Session {
    /// Makes an independent copy of the session, while this one goes on.
    ///
    /// With the [`memory_forks`](Control::MEMORY_FORKS) control, the copy keeps the interpreters' variables, the
    /// lasting shell, the [jobs](Session::forked_job) and the daemons. Without it the copy has only the files, and
    /// its results have a [note](NoteKind::FILES_ONLY). It has no published port, connection or running [`Child`].
    ///
    /// It waits for running cells to end. A session with a writable grant needs
    /// [`ForkOptions::share_writable`].
    ///
    /// ```no_run
    /// # use plimsoll_core::{Cell, Session};
    /// # async fn example(session: Session) -> plimsoll_core::Result<()> {
    /// session.eval(Cell::python("n = 6")).await?;
    /// let copy = session.fork().await?;
    /// copy.eval(Cell::python("n *= 7")).await?;
    /// assert_eq!(session.eval(Cell::python("n")).await?.value.as_deref(), Some("6"));
    /// # Ok(()) }
    /// ```
    pub async fn fork(&self) -> Result<Session> {
        self.fork_with(ForkOptions::new()).await
    }

    /// Like [`fork`](Session::fork), with a higher floor or with shared grants.
    pub async fn fork_with(&self, options: ForkOptions) -> Result<Session> {
        let allowed = || {
            let busy = self.expiry.busy()?;
            self.allow_control(&Control::FORKS)?;
            self.check_sharing(&options)?;
            let origin = self.origin.as_deref().cloned();
            Ok((busy, origin.ok_or_else(|| Error::invalid("only a session can be forked"))?))
        };
        let (_busy, (launcher, mut spec)) = self.observed(allowed()).await?;
        let launcher = Launcher { backends: vec![self.backend.clone()], ..launcher };
        spec.publish.clear();
        spec.defaults.user = self.spec.defaults.user.clone();
        let pending = launcher.begin(spec.floor(options.floor)).await?;
        pending.report(self.launch_copy(&pending).await.map_err(Error::nothing_ran)).await
    }

    /// In a copy with memory: the job that had this [id](Job::id) in the original. It has what the job prints from the fork on.
    pub fn forked_job(&self, id: u64) -> Option<Job> {
        self.jobs.copy_of(id)
    }

    fn check_sharing(&self, options: &ForkOptions) -> Result<()> {
        match self.spec.grants.iter().find(|grant| grant.access() == Access::Writable) {
            Some(grant) if !options.shares_writable => Err(Error::invalid_setting(message![
                format!(
                    "a copy would write to {:?} too, so it would not be independent: use ",
                    grant.path()
                ),
                Setting::SHARE_WRITABLE,
                ", or grant it with ",
                Setting::READ_ONLY,
                " and copy it inside"
            ])),
            _ => Ok(()),
        }
    }

    async fn launch_copy(&self, pending: &PendingLaunch<'_>) -> Result<Session> {
        let mut reserved = pending.reserve().await?;
        let spec = &mut reserved.spec;
        // The original has these files already, unless its code has changed them.
        spec.snapshot = None;
        spec.needs.insert(Control::FORKS);
        let memory = self.boundary().is_copied_whole();
        let inherited = if memory { lock(&self.jobs.used).clone() } else { Default::default() };
        if let Some(bounds) = pending.observers.bounds()? {
            inherited
                .iter()
                .chain([&Control::FORKS])
                .try_for_each(|used| bounds.allow_control(used))?;
        }
        let same_view = (&spec.image, &spec.limits) == (&self.spec.image, &self.spec.limits);
        if !same_view || memory && spec.grants != self.spec.grants {
            let why = "a granted or hidden file has been replaced, added or removed on the host, or the image or the \
                       limits have changed, so the session cannot be copied: take a snapshot, and start from that";
            return Err(Error::new(ErrorKind::Unsupported, why));
        }
        // A copy that would be refused is not worth a pause of the original.
        admit(spec, &self.backend, pending.observers.audit.as_ref()).await?;
        if let Some(audit) = &self.observers.audit {
            pending.observers.cross(Crossing::Fork { parent: audit.id().into(), memory }).await?;
        }

        let (mut interpreters, mut jobs) = (Vec::new(), Vec::new());
        let mut slots = Vec::new();
        for slot in &self.interpreters {
            slots.push(slot.lock().await);
        }
        if memory {
            interpreters
                .extend(slots.iter().flat_map(|slot| slot.as_ref()).map(|one| one.describe()));
            jobs = self.jobs.running();
            for job in &jobs {
                validate_command(job.command.clone(), &pending.observers)?;
            }
            let kept = interpreters.iter().map(|one| one.id).chain(jobs.iter().map(|job| job.id));
            spec.checkpoint = Some(self.instance.checkpoint(kept.collect()).await?);
            slots.clear();
        } else {
            let text = "this session is a copy with the original's files, and none of its variables, shell or \
                        jobs. The kernel and vm tiers copy those too";
            spec.notes.push(Note::new(NoteKind::FILES_ONLY, text));
        }
        let sandbox = ReadySandbox::new(pending.launch(spec).await?);
        spec.checkpoint = None;
        let mut copy =
            Session::new(sandbox, reserved, pending.observers.clone(), self.teardown.clone())
                .start_clocks(pending.origin());
        copy.launch =
            Some(if memory { "forked, with memory" } else { "forked, with files only" }.into());

        if !memory {
            archive::copy(&*self.instance, &*copy.instance, self.spec.limits.disk()).await?;
        }
        drop(slots);
        *lock(&copy.jobs.used) = inherited;
        for described in interpreters {
            let process = copy.instance.adopt(described.id);
            *copy.interpreters[described.language as usize].lock().await =
                process.map(|process| described.with(Arc::from(process)));
        }
        for job in jobs {
            let Some(process) = copy.instance.adopt(job.id) else { continue };
            let (context, command) = copy.announce(copy.validate_job(job.command.clone())?).await?;
            let started = async { Ok::<Box<dyn Process>, _>(process) };
            let child = Child::start(&copy.instance, &command, None, started, context).await?;
            copy.jobs.add_copy(child, &job, copy.connector())?;
        }
        Ok(copy)
    }
}
