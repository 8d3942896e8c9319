//! The prepared guest, in the store's `vm` folder.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use cpio::NewcBuilder;
use plimsoll_core::{Error, Image, Result};
use plimsoll_image::Store;
use plimsoll_supervisor::wire::MODULES;
use plimsoll_supervisor::{PROGRAM, failed, unavailable};
use serde::{Deserialize, Serialize};

use crate::{FirecrackerSandbox, GuestRecipe, drive, kernel, modules};

const VERSION: u32 = 1;
const NAME: &str = "vm-guest";
const PREPARE: &str = "run `plimsoll vm prepare --image REF --kernel FILE`";

pub(crate) struct Guest {
    /// It has a new name each time that the guest is prepared.
    pub(crate) folder: PathBuf,
    pub(crate) image: Image,
    pub(crate) release: String,
    pub(crate) boot_arguments: String,
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    folder: String,
    image: String,
    release: String,
    boot_arguments: String,
}

/// Whether the guest booted. It is only a cache.
#[derive(Serialize, Deserialize)]
struct Check {
    fingerprint: String,
    outcome: std::result::Result<(), String>,
}

pub(crate) fn store_of(backend: &FirecrackerSandbox) -> Result<Store> {
    backend.store.clone().map_or_else(Store::open_default, Ok)
}

pub(crate) fn prepare(backend: &FirecrackerSandbox, recipe: &GuestRecipe) -> Result<String> {
    let store = store_of(backend)?;
    let invalid = |what, path: &Path, cause| {
        Error::invalid(format!("cannot use the {what} {path:?}: {cause}"))
    };
    let image = store.get(recipe.image.digest())?;
    let unpacked = File::open(&recipe.kernel).and_then(kernel::read_whole).and_then(kernel::unpack);
    let (kernel, release) = unpacked.map_err(|cause| invalid("kernel", &recipe.kernel, cause))?;

    let real = recipe.kernel.canonicalize().unwrap_or_default();
    let tops = real.ancestors().nth(2).into_iter().chain([Path::new("/")]);
    let mut usual = tops
        .flat_map(|top| ["lib/modules", "usr/lib/modules"].map(|lib| top.join(lib).join(&release)));
    let modules = match recipe.modules.clone().or_else(|| usual.find(|folder| folder.is_dir())) {
        Some(folder) => {
            let own = Some(folder.join(&release)).filter(|own| own.is_dir());
            modules::pick(own.as_ref().unwrap_or(&folder))
                .map_err(|cause| invalid("modules", &folder, cause))?
        }
        None => Vec::new(),
    };

    // The image's first name may come to stand for another.
    store.tag(&image, NAME)?;
    let write = || {
        drive::of_image(&image)?;
        let top = store.path().join("vm");
        DirBuilder::new().recursive(true).mode(0o700).create(&top)?;
        let lock = File::open(&top)?;
        lock.lock()?;
        let name = format!("{:016x}", getrandom::u64()?);
        fs::create_dir_all(top.join(&name).join("modules"))?;
        replace(&top.join(&name).join("kernel"), &kernel)?;
        for (order, (module, content)) in modules.iter().enumerate() {
            replace(&top.join(&name).join(format!("modules/{order:02}-{module}.ko")), content)?;
        }
        let image = image.digest().into();
        let boot_arguments = recipe.boot_arguments.clone();
        let record = Record {
            version: VERSION,
            folder: name,
            image,
            release: release.clone(),
            boot_arguments,
        };
        replace(&top.join("guest.json"), &serde_json::to_vec(&record)?)?;
        let others =
            fs::read_dir(&top)?.flatten().filter(|entry| entry.file_name() != *record.folder);
        others
            .map(|entry| entry.path())
            .filter(|path| path.is_dir())
            .try_for_each(fs::remove_dir_all)
    };
    write().map_err(|cause| {
        failed(format!("write the guest to {:?}", store.path()), cause).nothing_ran()
    })?;
    Ok(release)
}

impl Guest {
    pub(crate) fn load(store: &Store) -> Result<Guest> {
        let top = store.path().join("vm");
        let bytes = fs::read(top.join("guest.json"))
            .map_err(|_| unavailable(format!("no guest is prepared: {PREPARE}")))?;
        let record =
            serde_json::from_slice(&bytes).ok().filter(|record: &Record| record.version == VERSION);
        let Record { folder, image, release, boot_arguments, .. } = record.ok_or_else(|| {
            unavailable(format!("the guest is damaged, or from a later Plimsoll: {PREPARE}"))
        })?;
        let image = store
            .get(&image)
            .map_err(|_| unavailable(format!("the guest's image was removed: {PREPARE}")))?;
        Ok(Guest { folder: top.join(folder), image, release, boot_arguments })
    }

    /// It is put together at each boot, since the supervisor must be this very build's.
    pub(crate) fn write_initramfs(&self, path: &Path) -> io::Result<()> {
        let mut entries = vec![
            ("init".to_owned(), 0o100_755, PROGRAM.to_vec()),
            (MODULES[1..].into(), 0o040_755, Vec::new()),
        ];
        for module in fs::read_dir(self.folder.join("modules"))? {
            let module = module?;
            let name = format!("{}/{}", &MODULES[1..], module.file_name().display());
            entries.push((name, 0o100_644, fs::read(module.path())?));
        }
        let mut archive = Vec::new();
        for (name, mode, content) in entries {
            let mut entry =
                NewcBuilder::new(&name).mode(mode).write(&mut archive, content.len() as u32);
            entry.write_all(&content)?;
            entry.finish()?;
        }
        fs::write(path, cpio::newc::trailer(archive)?)?;
        fs::set_permissions(path, Permissions::from_mode(0o644))
    }

    pub(crate) fn last_check(&self, fingerprint: &str) -> Option<std::result::Result<(), String>> {
        let check: Check =
            serde_json::from_slice(&fs::read(self.folder.join("check.json")).ok()?).ok()?;
        (check.fingerprint == fingerprint).then_some(check.outcome)
    }

    /// Keeps the first outcome only: once a guest has booted, a failure is that launch's alone.
    pub(crate) fn note_check(&self, fingerprint: &str, outcome: std::result::Result<(), String>) {
        if self.last_check(fingerprint).is_none() {
            let check = serde_json::to_vec(&Check { fingerprint: fingerprint.into(), outcome });
            // In a store that cannot be written, each launch finds out for itself.
            let _ = replace(&self.folder.join("check.json"), &check.unwrap_or_default());
        }
    }
}

fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    drive::write_whole(path, |file| file.write_all(content))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_guest_of_format_1_opens() {
        let store = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/formats/v1/store");
        let guest = super::Guest::load(&super::Store::open(store).unwrap()).unwrap();
        assert_eq!((&*guest.release, &*guest.boot_arguments), ("6.1.0-9", "mitigations=off"));
        assert!(guest.folder.join("kernel").is_file() && guest.image.root().is_dir());
    }
}
