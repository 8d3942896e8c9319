//! The parts of the host that every sandbox reads.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use plimsoll_core::backend::Access;
use plimsoll_core::internal::{PATH, PerProcess, lock};

use super::share::Share;
use super::trust::TrustStore;

const SYSTEM: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];
const ETC: [&str; 12] = [
    "alternatives",
    "ld.so.cache",
    "localtime",
    "os-release",
    "ld-musl-*",
    "services",
    "protocols",
    "mime.types",
    "matplotlibrc",
    "fonts",
    "java",
    "java-*",
];
/// On NixOS, `/bin/sh` leads into the first, and the second has the programs that are installed.
const NIXOS: [&str; 2] = ["/nix/store", "/run/current-system/sw"];

/// What was found, which holds until a name changes in one of the folders that it was found through.
struct Survey {
    more: Vec<&'static str>,
    shares: Vec<Share>,
    is_whole: bool,
    folders: Vec<(PathBuf, Option<[i64; 3]>)>,
}

/// Those parts, and these further ones of `/etc`.
///
/// A name that ends in `*` stands for all that start with the rest. What is missing is left out.
pub fn system(more: &[&'static str]) -> Vec<Share> {
    static KNOWN: PerProcess<Mutex<Vec<Arc<Survey>>>> = PerProcess::new(Mutex::default);
    let known = lock(&KNOWN).iter().find(|survey| survey.more == more).cloned();
    if let Some(survey) =
        known.filter(|survey| survey.folders.iter().all(|(path, was)| stamp(path) == *was))
    {
        return survey.shares.clone();
    }
    let began = std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs() as i64);
    let survey = Arc::new(Survey::take(more));
    let mut known = lock(&KNOWN);
    known.retain(|survey| survey.more != more);
    // A folder that changed while it was being looked at would show no further change.
    if survey.is_whole
        && survey
            .folders
            .iter()
            .flat_map(|(_, stamp)| stamp)
            .all(|[_, seconds, _]| *seconds < began - 1)
    {
        known.push(survey.clone());
    }
    survey.shares.clone()
}

/// The `PATH` for the host's own programs.
pub fn search_path() -> String {
    if is_nixos() { format!("{}/bin:{PATH}", NIXOS[1]) } else { PATH.into() }
}

fn is_nixos() -> bool {
    Path::new("/bin/sh").read_link().is_ok_and(|target| target.starts_with(NIXOS[0]))
}

impl Survey {
    fn take(more: &[&'static str]) -> Survey {
        let etc = Path::new("/etc");
        let (prefixes, names): (Vec<&str>, Vec<&str>) =
            ETC.iter().chain(more).partition(|name| name.ends_with('*'));
        let mut paths: Vec<_> = SYSTEM.iter().map(PathBuf::from).collect();
        paths.extend(NIXOS.iter().filter(|_| is_nixos()).map(PathBuf::from));
        paths.extend(names.iter().map(|name| etc.join(name)));
        let listing = fs::read_dir(etc);
        let is_whole = listing.is_ok();
        for name in listing.into_iter().flatten().flatten().map(|entry| entry.file_name()) {
            let starts = |prefix: &&str| {
                name.as_encoded_bytes().starts_with(prefix.trim_end_matches('*').as_bytes())
            };
            paths.extend(prefixes.iter().any(starts).then(|| etc.join(&name)));
        }
        let mut shares: Vec<_> =
            paths.iter().filter_map(|path| Share::follow(path, Access::ReadOnly)).collect();
        let trust = TrustStore::find(&shares);
        shares.extend(trust.shares);
        let passed = shares
            .iter()
            .flat_map(|share| share.route.iter().map(|(place, _)| place).chain([&share.path]));
        let folders: BTreeSet<_> = paths
            .iter()
            .chain(passed)
            .filter_map(|path| path.parent())
            .chain(trust.looked_at.iter().map(PathBuf::as_path))
            .collect();
        let folders = folders.into_iter().map(|path| (path.to_owned(), stamp(path))).collect();
        Survey { more: more.into(), shares, is_whole, folders }
    }
}

fn stamp(folder: &Path) -> Option<[i64; 3]> {
    folder.metadata().ok().map(|found| [found.ino() as i64, found.ctime(), found.ctime_nsec()])
}
