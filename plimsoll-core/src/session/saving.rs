//! A session's methods for keeping its files in a store.

use super::handle::Session;
use crate::archive::read_archive;
use crate::backend::ArchiveTask;
use crate::error::{Error, Result, Setting};
use crate::hooks::Crossing;
use crate::isolation::{Control, Note, NoteKind};
use crate::message;
use crate::os::run_blocking;
use crate::outcome::ExecutionResult;
use crate::request::{Image, ImageTarget, Snapshot, SnapshotOrigin, Storage};

impl Session {
    /// Keeps the scratch folders and the changes to a writable root, for a [new sandbox](crate::Spec::snapshot)
    /// to start from. The session goes on.
    ///
    /// Processes and host grants are not in it. A file that a job is writing meanwhile may be caught half written.
    pub async fn snapshot(&self, store: &impl Storage) -> Result<Snapshot> {
        let (store, spec) = (store.shared(), &self.spec);
        let origin = SnapshotOrigin {
            image: spec.image.clone(),
            writable_root: spec.writable_root,
            has_users: spec.has_users,
            class: spec.class.clone(),
        };
        let taken = async {
            let _busy = self.expiry.busy()?;
            self.allow_control(&Control::SNAPSHOTS)?;
            self.log_stored("snapshot", None).await?;
            let keep = move |files: &mut dyn std::io::Read| store.add_snapshot(origin, files);
            let packer = self.instance.archive(ArchiveTask::PackAll).await?;
            let snapshot = read_archive(packer, spec.limits.disk(), keep).await?;
            self.log_stored("snapshot", Some(snapshot.id())).await?;
            Ok(snapshot)
        };
        self.observed(taken.await).await
    }

    /// Keeps the writable root with its changes as an image of this name, and returns its digest.
    ///
    /// The scratch folders and host grants are not in it.
    pub async fn save_image(
        &self,
        store: &impl Storage,
        name: impl Into<String>,
    ) -> Result<String> {
        let target = ImageTarget { store: store.shared(), name: name.into() };
        let saved = async {
            let _busy = self.expiry.busy()?;
            self.save(target).await
        };
        self.observed(saved.await).await
    }

    /// Finds what would keep this root from being saved. Returns its image.
    pub(crate) async fn check_save(&self, target: &ImageTarget) -> Result<Image> {
        let Some(parent) = self.spec.image.clone().filter(|_| self.spec.writable_root) else {
            return Err(Error::invalid_setting(message![
                "only a changed root can be saved: open the session with ",
                Setting::WRITABLE_ROOT
            ]));
        };
        self.allow_control(&Control::SNAPSHOTS)?;
        let ImageTarget { store, name } = target.clone();
        run_blocking(move || store.check_image(&parent, &name).map(|()| parent)).await
    }

    /// For a one-shot request, whose result stands whatever becomes of the image.
    pub(super) async fn save_after(&self, target: ImageTarget, result: &mut ExecutionResult) {
        let name = target.name.clone();
        let why = match result.success() {
            false => format!("the command {}", result.termination),
            true => match self.observed(self.save(target).await).await {
                Ok(digest) => return result.saved_image = Some(digest),
                Err(error) => error.to_string(),
            },
        };
        result.notes.push(Note::new(
            NoteKind::NOT_SAVED,
            format!("the image {name:?} was not saved: {why}"),
        ));
    }

    pub(crate) async fn log_stored(
        &self,
        action: &'static str,
        digest: Option<&str>,
    ) -> Result<()> {
        self.observers.cross(Crossing::Stored { action, digest: digest.map(Into::into) }).await
    }

    async fn save(&self, target: ImageTarget) -> Result<String> {
        let parent = self.check_save(&target).await?;
        self.log_stored("save_image", None).await?;
        let keep = move |changes: &mut dyn std::io::Read| {
            target.store.add_image(&parent, &target.name, changes)
        };
        let packer = self.instance.archive(ArchiveTask::PackRoot).await?;
        let digest = read_archive(packer, self.spec.limits.disk(), keep).await?;
        self.log_stored("save_image", Some(&digest)).await?;
        Ok(digest)
    }
}
