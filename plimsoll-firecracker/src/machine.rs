//! What the guest is given: its size, and its view.

use std::path::Path;

use plimsoll_core::backend::{Access, Admitted, Limits};
use plimsoll_core::{Image, Result};
use plimsoll_supervisor::mounts::{self, Layout, Share};
use plimsoll_supervisor::wire::{CHANGEABLE_GRANTS, DRIVES, Mount, SCRATCH_DRIVE};

/// What a machine is, as far as a snapshot of it must match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) mebibytes: u64,
    pub(crate) vcpus: u32,
    /// The size of its drive for scratch space, if it has one.
    pub(crate) scratch_bytes: Option<u64>,
}

impl Shape {
    pub(crate) fn of(limits: &Limits, is_on_disk: bool) -> Shape {
        let available = std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
        let vcpus = limits
            .millicpus()
            .map_or(4, |millicpus| millicpus.div_ceil(1000))
            .min(available)
            .min(32);
        // The guest's kernel takes a fixed part, and a part for each page.
        let limit = limits.memory().div_ceil(1 << 20);
        Shape {
            mebibytes: (limit + limit / 32 + 160).next_multiple_of(2),
            vcpus,
            scratch_bytes: is_on_disk.then(|| limits.disk()),
        }
    }
}

/// The same view as on the other tiers, with each host tree taken from its drive.
pub(crate) fn view(
    admitted: &Admitted,
    image: &Image,
    grants: Vec<Share>,
    git_settings: &[Mount],
) -> Result<Vec<Mount>> {
    let limits = admitted.limits();
    let mut layout = match admitted.writable_root() {
        // With a redirect or a copy of the metadata alone, the upper layer would not hold the whole change.
        true => Layout::layered(None, "redirect_dir=off,metacopy=off,index=off"),
        false => Layout::empty(None),
    };
    layout.accounts(admitted, Some(image));
    // Root needs no capability to write the kernel's settings in `/proc`.
    layout.devices(!admitted.has_users());
    // Files that are copied in are held in memory too, and must not take the guest's kernel down.
    let size = limits.disk().min(limits.memory() + (16 << 20));
    let on_disk = admitted.scratch_on_disk().then(|| SCRATCH_DRIVE.into());
    layout.scratch(size, on_disk, mounts::scratch_aliases(Some(image), &grants));
    for step in mounts::shared_scratch()
        .filter(|_| admitted.has_users())
        .chain(git_settings.iter().cloned())
    {
        layout.make(step);
    }
    let grants_drive = if has_writable(&grants) { CHANGEABLE_GRANTS } else { DRIVES[1] };
    layout.programs(Some(image), grants)?;
    let mut mounts = layout.finish();
    for step in &mut mounts {
        if let Mount::Bind { source, path, .. } = step
            && source != Path::new(SCRATCH_DRIVE)
        {
            *source = match source.strip_prefix(image.root()) {
                Ok(name) if source != path => Path::new(DRIVES[0]).join(name),
                _ => Path::new(grants_drive).join(source.strip_prefix("/").unwrap_or(source)),
            };
        }
    }
    Ok(mounts)
}

pub(crate) fn has_writable(grants: &[Share]) -> bool {
    grants.iter().any(|share| share.access == Access::Writable)
}
