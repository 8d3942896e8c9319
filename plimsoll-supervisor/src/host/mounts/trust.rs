//! The host's trusted certificates, wherever its distribution keeps them, and never a private key.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use plimsoll_core::backend::Access;

use super::share::Share;

/// A tool fills these with certificates alone: Fedora's and RHEL's, Arch's and openSUSE's.
const GENERATED: [&str; 3] =
    ["/etc/pki/ca-trust/extracted", "/etc/ca-certificates/extracted", "/var/lib/ca-certificates"];
/// Where OpenSSL, Go, Java and p11-kit look. People put other things here too, and links to anywhere.
#[rustfmt::skip]
const SEARCHED: [&str; 9] = [
    "/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/etc/pki/tls/certs", "/etc/pki/tls/cert.pem",
    "/etc/pki/java", "/etc/pki/ca-trust/source", "/etc/ca-certificates/trust-source", "/etc/pki/trust",
];
const KEY_EXTENSIONS: [&str; 4] = ["key", "p12", "pfx", "p8"];
const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_DEPTH: usize = 3;

/// What to show and to hide, and the paths that this depends on.
#[derive(Default)]
pub(super) struct TrustStore {
    pub(super) shares: Vec<Share>,
    pub(super) looked_at: Vec<PathBuf>,
    /// Real folders whose content needs no looking at.
    known: Vec<PathBuf>,
}

impl TrustStore {
    /// `shown` is what the code sees anyway.
    pub(super) fn find(shown: &[Share]) -> TrustStore {
        let mut store = TrustStore::default();
        store.shares.extend(
            GENERATED.iter().filter_map(|path| Share::follow(path.as_ref(), Access::ReadOnly)),
        );
        store.known = shown.iter().chain(&store.shares).map(|share| share.path.clone()).collect();
        for path in GENERATED.iter().chain(&SEARCHED).map(Path::new) {
            store
                .looked_at
                .extend(path.ancestors().skip(1).find(|above| above.exists()).map(Path::to_owned));
        }
        for share in
            SEARCHED.iter().filter_map(|path| Share::follow(path.as_ref(), Access::ReadOnly))
        {
            if is_within(&store.known, &share.path) {
                store.shares.push(share);
            } else if share.is_folder() {
                store.known.push(share.path.clone());
                store.shares.push(share.clone());
                store.search(&share.path, MAX_DEPTH);
            } else if store.is_public(&share.path) {
                store.shares.push(share);
            }
        }
        store
    }

    fn search(&mut self, folder: &Path, depth: usize) {
        self.looked_at.push(folder.into());
        let Some(entries) = fs::read_dir(folder).ok().filter(|_| depth > 0) else {
            return self.hide(folder);
        };
        for entry in entries.flatten() {
            let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { continue };
            if kind.is_symlink() {
                self.follow(&path);
            } else if kind.is_dir() && entry.file_name() != "private" {
                self.search(&path, depth - 1);
            } else if !self.is_public(&path) {
                self.hide(&path);
            }
        }
    }

    fn follow(&mut self, link: &Path) {
        // There are hundreds of links, and every launch of the command looks. These are OpenSSL's index of the others.
        let is_hash = link.extension().is_some_and(|number| number.len() == 1)
            && link.file_stem().is_some_and(|hash| hash.len() == 8);
        if is_hash || link.read_link().is_ok_and(|target| target.starts_with("/usr")) {
            return;
        }
        let Some(share) = Share::follow(link, Access::ReadOnly) else { return };
        let is_known = is_within(&self.known, &share.path);
        let passes_outside = share
            .route
            .iter()
            .any(|(place, target)| target.is_some() && !is_within(&self.known, place));
        if is_known && passes_outside || !is_known && self.is_public(&share.path) {
            self.shares.push(share);
        }
    }

    fn hide(&mut self, path: &Path) {
        self.shares.extend(Share::follow(path, Access::Hidden));
    }

    /// Whether it is a file that anyone may read, with no key in it.
    fn is_public(&mut self, path: &Path) -> bool {
        self.looked_at.push(path.into());
        let is_open = |found: fs::Metadata| {
            found.is_file() && found.mode() & 0o004 != 0 && found.len() <= MAX_FILE_BYTES
        };
        let is_key = |extension: &std::ffi::OsStr| {
            KEY_EXTENSIONS.iter().any(|key| extension.eq_ignore_ascii_case(key))
        };
        let mut bytes = Vec::new();
        path.metadata().is_ok_and(is_open)
            && !path.extension().is_some_and(is_key)
            && File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)).is_ok()
            && !bytes.array_windows().any(|window| window == b"PRIVATE KEY-----")
    }
}

fn is_within(folders: &[PathBuf], path: &Path) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}
