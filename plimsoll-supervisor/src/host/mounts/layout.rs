use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use plimsoll_core::backend::Access;
use plimsoll_core::{Error, Result};

use super::rules::Rules;
use super::share::{Share, StandIn};
use super::writable_root::WritableRoot;
use crate::wire::{Ids, Mount};

/// How the empty file is named that is put over a hidden one. Under `/dev/null`, git would refuse to read it.
const BLANK: &str = "/dev/.blank";

const EMPTY: &str = "/dev/.empty";
const SPARE: &str = "/dev/.spare";
const MAX_DIRECT_PINS: usize = 64;

/// What an image has in these is never shown.
const RESERVED: [&str; 6] = ["/dev", "/proc", "/sandbox", "/sys", "/tmp", "/var/tmp"];

/// Each name of a folder that is filled takes a mount and a descriptor.
const MAX_NAMES: usize = 900;

/// Linux allows 100,000 mounts in a namespace by default, and gVisor makes copies.
const MAX_MOUNTS: usize = 25_000;

/// Plans the steps that build a view. It makes names only in mounts of its own, never in the host's.
#[derive(Debug)]
pub struct Layout {
    steps: Vec<Mount>,
    /// Both go by bytes, which compare far quicker than paths. Every path here is in its plain form.
    places: BTreeMap<OsString, Place>,
    /// With whether each is a folder.
    made: BTreeMap<OsString, bool>,
    to_seal: Vec<PathBuf>,
    /// For each writable mount, how many folders in it have been made mount points.
    pins: BTreeMap<PathBuf, usize>,
    /// Second copies of writable mounts, which are needed only while the view is built.
    spares: BTreeMap<PathBuf, PathBuf>,
    /// The code's user, if it is not the caller and grants must be lent to it.
    borrower: Option<Ids>,
    /// The owner of the image's files, if they must be lent to that user too.
    image_lender: Option<Ids>,
    writable_root: Option<WritableRoot>,
    /// Whether read-only folders are shown through an overlay.
    is_insulating: bool,
}

/// What is mounted at a path.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Own,
    Bound {
        writable: bool,
        lender: Option<Ids>,
    },
    /// The host's own tree, as it is.
    Unchanged,
}

impl Layout {
    /// Starts from an empty root, which ends up read-only.
    pub fn empty(borrower: Option<Ids>) -> Layout {
        Layout { to_seal: vec!["/".into()], ..Layout::on(Place::Own, borrower) }
    }

    /// Starts from an overlay with these further options. It needs an image and scratch space.
    pub fn layered(borrower: Option<Ids>, options: &'static str) -> Layout {
        let writable_root = Some(WritableRoot { options, ..WritableRoot::default() });
        Layout { writable_root, ..Layout::on(Place::Own, borrower) }
    }

    /// Makes the code the owner of the image's files, which are the `caller`'s.
    pub fn lend_image(&mut self, caller: Ids) {
        self.image_lender = self.borrower.map(|_| caller);
    }

    /// Keeps the code from the FIFOs and sockets in read-only grants. Landlock does that elsewhere, but whatever it
    /// allows in a writable root holds for every mount beneath. Such grants may not show the host's later changes.
    pub fn insulate_grants(&mut self) {
        self.folder(EMPTY);
        self.is_insulating = true;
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
        let rules = Rules::of(&grants);
        let closed: BTreeSet<&Path> = (grants.iter().map(|share| &share.path).chain(routes))
            .filter_map(|path| path.ancestors().skip(1).filter(is_closed).last())
            .filter(|folder| rules.covering(folder).is_none())
            .collect();
        // A folder that the user cannot pass gives way to one that holds only the way to the grants.
        for folder in closed {
            layout.blank_folder(folder);
        }
        layout.share(grants);
        layout.finish()
    }

    /// Makes a folder, with its parents.
    pub fn folder(&mut self, path: impl AsRef<Path>) {
        let path = path.as_ref();
        if !self.made.contains_key(path.as_os_str()) {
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
        self.attach(share.is_folder(), Place::Bound { writable: false, lender }, step);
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
        for share in rules.into_values() {
            self.apply(share);
        }
        for (place, target) in
            shares.iter().filter(|s| s.access != Access::Hidden).flat_map(|s| &s.route)
        {
            match target {
                Some(target) => self.link(place, target),
                None => self.folder(place),
            }
        }
    }

    pub(super) fn is_layered(&self) -> bool {
        self.writable_root.is_some()
    }

    /// `space` mounts the scratch space, of which the code sees a part at `shown`.
    pub(super) fn stage_scratch(&mut self, space: Mount, shown: &Path) {
        self.folder(shown);
        self.places.insert(shown.into(), Place::Own);
        if let Some(root) = &mut self.writable_root {
            root.scratch = Some((space, shown.into()));
        }
    }

    /// Shows the image around what the view has already.
    pub(super) fn show_image(&mut self, image: &Path) -> io::Result<()> {
        let Some(root) = &mut self.writable_root else { return self.fill(image, Path::new("/")) };
        root.image = image.into();
        for name in &root.names {
            let path = name.path();
            let found = image.join(path.strip_prefix("/").unwrap_or(path)).symlink_metadata();
            let is_covered = self.places.contains_key(path.as_os_str());
            if matches!(name, Mount::Folder { .. })
                && !is_covered
                && found.is_ok_and(|found| !found.is_dir())
            {
                return Err(needs_folder(path));
            }
        }
        Ok(())
    }

    /// Shows what `source` holds in `folder` of the view, except where the view has something already.
    ///
    /// A folder that holds nothing of the view's own takes one mount. Any other is filled name by name.
    fn fill(&mut self, source: &Path, folder: &Path) -> io::Result<()> {
        for (count, entry) in source.read_dir()?.enumerate() {
            if count == MAX_NAMES {
                let why =
                    format!("it has over {MAX_NAMES} names in {folder:?}: put them in a folder");
                return Err(io::Error::other(why));
            }
            let entry = entry?;
            let source = entry.path();
            let path = folder.join(entry.file_name());
            let kind = entry.file_type()?;
            let is_folder = self.made.get(path.as_os_str()) == Some(&true);
            if self.places.contains_key(path.as_os_str())
                || RESERVED.iter().any(|own| path == Path::new(own))
            {
                continue;
            } else if is_folder && kind.is_dir() {
                self.fill(&source, &path)?;
            } else if is_folder {
                return Err(needs_folder(&path));
            } else if kind.is_symlink() {
                self.link(path, source.read_link()?);
            } else if !self.made.contains_key(path.as_os_str()) {
                let lender = self.image_lender;
                let step = Mount::Bind { path, source, writable: false, lender };
                self.attach(kind.is_dir(), Place::Bound { writable: false, lender }, step);
            }
        }
        Ok(())
    }

    pub(super) fn check_size(&self) -> Result<()> {
        match self.places.len() {
            ..=MAX_MOUNTS => Ok(()),
            count => Err(Error::invalid(format!(
                "the grants and hidden paths take {count} mounts, and the most is {MAX_MOUNTS}: grant or \
                 hide whole folders instead"
            ))),
        }
    }

    /// The steps, in order.
    pub fn finish(mut self) -> Vec<Mount> {
        self.steps.extend(self.spares.into_values().map(|path| Mount::Unmount { path }));
        self.steps.extend(self.to_seal.into_iter().map(|path| Mount::Seal { path }));
        match self.writable_root {
            Some(root) => [root.steps(self.image_lender), self.steps].concat(),
            None => self.steps,
        }
    }

    fn on(root: Place, borrower: Option<Ids>) -> Layout {
        let (steps, made, to_seal, pins, spares) = Default::default();
        Layout {
            steps,
            places: [("/".into(), root)].into(),
            made,
            to_seal,
            pins,
            spares,
            borrower,
            image_lender: None,
            writable_root: None,
            is_insulating: false,
        }
    }

    fn apply(&mut self, share: &Share) {
        let path = share.path.clone();
        let writable = share.access == Access::Writable;
        let lender = self.borrower.and_then(|borrower| share.lender(borrower));
        let (top, around) = self.around(&path);
        let needed = match (around, share.access) {
            (Place::Bound { .. }, Access::Hidden) => true,
            (_, Access::Hidden) => false,
            (Place::Bound { writable: was, lender: lent }, _) => {
                was != writable || lender.is_some() && lent.is_none()
            }
            (Place::Unchanged, _) => lender.is_some(),
            (Place::Own, _) => true,
        };
        if !needed {
            return;
        }
        if let Place::Bound { writable: true, lender } = around {
            // A mount point cannot be renamed. Otherwise the code could move a parent aside, and put
            // its own file where the host expects the protected one.
            let between: Vec<_> = path.ancestors().skip(1).take_while(|up| *up != top).collect();
            for folder in between.into_iter().rev() {
                let source = self.source_of_pin(folder, &top, lender);
                self.attach(
                    true,
                    around,
                    Mount::Rebind { path: folder.into(), source, writable: true },
                );
            }
        }
        match share.access {
            Access::Hidden if share.is_folder() => {
                self.blank_folder(&path);
                for (path, kind) in &share.stand_ins {
                    self.stand_in(path, *kind);
                }
            }
            Access::Hidden => {
                let own = share
                    .stand_ins
                    .iter()
                    .find(|(own, kind)| *own == path && *kind != StandIn::Folder);
                let kind = own.map_or(StandIn::File, |(_, kind)| *kind);
                let source = PathBuf::from(format!("{BLANK}-{kind:?}"));
                self.stand_in(&source, kind);
                self.attach(false, Place::Own, Mount::Rebind { path, source, writable });
            }
            _ => {
                let place = Place::Bound { writable, lender };
                self.attach(
                    share.is_folder(),
                    place,
                    Mount::Bind { source: path.clone(), path, writable, lender },
                );
                if self.is_insulating && !writable && share.is_folder() && around == Place::Own {
                    self.steps
                        .push(Mount::Insulate { path: share.path.clone(), empty: EMPTY.into() });
                }
            }
        }
    }

    /// To copy part of a mount, the kernel looks at every mount on it. So many pins come from a bare copy.
    fn source_of_pin(&mut self, folder: &Path, top: &Path, lender: Option<Ids>) -> PathBuf {
        let pins = self.pins.entry(top.into()).or_default();
        *pins += 1;
        if *pins == MAX_DIRECT_PINS && self.around(SPARE.as_ref()).1 == Place::Own {
            let path = PathBuf::from(format!("{SPARE}-{}", self.spares.len()));
            self.mount(Mount::Bind {
                path: path.clone(),
                source: top.into(),
                writable: true,
                lender,
            });
            self.spares.insert(top.into(), path);
        }
        match (self.spares.get(top), folder.strip_prefix(top)) {
            (Some(spare), Ok(rest)) => spare.join(rest),
            _ => folder.into(),
        }
    }

    fn stand_in(&mut self, path: &Path, kind: StandIn) {
        if kind == StandIn::Folder {
            return self.folder(path);
        }
        self.file(path, "");
        if kind == StandIn::Program {
            self.make(Mount::Mode { path: path.into(), mode: 0o755 });
        }
    }

    pub(super) fn blank_folder(&mut self, path: &Path) {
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
        remove_tree(&mut self.places, &path);
        remove_tree(&mut self.made, &path);
        self.places.insert(path.into(), place);
        self.steps.push(step);
    }

    /// Makes a name, unless it is there already or would be in one of the host's folders.
    pub fn make(&mut self, step: Mount) {
        let path = step.path().to_owned();
        let (top, around) = self.around(&path);
        if let Mount::Mode { .. } = step {
            // Only a name that the view has made itself may be changed.
            if self.made.contains_key(path.as_os_str()) {
                self.add_name(&top, step);
            }
        } else if around == Place::Own && top != path && !self.made.contains_key(path.as_os_str()) {
            self.made.insert(path.clone().into(), matches!(step, Mount::Folder { .. }));
            if let Some(parent) = path.parent() {
                self.folder(parent);
            }
            self.add_name(&top, step);
        }
    }

    /// `top` is the mount that the name is in.
    fn add_name(&mut self, top: &Path, step: Mount) {
        match &mut self.writable_root {
            Some(root) if top == Path::new("/") => root.names.push(step),
            _ => self.steps.push(step),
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

fn needs_folder(path: &Path) -> io::Error {
    io::Error::other(format!(
        "{path:?} is a link or a file in it, where the sandbox or a grant needs a folder"
    ))
}

/// Removes `top` and all that is beneath it, without looking at any other name.
fn remove_tree<T>(names: &mut BTreeMap<OsString, T>, top: &Path) {
    // `0` is the character after `/`.
    let [first, end] = ["/", "0"].map(|last| [top.as_os_str(), last.as_ref()].join(OsStr::new("")));
    names.extract_if(first..end, |_, _| true).for_each(drop);
    names.remove(top.as_os_str());
}
