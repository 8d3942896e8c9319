//! The host's accounts and groups, and its administrators. All of it blocks.

use std::collections::BTreeSet;
use std::fs;

use nix::unistd::{Gid, Group, Uid, User};

/// Groups whose members can become root, or can do all that root can.
const ADMIN_GROUPS: [&str; 7] = ["sudo", "wheel", "admin", "docker", "lxd", "incus-admin", "disk"];

pub(super) fn user(uid: u32) -> String {
    User::from_uid(Uid::from_raw(uid)).ok().flatten().map_or(format!("uid {uid}"), |user| user.name)
}

/// A group's name, and its members.
pub(super) fn group(gid: u32) -> (String, BTreeSet<String>) {
    let found = Group::from_gid(Gid::from_raw(gid)).ok().flatten();
    let (name, listed) = found.map_or((format!("gid {gid}"), Vec::new()), |g| (g.name, g.mem));
    let primary = local_accounts().into_iter().filter(|account| account.gid == gid);
    (name, listed.into_iter().chain(primary.map(|account| account.name)).collect())
}

/// Each with the reason. The flag says whether the rules of sudo could be read, or there are none.
pub(super) fn administrators() -> (Vec<(String, String)>, bool) {
    let roots =
        local_accounts().into_iter().filter(|account| account.uid == 0).map(|account| account.name);
    let mut found: Vec<_> =
        roots.chain([user(0)]).map(|name| (name, "the superuser".into())).collect();
    let members = |name: &str| {
        Group::from_name(name).ok().flatten().map(|g| group(g.gid.as_raw()).1).unwrap_or_default()
    };
    for name in ADMIN_GROUPS {
        found.extend(
            members(name).into_iter().map(|member| (member, format!("in the {name} group"))),
        );
    }

    let more = fs::read_dir("/etc/sudoers.d").into_iter().flatten().flatten().map(|e| e.path());
    let texts: Vec<_> = more.chain(["/etc/sudoers".into()]).map(fs::read_to_string).collect();
    let is_known = |text: &std::io::Result<_>| {
        !text.as_ref().is_err_and(|cause| cause.kind() != std::io::ErrorKind::NotFound)
    };
    for rule in
        texts.iter().flatten().flat_map(|text| text.lines()).filter(|line| line.contains('='))
    {
        for who in rule.split_whitespace().next().unwrap_or("").split(',') {
            let names = match who.strip_prefix('%') {
                Some(group) => members(group),
                None => {
                    User::from_name(who).ok().flatten().map(|user| user.name).into_iter().collect()
                }
            };
            found.extend(names.into_iter().map(|name| (name, "named in sudo's rules".into())));
        }
    }
    (found, texts.iter().all(is_known))
}

/// One line of `/etc/passwd`.
struct Account {
    name: String,
    uid: u32,
    gid: u32,
}

fn local_accounts() -> Vec<Account> {
    let parse = |line: &str| {
        let mut fields = line.split(':');
        Some(Account {
            name: fields.next()?.to_owned(),
            uid: fields.nth(1)?.parse().ok()?,
            gid: fields.next()?.parse().ok()?,
        })
    };
    fs::read_to_string("/etc/passwd").unwrap_or_default().lines().filter_map(parse).collect()
}
