//! Why a host refuses the namespaces, and what its operator can do.

use std::path::Path;
use std::{fs, io};

use crate::wire::{Failure, Step};
use libc::{EACCES, EINVAL, ENOSPC, ENOSYS, EPERM, EUSERS};
use plimsoll_core::internal::Message;
use plimsoll_core::{Error, ErrorKind, Setting, message};

/// What the host says about itself.
#[derive(Default)]
struct HostFacts {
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
    let host = HostFacts {
        none_allowed: is("user/max_user_namespaces", "0"),
        root_only: is("kernel/unprivileged_userns_clone", "0"),
        apparmor: is("kernel/apparmor_restrict_unprivileged_userns", "1"),
        filtered: status.contains("Seccomp:\t2"),
        contained: ["/.dockerenv", "/run/.containerenv"]
            .iter()
            .any(|mark| Path::new(mark).exists()),
    };
    let why = cause_and_fix(failure, &host)?;
    let cause = io::Error::from_raw_os_error(failure.errno);
    let message = message![format!("cannot {}: {cause}. ", failure.step), why];
    Some(Error::from_message(ErrorKind::Unavailable, message).with_source(cause))
}

fn cause_and_fix(Failure { step, errno }: &Failure, host: &HostFacts) -> Option<Message> {
    let creating = *step == Step::CreateNamespaces;
    Some(match *errno {
        _ if !is_needed_by_all(step) => return None,
        ENOSPC | EUSERS | EPERM if creating && host.none_allowed => {
            message!["User namespaces are switched off: raise the sysctl user.max_user_namespaces"]
        }
        ENOSPC | EUSERS if creating => {
            message![
                "This user has all the namespaces it may: raise the user.max_*_namespaces sysctls"
            ]
        }
        EPERM if creating && host.root_only => {
            message![
                "User namespaces are switched off for ordinary users: set the sysctl \
             kernel.unprivileged_userns_clone to 1"
            ]
        }
        EPERM | EACCES | ENOSYS if host.contained => {
            message![
                "This program runs inside a container that forbids it. With Docker, \
             add --security-opt seccomp=unconfined --security-opt apparmor=unconfined \
             --security-opt systempaths=unconfined, or accept ",
                Setting::FLOOR,
                " process"
            ]
        }
        EPERM | EACCES if host.apparmor => {
            message![
                "AppArmor restricts user namespaces, as on Ubuntu 24.04: give this program a profile \
             with `userns,` in it, or set the sysctl kernel.apparmor_restrict_unprivileged_userns to 0"
            ]
        }
        EPERM | EACCES | ENOSYS if host.filtered => {
            message![
                "This program runs behind a seccomp filter that forbids it: lift systemd's \
             RestrictNamespaces=, give a Docker container or a pod an unconfined seccomp profile, \
             or accept ",
                Setting::FLOOR,
                " process"
            ]
        }
        EPERM | EACCES => {
            message![
                "A chroot or a security module forbids it: run outside the chroot, allow user \
             namespaces for this program, or accept ",
                Setting::FLOOR,
                " process"
            ]
        }
        EINVAL if *step == Step::EnterRoot => {
            message!["The host runs from its initramfs: give it a real root"]
        }
        ENOSYS | EINVAL => {
            message!["It takes Linux 5.12 or later, built with namespaces of every kind"]
        }
        _ => return None,
    })
}

/// Whether the step fails for every request if it fails for one.
fn is_needed_by_all(step: &Step) -> bool {
    match step {
        Step::LeaveGroups
        | Step::CreateNamespaces
        | Step::MapUser
        | Step::MakeMountsPrivate
        | Step::MakeRoot
        | Step::EnterRoot => true,
        Step::CloneTree { path } => path == Path::new("/dev/null"),
        Step::Mount { path } => path == Path::new("/proc"),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_host_is_told_its_own_fix() {
        let fix =
            |step, errno, host| cause_and_fix(&Failure { step, errno }, &host).unwrap().to_string();
        let none = HostFacts::default;
        assert!(
            fix(Step::CreateNamespaces, ENOSPC, HostFacts { none_allowed: true, ..none() })
                .contains("max_user_namespaces")
        );
        assert!(
            fix(Step::CreateNamespaces, EPERM, HostFacts { root_only: true, ..none() })
                .contains("userns_clone")
        );
        assert!(
            fix(
                Step::MakeMountsPrivate,
                EACCES,
                HostFacts { apparmor: true, filtered: true, ..none() }
            )
            .contains("Ubuntu 24.04")
        );
        assert!(
            fix(Step::CreateNamespaces, EPERM, HostFacts { filtered: true, ..none() })
                .contains("RestrictNamespaces")
        );
        assert!(
            fix(
                Step::Mount { path: "/proc".into() },
                EPERM,
                HostFacts { contained: true, apparmor: true, ..none() }
            )
            .contains("Docker")
        );
    }

    #[test]
    fn a_grant_that_fails_does_not_condemn_the_host() {
        let failure = Failure { step: Step::CloneTree { path: "/data".into() }, errno: EACCES };
        assert_eq!(cause_and_fix(&failure, &HostFacts::default()), None);
    }
}
