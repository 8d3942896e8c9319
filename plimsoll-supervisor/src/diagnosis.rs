//! Why a host refuses the namespaces, and what its operator can do.

use std::path::Path;
use std::{fs, io};

use crate::wire::Failure;
use libc::{EACCES, EINVAL, ENOSPC, ENOSYS, EPERM, EUSERS};
use plimsoll_core::{Error, ErrorKind};

/// The steps that fail for every request if they fail for one.
const NEEDED_BY_ALL: [&str; 8] = [
    "leave root's groups",
    "create the namespaces",
    "map the sandbox's user",
    "separate the mounts from the host's",
    "take a view of \"/dev/null\"",
    "make the new root",
    "set up \"/proc\"",
    "move into the new root",
];

/// What the host says about itself.
#[derive(Default)]
struct Signs {
    none_allowed: bool,
    root_only: bool,
    apparmor: bool,
    filtered: bool,
    contained: bool,
}

/// `None` if the failure is this request's alone.
pub(crate) fn unavailable(failure: &Failure) -> Option<Error> {
    let setting = |name: &str| fs::read_to_string(Path::new("/proc/sys").join(name)).ok();
    let is = |name, value| setting(name).is_some_and(|found| found.trim() == value);
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let signs = Signs {
        none_allowed: is("user/max_user_namespaces", "0"),
        root_only: is("kernel/unprivileged_userns_clone", "0"),
        apparmor: is("kernel/apparmor_restrict_unprivileged_userns", "1"),
        filtered: status.contains("Seccomp:\t2"),
        contained: ["/.dockerenv", "/run/.containerenv"]
            .iter()
            .any(|mark| Path::new(mark).exists()),
    };
    let (why, cause) =
        (cause_and_fix(failure, &signs)?, io::Error::from_raw_os_error(failure.errno));
    let message = format!("cannot {}: {cause}. {why}", failure.step);
    Some(Error::new(ErrorKind::Unavailable, message).with_source(cause))
}

fn cause_and_fix(Failure { step, errno }: &Failure, signs: &Signs) -> Option<&'static str> {
    let creating = step == NEEDED_BY_ALL[1];
    Some(match *errno {
        _ if !NEEDED_BY_ALL.contains(&step.as_str()) => return None,
        ENOSPC | EUSERS | EPERM if creating && signs.none_allowed => {
            "User namespaces are switched off: raise the sysctl user.max_user_namespaces"
        }
        ENOSPC | EUSERS if creating => {
            "This user has all the namespaces it may: raise the user.max_*_namespaces sysctls"
        }
        EPERM if creating && signs.root_only => {
            "User namespaces are switched off for ordinary users: set the sysctl \
             kernel.unprivileged_userns_clone to 1"
        }
        EPERM | EACCES | ENOSYS if signs.contained => {
            "This program runs inside a container that forbids it. With Docker, \
             add --security-opt seccomp=unconfined --security-opt apparmor=unconfined \
             --security-opt systempaths=unconfined, or accept --floor process"
        }
        EPERM | EACCES if signs.apparmor => {
            "AppArmor restricts user namespaces, as on Ubuntu 24.04: give this program a profile \
             with `userns,` in it, or set the sysctl kernel.apparmor_restrict_unprivileged_userns to 0"
        }
        EPERM | EACCES | ENOSYS if signs.filtered => {
            "This program runs behind a seccomp filter that forbids it: lift systemd's \
             RestrictNamespaces=, give a Docker container or a pod an unconfined seccomp profile, \
             or accept --floor process"
        }
        EPERM | EACCES => {
            "A chroot or a security module forbids it: run outside the chroot, allow user \
             namespaces for this program, or accept --floor process"
        }
        EINVAL if step == NEEDED_BY_ALL[7] => {
            "The host runs from its initramfs: give it a real root"
        }
        ENOSYS | EINVAL => "It takes Linux 5.12 or later, built with namespaces of every kind",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_host_is_told_its_own_fix() {
        let fix = |step: usize, errno, signs| {
            cause_and_fix(&Failure { step: NEEDED_BY_ALL[step].into(), errno }, &signs).unwrap()
        };
        let none = Signs::default;
        assert!(
            fix(1, ENOSPC, Signs { none_allowed: true, ..none() }).contains("max_user_namespaces")
        );
        assert!(fix(1, EPERM, Signs { root_only: true, ..none() }).contains("userns_clone"));
        assert!(
            fix(3, EACCES, Signs { apparmor: true, filtered: true, ..none() })
                .contains("Ubuntu 24.04")
        );
        assert!(fix(1, EPERM, Signs { filtered: true, ..none() }).contains("RestrictNamespaces"));
        assert!(
            fix(6, EPERM, Signs { contained: true, apparmor: true, ..none() }).contains("Docker")
        );
    }

    #[test]
    fn a_grant_that_fails_does_not_condemn_the_host() {
        let failure = Failure { step: "take a view of \"/data\"".into(), errno: EACCES };
        assert_eq!(cause_and_fix(&failure, &Signs::default()), None);
    }
}
