//! A writable root: an overlay of the scratch space, the view's own names, and the image.
//!
//! It is put together in a root that nothing else sees, and then takes that root's place. The view's own names, such
//! as mount points, are a layer of their own, so that the upper layer holds just what the code has changed.

use std::path::{Path, PathBuf};

use crate::wire::{Ids, Mount};

pub(super) const STAGED_SCRATCH: &str = "/scratch";

#[derive(Debug, Default)]
pub(super) struct WritableRoot {
    /// What the view makes in the root's own file system.
    pub(super) names: Vec<Mount>,
    pub(super) image: PathBuf,
    /// The step that mounts the scratch space at [`STAGED_SCRATCH`], and where the code sees its part of that.
    pub(super) scratch: Option<(Mount, PathBuf)>,
    /// Further options of the overlay.
    pub(super) options: &'static str,
}

impl WritableRoot {
    /// The steps that come before all others. With a `lender`, the image's files become the code's.
    pub(super) fn steps(self, lender: Option<Ids>) -> Vec<Mount> {
        let folder = |path: &str| Mount::Folder { path: path.into() };
        let mut steps: Vec<_> = ["/own", "/image", "/root", STAGED_SCRATCH].map(folder).into();
        steps.extend(self.names.into_iter().map(|name| name.beneath("/own".as_ref())));
        steps.push(Mount::Bind {
            path: "/image".into(),
            source: self.image,
            writable: false,
            lender,
        });
        let (space, shown) = self.scratch.unzip();
        steps.extend(space);
        steps.extend(["/scratch/shown", "/scratch/upper", "/scratch/work"].map(folder));
        let options = format!(
            "lowerdir=own:image,upperdir=scratch/upper,workdir=scratch/work,{}",
            self.options
        );
        steps.push(Mount::Overlay { path: "/root".into(), options });
        steps.extend(shown.map(|shown| Mount::Rebind {
            path: Path::new("/root").join(shown.strip_prefix("/").unwrap_or(&shown)),
            source: "/scratch/shown".into(),
            writable: true,
        }));
        steps.push(Mount::ChangeRoot { path: "/root".into(), changes: "/scratch/upper".into() });
        steps
    }
}
