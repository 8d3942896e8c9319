//! The store on disk.
//!
//! An image is built in `work/`, and appears in `images/` by one rename. A name is one small file,
//! replaced by one rename. So a crash leaves the old state or the new one, and some work to sweep.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt};

use plimsoll_core::internal::{ATTRIBUTES, stores};
use plimsoll_core::{Error, ErrorKind, Image, Result};

use crate::assemble::assemble;
use crate::builder::{Builder, Built, Listener, Progress};
use crate::digest::Digest;
use crate::error::{if_present, invalid_data};
use crate::os;
use crate::records::{ImageRecord, Listed, SnapshotRecord, read, write};

/// How many saved images can lie on top of each other. Other tools take little more.
pub(crate) const MAX_LAYERS: usize = 100;

/// Images, by name and by digest, and snapshots. Several processes can use one store at once.
#[derive(Clone)]
pub struct Store {
    path: Arc<Path>,
    pub(crate) limit: u64,
    listener: Listener,
}

impl Store {
    /// The store in this folder, which is made when first written to.
    pub fn open(folder: impl AsRef<Path>) -> Result<Store> {
        if !cfg!(target_os = "linux") {
            let why = format!("images are for sandboxes on Linux, and this is {}", env::consts::OS);
            return Err(Error::new(ErrorKind::Unavailable, why).nothing_ran());
        }
        let path = std::path::absolute(&folder).map_err(|cause| failed("open the store", cause))?;
        Ok(Store { path: stores::register(path), limit: 16 << 30, listener: Arc::new(|_| ()) })
    }

    /// The store in `PLIMSOLL_STORE`, or else in `plimsoll` under `XDG_DATA_HOME` or `~/.local/share`.
    pub fn open_default() -> Result<Store> {
        let no_home = || Error::invalid("there is no HOME: name a store in PLIMSOLL_STORE");
        Store::open(stores::default_folder().ok_or_else(no_home)?)
    }

    /// Refuses to add an image that unpacks to more than this. The default is 16 GiB.
    #[must_use]
    pub fn max_size(self, bytes: u64) -> Store {
        Store { limit: bytes, ..self }
    }

    /// Tells `listener` how imports and pulls get on.
    #[must_use]
    pub fn on_progress(self, listener: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Store {
        Store { listener: Arc::new(listener), ..self }
    }

    /// Its folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds an OCI layout, what `docker save` wrote, or a plain root file system, under `name`.
    ///
    /// Each can be a folder, or a tar archive that is plain, gzip or zstd.
    pub fn import(&self, source: impl AsRef<Path>, name: &str) -> Result<Image> {
        let source = source.as_ref();
        self.add(name, |builder| builder.import(source, name))
            .map_err(|e| failed(format!("import {source:?}"), e))
    }

    /// Adds an image from a registry, under its `reference`, such as `python:3.12-slim`.
    ///
    /// It uses the credentials of `docker login`. Only a registry on loopback may speak plain HTTP.
    /// It tries again if the registry is busy, and resumes a layer whose connection was cut.
    #[cfg(feature = "registry")]
    pub fn pull(&self, reference: &str) -> Result<Image> {
        let pulled = self.add(reference, |builder| {
            let (mut registry, document) = crate::registry::Registry::find(reference)?;
            builder.unpack(document.choose(&mut registry)?, &mut registry)
        });
        pulled.map_err(|cause| failed(format!("pull {reference:?}"), cause))
    }

    /// Gives one of its images a further name.
    pub fn tag(&self, image: &Image, name: &str) -> Result<()> {
        let tagged = self.add(name, |builder| match Digest::parse(image.digest())? {
            digest if (builder.is_stored)(&digest) => Ok(Built { digest, env: Vec::new() }),
            _ => Err(invalid_data("the image is not in this store")),
        });
        tagged.map(drop).map_err(|cause| failed(format!("add the name {name:?}"), cause))
    }

    /// The image with this name or digest. It stays on disk for as long as the value lives.
    ///
    /// Where the exact name is not stored, `tools` finds `tools:latest`, and the reverse.
    pub fn get(&self, name: &str) -> Result<Image> {
        let found = self.lock(File::lock_shared).and_then(|_lock| match Digest::parse(name) {
            Ok(digest) => self.lease(&digest),
            Err(_) => {
                self.lease(&Digest::parse(&read::<Listed>(&self.find_name_file(name)?)?.digest)?)
            }
        });
        found.map_err(|cause| missing("use", name, cause))
    }

    /// All names, in order.
    pub fn list(&self) -> Result<Vec<Listed>> {
        self.names().map_err(|cause| failed("list the images", cause))
    }

    /// Removes a name, which is found as by [`get`](Store::get). Its image goes too, unless it has another
    /// name or is in use.
    pub fn remove(&self, name: &str) -> Result<()> {
        let removed = self.lock(File::lock).and_then(|_lock| {
            fs::remove_file(self.find_name_file(name)?)?;
            self.sweep()
        });
        removed.map_err(|cause| missing("remove", name, cause))
    }

    fn add(
        &self,
        name: &str,
        build: impl FnOnce(&Builder<'_>) -> io::Result<Built>,
    ) -> io::Result<Image> {
        check_name(name)?;
        let work = self.claim_work()?;

        let held = std::cell::OnceCell::new();
        let is_stored = &|digest: &Digest| {
            let leased = self.lock(File::lock_shared).and_then(|_lock| self.lease(digest));
            leased.is_ok_and(|image| held.set(image).is_ok())
        };
        let Built { digest, env } = build(&Builder {
            work: work.path(),
            limit: self.limit,
            listener: &self.listener,
            is_stored,
        })?;
        let staged = work.path().join("image");
        if held.get().is_none() {
            fs::create_dir(&staged)?;
            fs::rename(work.path().join("root"), staged.join("root"))?;
            if fs::read_dir(staged.join("root"))?.next().is_none() {
                return Err(invalid_data("it holds no files"));
            }
            if_present(fs::rename(work.path().join(ATTRIBUTES), staged.join(ATTRIBUTES)))?;
            write(&staged.join("image.json"), ImageRecord { env, saved: None })?;
            // After a power cut, the rename must not be there without the files.
            os::sync_file_system(&File::open(&staged)?)?;
        }

        let _lock = self.publish(&work, &staged, &digest, name)?;
        self.lease(&digest)
    }

    /// A new folder to build in. No sweep removes it while the value lives.
    pub(crate) fn claim_work(&self) -> io::Result<Work> {
        for part in ["images", "names", "work"] {
            os::make_private_folder(&self.path.join(part))?;
        }
        let _lock = self.lock(File::lock)?;
        self.sweep()?;
        Work::claim(&self.path)
    }

    /// Moves the `staged` folder of an image in, unless the store has that image, and names it.
    pub(crate) fn publish(
        &self,
        work: &Work,
        staged: &Path,
        digest: &Digest,
        name: &str,
    ) -> io::Result<File> {
        let lock = self.lock(File::lock)?;
        if !self.image_folder(digest).exists() {
            fs::rename(staged, self.image_folder(digest))?;
        }
        let parent = self.record(digest)?.saved.map(|saved| saved.parent);
        let listed = work.path().join("name");
        write(&listed, Listed { name: name.into(), digest: digest.to_string(), parent })?;
        fs::rename(listed, self.name_file(name))?;
        self.sweep().map(|()| lock)
    }

    pub(crate) fn record(&self, digest: &Digest) -> io::Result<ImageRecord> {
        read(&self.image_folder(digest).join("image.json"))
    }

    /// The image and its ancestors, nearest first.
    pub(crate) fn lineage(&self, digest: &Digest) -> impl Iterator<Item = Digest> {
        let parent = |digest: &Digest| Digest::parse(&self.record(digest).ok()?.saved?.parent).ok();
        std::iter::successors(Some(digest.clone()), parent).take(MAX_LAYERS + 1)
    }

    /// Removes the work of writers that died, and images that no name, user, snapshot or saved image needs.
    pub(crate) fn sweep(&self) -> io::Result<()> {
        let is_free = |folder: &Path| File::open(folder).is_ok_and(|held| held.try_lock().is_ok());
        let stored = fs::read_dir(self.path.join("images"))?.flatten();
        let (free, in_use): (Vec<_>, Vec<_>) = stored.partition(|image| is_free(&image.path()));
        let mut wanted: HashSet<_> =
            self.names()?.into_iter().map(|listed| listed.digest).collect();
        wanted.extend(in_use.iter().map(|image| format!("sha256:{}", image.file_name().display())));
        // A record that cannot be read just now could need any image.
        if let Ok(needed) = self.needed_with(Vec::from_iter(wanted)) {
            for image in free.iter().filter(|image| !needed.contains(&image.file_name())) {
                self.discard(&image.path())?;
            }
        }
        let work = fs::read_dir(self.path.join("work"))?.flatten().map(|entry| entry.path());
        // What cannot be removed must not keep the store from being used.
        for folder in work.filter(|folder| is_free(folder)) {
            let _ = fs::remove_dir_all(folder);
        }
        Ok(())
    }

    /// The folder names of these images, of those of the snapshots, and of all their ancestors.
    fn needed_with(&self, mut wanted: Vec<String>) -> io::Result<HashSet<OsString>> {
        for snapshot in if_present(fs::read_dir(self.path.join("snapshots")))?.into_iter().flatten()
        {
            let record =
                if_present(read::<SnapshotRecord>(&snapshot?.path().join("snapshot.json")))?;
            wanted.extend(record.and_then(|record| record.image));
        }
        let mut needed = HashSet::new();
        while let Some(digest) = wanted.pop() {
            let digest = Digest::parse(&digest)?;
            if needed.insert(digest.hex().into()) {
                let saved = if_present(self.record(&digest))?.and_then(|record| record.saved);
                wanted.extend(saved.map(|saved| saved.parent));
            }
        }
        Ok(needed)
    }

    /// It is moved first, so that a crash cannot leave half of it. Call it with the store locked.
    pub(crate) fn discard(&self, folder: &Path) -> io::Result<()> {
        let trash = tempfile::tempdir_in(self.path.join("work"))?;
        fs::rename(folder, trash.path().join("discarded"))
    }

    /// Gives a saved image its root, and its ancestors theirs. Call it with the store locked.
    fn assemble(&self, digest: &Digest) -> io::Result<()> {
        let lacking = self
            .lineage(digest)
            .take_while(|digest| !self.image_folder(digest).join("root").exists());
        for digest in Vec::from_iter(lacking).iter().rev() {
            let saved =
                self.record(digest)?.saved.ok_or_else(|| invalid_data("its files are gone"))?;
            let (folder, work) = (self.image_folder(digest), Work::claim(&self.path)?);
            let parent = self.image_folder(&Digest::parse(&saved.parent)?);
            assemble(
                &parent,
                &folder.join("layer.tar"),
                &Digest::parse(&saved.layer)?,
                work.path(),
            )?;
            os::sync_file_system(&work.claim)?;
            if_present(fs::rename(work.path().join(ATTRIBUTES), folder.join(ATTRIBUTES)))?;
            // Another process may have been quicker.
            fs::rename(work.path().join("root"), folder.join("root"))
                .or_else(|cause| folder.join("root").exists().then_some(()).ok_or(cause))?;
        }
        Ok(())
    }

    /// Call it with the store locked.
    pub(crate) fn lease(&self, digest: &Digest) -> io::Result<Image> {
        let folder = self.image_folder(digest).canonicalize()?;
        let lease = File::open(&folder)?;
        lease.lock_shared()?;
        let ImageRecord { env, saved } = self.record(digest)?;
        if saved.is_some() {
            self.assemble(digest)?;
        }
        let pairs =
            env.iter().filter(|text| !text.contains('\0')).filter_map(|text| text.split_once('='));
        let env = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        Ok(plimsoll_core::internal::image(
            digest.to_string(),
            saved.map(|saved| saved.parent),
            folder.join("root"),
            env,
            lease,
            self.path.clone(),
        ))
    }

    fn names(&self) -> io::Result<Vec<Listed>> {
        // A failure must not pass for an empty list, since `sweep` would then remove every image.
        let files = if_present(fs::read_dir(self.path.join("names")))?.into_iter().flatten();
        let read = files.map(|file| read::<Listed>(&file?.path()));
        let still_there =
            |read: &io::Result<_>| !matches!(read, Err(e) if e.kind() == io::ErrorKind::NotFound);
        let mut names = read.filter(still_there).collect::<io::Result<Vec<Listed>>>()?;
        names.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(names)
    }

    pub(crate) fn lock(&self, how: fn(&File) -> io::Result<()>) -> io::Result<File> {
        let lock = File::open(self.path.join("names"))?;
        how(&lock).map(|()| lock)
    }

    pub(crate) fn image_folder(&self, digest: &Digest) -> PathBuf {
        self.path.join("images").join(digest.hex())
    }

    /// The file of this name if it is stored, and otherwise of the name with or without `:latest`.
    fn find_name_file(&self, name: &str) -> io::Result<PathBuf> {
        let exact = self.name_file(name);
        if exact.try_exists()? {
            return Ok(exact);
        }
        // A colon before the last slash comes before a registry's port.
        let has_tag = |name: &str| name.rsplit('/').next().is_some_and(|last| last.contains(':'));
        Ok(match name.strip_suffix(":latest") {
            Some(bare) if !has_tag(bare) => self.name_file(bare),
            None if !has_tag(name) => self.name_file(&format!("{name}:latest")),
            _ => exact,
        })
    }

    fn name_file(&self, name: &str) -> PathBuf {
        self.path.join("names").join(Digest::of(name.as_bytes()).hex())
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("path", &self.path).finish_non_exhaustive()
    }
}

/// A folder in `work/`, which is removed with this value.
pub(crate) struct Work {
    folder: tempfile::TempDir,
    claim: File,
}

impl Work {
    /// Call it with the store locked.
    fn claim(store: &Path) -> io::Result<Work> {
        let work = store.canonicalize()?.join("work");
        os::make_private_folder(&work)?;
        let folder = tempfile::tempdir_in(work)?;
        let claim = File::open(folder.path())?;
        claim.lock().map(|()| Work { folder, claim })
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }
}

pub(crate) fn check_name(name: &str) -> io::Result<()> {
    if name.is_empty()
        || name.len() > 512
        || name.starts_with("sha256:")
        || !name.chars().all(|c| c.is_ascii_graphic())
    {
        return Err(invalid_data(format!(
            "{name:?} cannot name an image: use a name such as tools:1.0"
        )));
    }
    Ok(())
}

fn missing(verb: &str, name: &str, cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::NotFound => Error::invalid(format!(
            "there is no image {name:?} in the store: see `plimsoll image list`, and add one with \
             `plimsoll image pull` or `plimsoll image import`"
        )),
        _ => failed(format!("{verb} the image {name:?}"), cause),
    }
}

pub(crate) fn failed(step: impl fmt::Display, cause: io::Error) -> Error {
    let kind = match cause.kind() {
        io::ErrorKind::InvalidData | io::ErrorKind::NotFound => ErrorKind::InvalidRequest,
        _ => ErrorKind::FileTransfer,
    };
    Error::new(kind, format!("cannot {step}: {cause}")).with_source(cause).nothing_ran()
}
