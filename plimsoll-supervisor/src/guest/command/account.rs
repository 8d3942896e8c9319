//! Looks a user up in the sandbox's `/etc/passwd` and `/etc/group`, which the code may have written.

use std::ffi::OsString;
use std::io::Read;

use crate::sys::abi::{O_NOCTTY, O_NONBLOCK, O_RDONLY};
use crate::sys::fd;
use crate::wire::Ids;

const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(PartialEq)]
pub(crate) struct Account {
    pub(crate) ids: Ids,
    pub(crate) groups: Vec<u32>,
    name: String,
    home: String,
}

impl Account {
    /// A number needs no entry, and neither does `root`.
    pub(crate) fn find(wanted: &str) -> Option<Account> {
        let (user, group) =
            wanted.split_once(':').map_or((wanted, None), |(user, group)| (user, Some(group)));
        let (passwd, groups) = (read("/etc/passwd"), read("/etc/group"));
        let mut account = match entry(&passwd, user).as_deref() {
            Some([name, _, uid, gid, _, home, ..]) => {
                let ids = Ids { uid: id(uid)?, gid: id(gid)? };
                Account { ids, groups: Vec::new(), name: (*name).into(), home: (*home).into() }
            }
            _ => {
                let uid = number_or_root(user)?;
                Account {
                    ids: Ids { uid, gid: uid },
                    groups: Vec::new(),
                    name: user.into(),
                    home: "/".into(),
                }
            }
        };
        if let Some(group) = group {
            account.ids.gid = entry(&groups, group)
                .and_then(|fields| id(fields[2]))
                .or_else(|| number_or_root(group))?;
        } else {
            let has_member =
                |fields: &Vec<&str>| fields[3].split(',').any(|member| member == account.name);
            account.groups =
                entries(&groups).filter(has_member).filter_map(|fields| id(fields[2])).collect();
        }
        account.groups.push(account.ids.gid);
        Some(account)
    }

    /// Whether this is the entry that each sandbox gets for its default user.
    pub(crate) fn is_default(&self) -> bool {
        (&*self.name, &*self.home) == ("sandbox", "/sandbox/home") && self.ids.uid == self.ids.gid
    }

    /// Adds `HOME` and `USER`, unless the caller has set them.
    pub(crate) fn add_to(&self, env: &mut Vec<OsString>) {
        for (start, value) in [("HOME=", &self.home), ("USER=", &self.name)] {
            if !env.iter().any(|word| word.as_encoded_bytes().starts_with(start.as_bytes())) {
                env.push(format!("{start}{value}").into());
            }
        }
    }
}

/// Both files have the name first and the number third.
fn entry<'a>(text: &'a str, wanted: &str) -> Option<Vec<&'a str>> {
    [0, 2].into_iter().find_map(|column| entries(text).find(|fields| fields[column] == wanted))
}

fn entries(text: &str) -> impl Iterator<Item = Vec<&str>> {
    text.lines().map(|line| Vec::from_iter(line.split(':'))).filter(|fields| fields.len() >= 4)
}

fn number_or_root(text: &str) -> Option<u32> {
    if text == "root" { Some(0) } else { id(text) }
}

/// To `setresuid`, the largest number means "no change".
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

/// What cannot be read has no entry.
fn read(path: &str) -> String {
    let mut bytes = Vec::new();
    let file = fd::open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY).ok();
    if let Some(file) = file.filter(|file| file.metadata().is_ok_and(|found| found.is_file())) {
        let _ = file.take(MAX_FILE_BYTES).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
