use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use plimsoll_core::backend::Access;

use super::Share;
use crate::wire::{Ids, Mount};

/// The empty file that is put over a hidden one. Under `/dev/null`, git would refuse to read it.
const BLANK: &str = "/dev/.blank";

/// What an image has in these is never shown.
const RESERVED: [&str; 5] = ["/dev", "/proc", "/sandbox", "/sys", "/tmp"];

/// Each name of a folder that is filled takes a mount and a descriptor.
const MOST_NAMES: usize = 900;

/// Plans the steps that build a view. It makes names only in mounts of its own, never in the host's.
#[derive(Debug)]
pub struct Layout {
    steps: Vec<Mount>,
    /// Both go by bytes, which compare far quicker than paths. Every path here is in its plain form.
    places: BTreeMap<OsString, Place>,
    made: BTreeSet<OsString>,
    to_seal: Vec<PathBuf>,
    /// The code's user, if it is not the caller and grants must be lent to it.
    borrower: Option<Ids>,
}

/// What is mounted at a path.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Own,
    Bound {
        writable: bool,
        lent: bool,
    },
    /// The host's own tree, as it is.
    Unchanged,
}

impl Layout {
    /// Starts from an empty root, which ends up read-only.
    pub fn empty(borrower: Option<Ids>) -> Layout {
        Layout { to_seal: vec!["/".into()], ..Layout::on(Place::Own, borrower) }
    }

    /// The steps that let `borrower` use these grants in the host's own tree. Often there are none.
    pub fn lending(grants: Vec<Share>, borrower: Ids) -> Vec<Mount> {
        let mut layout = Layout::on(Place::Unchanged, Some(borrower));
        let routes = grants.iter().flat_map(|share| share.route.iter().map(|(place, _)| place));
        let is_closed = |folder: &&Path| {
            folder
                .metadata()
                .is_ok_and(|found| found.mode() & 1 == 0 && found.uid() != borrower.uid)
        };
        let closed: BTreeSet<&Path> = (grants.iter().map(|share| &share.path).chain(routes))
            .filter_map(|path| path.ancestors().skip(1).filter(is_closed).last())
            .filter(|folder| !grants.iter().any(|share| folder.starts_with(&share.path)))
            .collect();
        // A folder that the user cannot pass gives way to one that holds only the way to the grants.
        closed.into_iter().for_each(|folder| layout.blank_folder(folder));
        layout.share(grants);
        layout.finish()
    }

    /// Makes a folder, with its parents.
    pub fn folder(&mut self, path: impl AsRef<Path>) {
        let path = path.as_ref();
        if !self.made.contains(path.as_os_str()) {
            self.make(Mount::Folder { path: path.into() });
        }
    }

    /// Makes a file, with its parents.
    pub fn file(&mut self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) {
        self.make(Mount::File { path: path.into(), content: content.into() });
    }

    /// Makes a link, with its parents.
    pub fn link(&mut self, path: impl Into<PathBuf>, target: impl Into<PathBuf>) {
        self.make(Mount::Link { path: path.into(), target: target.into() });
    }

    /// Shows a host path at another place, read-only.
    pub fn place(&mut self, share: &Share, path: impl Into<PathBuf>) {
        let lender = self.borrower.and_then(|borrower| share.lender(borrower));
        let step =
            Mount::Bind { path: path.into(), source: share.path.clone(), writable: false, lender };
        self.attach(
            share.is_folder(),
            Place::Bound { writable: false, lent: lender.is_some() },
            step,
        );
    }

    /// Builds another view in a new tmpfs at `top`.
    pub fn nest(&mut self, top: &Path, steps: Vec<Mount>) {
        self.mount(Mount::Tmpfs { path: top.into(), options: "mode=755".into() });
        self.steps.extend(steps.into_iter().map(|step| step.beneath(top)));
    }

    /// Mounts something of the sandbox's own, on a new folder or, for a device, a new file.
    pub fn mount(&mut self, step: Mount) {
        self.attach(!matches!(step, Mount::Device { .. }), Place::Own, step);
    }

    /// Shows and hides host paths. The deepest rule wins, and of two for one path, the later.
    pub fn share(&mut self, shares: Vec<Share>) {
        let rules: BTreeMap<&Path, &Share> = shares.iter().map(|s| (s.path.as_path(), s)).collect();
        rules.into_values().for_each(|share| self.apply(share));
        for (place, target) in
            shares.iter().filter(|s| s.access != Access::Hidden).flat_map(|s| &s.route)
        {
            match target {
                Some(target) => self.link(place, target),
                None => self.folder(place),
            }
        }
    }

    /// Shows what `source` holds in `folder` of the view, except where the view has something already.
    ///
    /// A folder that holds nothing of the view's own takes one mount. Any other is filled name by name.
    pub(super) fn fill(&mut self, source: &Path, folder: &Path) -> io::Result<()> {
        for (count, entry) in source.read_dir()?.enumerate() {
            if count == MOST_NAMES {
                let why =
                    format!("it has over {MOST_NAMES} names in {folder:?}: put them in a folder");
                return Err(io::Error::other(why));
            }
            let entry = entry?;
            let (source, path, kind) =
                (entry.path(), folder.join(entry.file_name()), entry.file_type()?);
            let is_folder = self.steps.contains(&Mount::Folder { path: path.clone() });
            if self.places.contains_key(path.as_os_str())
                || RESERVED.iter().any(|own| path == Path::new(own))
            {
                continue;
            } else if is_folder && kind.is_dir() {
                self.fill(&source, &path)?;
            } else if is_folder {
                let why = format!(
                    "{path:?} is a link or a file in it, where the sandbox or a grant needs a folder"
                );
                return Err(io::Error::other(why));
            } else if kind.is_symlink() {
                self.link(path, source.read_link()?);
            } else if !self.made.contains(path.as_os_str()) {
                let step = Mount::Bind { path, source, writable: false, lender: None };
                self.attach(kind.is_dir(), Place::Bound { writable: false, lent: false }, step);
            }
        }
        Ok(())
    }

    /// The steps, in order.
    pub fn finish(mut self) -> Vec<Mount> {
        self.steps.extend(self.to_seal.into_iter().map(|path| Mount::Seal { path }));
        self.steps
    }

    fn on(root: Place, borrower: Option<Ids>) -> Layout {
        let (steps, made, to_seal) = Default::default();
        Layout { steps, places: [("/".into(), root)].into(), made, to_seal, borrower }
    }

    fn apply(&mut self, share: &Share) {
        let (path, writable) = (share.path.clone(), share.access == Access::Writable);
        let lender = self.borrower.and_then(|borrower| share.lender(borrower));
        let (top, around) = self.around(&path);
        let needed = match (around, share.access) {
            (Place::Bound { .. }, Access::Hidden) => true,
            (_, Access::Hidden) => false,
            (Place::Bound { writable: was, lent }, _) => {
                was != writable || lender.is_some() && !lent
            }
            (Place::Unchanged, _) => lender.is_some(),
            (Place::Own, _) => true,
        };
        if !needed {
            return;
        }
        if let Place::Bound { writable: true, .. } = around {
            // A mount point cannot be renamed. Otherwise the code could move a parent aside, and put
            // its own file where the host expects the protected one.
            let between: Vec<_> = path.ancestors().skip(1).take_while(|up| *up != top).collect();
            for folder in between.into_iter().rev() {
                let pin =
                    Mount::Rebind { path: folder.into(), source: folder.into(), writable: true };
                self.attach(true, around, pin);
            }
        }
        match share.access {
            Access::Hidden if share.is_folder() => self.blank_folder(&path),
            Access::Hidden => {
                self.file(BLANK, "");
                self.attach(
                    false,
                    Place::Own,
                    Mount::Rebind { path, source: BLANK.into(), writable },
                );
            }
            _ => {
                let place = Place::Bound { writable, lent: lender.is_some() };
                self.attach(
                    share.is_folder(),
                    place,
                    Mount::Bind { source: path.clone(), path, writable, lender },
                );
            }
        }
    }

    fn blank_folder(&mut self, path: &Path) {
        self.mount(Mount::Tmpfs { path: path.into(), options: "mode=755".into() });
        self.to_seal.push(path.into());
    }

    fn attach(&mut self, is_folder: bool, place: Place, step: Mount) {
        let path = step.path().to_owned();
        if is_folder {
            self.folder(&path)
        } else {
            self.file(&path, "")
        }
        // Whatever was beneath is covered now.
        let is_covered = |name: &OsString| {
            let rest = name.as_encoded_bytes().strip_prefix(path.as_os_str().as_encoded_bytes());
            matches!(rest, Some([] | [b'/', ..]))
        };
        self.places.retain(|name, _| !is_covered(name));
        self.made.retain(|name| !is_covered(name));
        self.places.insert(path.into(), place);
        self.steps.push(step);
    }

    /// Makes a name, unless it is there already or would be in one of the host's folders.
    pub fn make(&mut self, step: Mount) {
        let path = step.path().to_owned();
        let (top, around) = self.around(&path);
        if around == Place::Own && top != path && self.made.insert(path.clone().into()) {
            path.parent().into_iter().for_each(|parent| self.folder(parent));
            self.steps.push(step);
        }
    }

    /// The deepest mount at or above `path`.
    fn around(&self, path: &Path) -> (PathBuf, Place) {
        let found = path
            .ancestors()
            .find_map(|up| Some((up.to_owned(), *self.places.get(up.as_os_str())?)));
        found.unwrap_or(("/".into(), Place::Unchanged))
    }
}
