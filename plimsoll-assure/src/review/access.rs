//! Who can change a path: through its owner, group, mode or ACL, or those of a folder above it.
//!
//! It blocks. It ignores whether an account can reach a path, so it lists too many rather than too few.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::accounts;
use crate::fingerprint::files_beneath;

pub(super) const EVERYONE: &str = "Every account on this machine";
const WRITE: u8 = 2;

#[derive(Default)]
pub(super) struct AccessSurvey {
    pub(super) places: BTreeSet<(String, PathBuf)>,
    pub(super) accounts: BTreeMap<String, AccountAccess>,
    /// What could not be looked at.
    pub(super) gaps: BTreeSet<String>,
}

/// What one account can change, and why.
#[derive(Default)]
pub(super) struct AccountAccess {
    pub(super) as_administrator: BTreeSet<String>,
    pub(super) places: BTreeSet<String>,
    pub(super) reasons: BTreeSet<String>,
}

enum Writer {
    User(u32),
    Group(u32),
    Anyone,
}

pub(super) fn survey(places: Vec<(String, PathBuf)>) -> AccessSurvey {
    let mut survey =
        AccessSurvey { places: places.into_iter().collect(), ..AccessSurvey::default() };
    let (administrators, knows_sudo) = accounts::administrators();
    for (name, why) in administrators {
        survey.accounts.entry(name).or_default().as_administrator.insert(why);
    }
    if !knows_sudo {
        survey.gaps.insert("The rules of sudo could not be read.".to_owned());
    }
    for (what, path) in survey.places.clone() {
        // An image is a whole system, and its folder in the store stands for it.
        let inside = if what == "an image" { None } else { files_beneath(&path).ok() };
        let mut seen = BTreeSet::new();
        for path in std::iter::once(path).chain(inside.into_iter().flatten()) {
            survey.follow(&what, &path, &mut seen);
        }
    }
    survey
}

impl AccessSurvey {
    /// Looks at `path`, at each folder above it, and along each link on the way.
    fn follow(&mut self, what: &str, path: &Path, seen: &mut BTreeSet<PathBuf>) {
        let mut holds_next = false;
        for here in path.ancestors() {
            let found = match here.symlink_metadata() {
                Ok(found) => found,
                Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
                Err(cause) => {
                    self.gaps.insert(format!("{} could not be examined: {cause}.", here.display()));
                    continue;
                }
            };
            // In a sticky folder, others can add a name that is missing, but replace none.
            let is_guarded = found.mode() & 0o1000 != 0 && holds_next;
            holds_next = true;
            if seen.len() > 10_000 || !seen.insert(here.to_owned()) {
                continue;
            }
            self.add(what, Writer::User(found.uid()), format!("owns {}", here.display()));
            if let Ok(target) = here.read_link() {
                self.follow(what, &here.parent().unwrap_or(here).join(target), seen);
            } else if !is_guarded {
                for (writer, how) in writers(here, found.mode(), found.gid()) {
                    self.add(what, writer, format!("may write to {}{how}", here.display()));
                }
            }
        }
    }

    fn add(&mut self, what: &str, writer: Writer, reason: String) {
        let (names, reason) = match writer {
            Writer::User(uid) => (vec![accounts::user(uid)], reason),
            Writer::Anyone => (vec![EVERYONE.into()], reason),
            Writer::Group(gid) => {
                let (group, members) = accounts::group(gid);
                let later = members.is_empty().then(|| format!("Whoever joins the {group} group"));
                (
                    members.into_iter().chain(later).collect(),
                    format!("{reason}, in the {group} group"),
                )
            }
        };
        for name in names {
            let power = self.accounts.entry(name).or_default();
            power.places.insert(what.into());
            power.reasons.insert(reason.clone());
        }
    }
}

/// All but the owner.
fn writers(path: &Path, mode: u32, gid: u32) -> Vec<(Writer, &'static str)> {
    let mut writers = Vec::from_iter((mode & 0o002 != 0).then_some((Writer::Anyone, "")));
    // With an ACL, the group's bits of the mode are the mask over its named entries too.
    if mode & 0o020 == 0 {
        return writers;
    }
    let Ok(Some(acl)) = xattr::get(path, "system.posix_acl_access") else {
        writers.push((Writer::Group(gid), ""));
        return writers;
    };
    // After a version: entries of a tag, permissions and an id.
    for &[tag, _, permissions, _, a, b, c, d] in acl.get(4..).unwrap_or_default().as_chunks().0 {
        let id = u32::from_le_bytes([a, b, c, d]);
        writers.extend(match tag {
            _ if permissions & WRITE == 0 => None,
            0x02 => Some((Writer::User(id), " by its ACL")),
            0x04 => Some((Writer::Group(gid), "")),
            0x08 => Some((Writer::Group(id), " by its ACL")),
            _ => None,
        });
    }
    writers
}
