//! Where sandboxes keep their folders on the host.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, access, geteuid};

use super::locked_dir::LockedDir;
use crate::inspect::walk;

/// This user's folder of sandbox folders. It is made when first needed.
#[derive(Debug)]
pub(crate) struct StateRoot(PathBuf);

/// A folder that is removed when this is dropped, or else at the next start.
#[derive(Debug)]
pub struct StateFolder(Option<LockedDir>);

impl StateRoot {
    /// `/var/tmp` comes before `/tmp`, which is often held in memory and often granted.
    pub(crate) fn choose(named: Option<PathBuf>) -> StateRoot {
        let usual = ["/var/tmp", "/tmp"].map(Path::new);
        let writable = |base: &&Path| access(*base, AccessFlags::W_OK).is_ok();
        let executable = |base: &&Path| {
            statvfs(*base).is_ok_and(|found| !found.flags().contains(FsFlags::ST_NOEXEC))
        };
        let base = named.unwrap_or_else(|| {
            let best = usual.into_iter().filter(writable).find(executable);
            best.or_else(|| usual.into_iter().find(writable)).unwrap_or(usual[0]).to_owned()
        });
        StateRoot(base.canonicalize().unwrap_or(base).join(format!("plimsoll-{}", geteuid())))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// Makes it, unless it is there already.
    pub(crate) fn create(&self) -> io::Result<()> {
        match DirBuilder::new().mode(mode()).create(&self.0) {
            Ok(()) => fs::set_permissions(&self.0, Permissions::from_mode(mode())),
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => self.check_owner(),
            Err(cause) => Err(cause),
        }
    }

    pub(crate) fn make_folder(&self) -> io::Result<StateFolder> {
        self.create()?;
        let folder = StateFolder(Some(LockedDir::make(&self.0, mode())?));
        fs::set_permissions(folder.path(), Permissions::from_mode(mode()))?;
        Ok(folder)
    }

    pub(crate) fn sweep(&self) {
        if self.check_owner().is_ok() {
            for dir in LockedDir::abandoned(&self.0) {
                drop(StateFolder(Some(dir)));
            }
        }
    }

    fn check_owner(&self) -> io::Result<()> {
        let found = self.0.symlink_metadata()?;
        if found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o022 == 0 {
            return Ok(());
        }
        Err(io::Error::other("it is a link, or another user owns it or can write to it"))
    }
}

/// Root's code is another user, who must pass through. It cannot list the names.
fn mode() -> u32 {
    if geteuid().is_root() { 0o711 } else { 0o700 }
}

impl StateFolder {
    /// Where it is.
    pub fn path(&self) -> &Path {
        self.0.as_ref().map_or(Path::new(""), |dir| &dir.path)
    }

    /// Call it only once nothing runs in the sandbox.
    pub(crate) fn remove(&mut self) -> io::Result<()> {
        self.0.take().map_or(Ok(()), |dir| dir.end(walk::remove))
    }
}

impl Drop for StateFolder {
    fn drop(&mut self) {
        // The next sweep tries again.
        let _ = self.remove();
    }
}
