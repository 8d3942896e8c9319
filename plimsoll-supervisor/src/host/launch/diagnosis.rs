//! Why a host refuses the namespaces, and what its operator can do.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use super::apparmor;
use crate::wire::{Failure, Step};
use libc::{EACCES, EINVAL, ENOSPC, ENOSYS, EPERM, EUSERS};
use plimsoll_core::internal::Message;
use plimsoll_core::{Error, ErrorKind, Setting, message};

/// What the host says about itself.
#[derive(Default)]
struct HostFacts {
    none_allowed: bool,
    root_only: bool,
    /// AppArmor takes the capabilities in a user namespace from programs without a profile, as on Ubuntu 24.04.
    apparmor_restricts: bool,
    /// The AppArmor profile that confines this program.
    profile: Option<String>,
    filtered: bool,
    contained: bool,
    /// Parts of `/proc` are covered, so the kernel allows no new one.
    masked: bool,
    program: PathBuf,
}

/// `None` if the failure is this request's alone.
pub(crate) fn unavailable(failure: &Failure) -> Option<Error> {
    let read = |name: &str| fs::read_to_string(Path::new("/proc").join(name)).unwrap_or_default();
    let is = |name, value| read(name).trim() == value;
    let is_mask = |line: &str| {
        line.split(' ')
            .nth(4)
            .is_some_and(|place| place.starts_with("/proc/") && !place.ends_with("binfmt_misc"))
    };
    let marks = ["/.dockerenv", "/run/.containerenv"].map(Path::new);
    let host = HostFacts {
        none_allowed: is("sys/user/max_user_namespaces", "0"),
        root_only: is("sys/kernel/unprivileged_userns_clone", "0"),
        apparmor_restricts: is("sys/kernel/apparmor_restrict_unprivileged_userns", "1"),
        profile: read("self/attr/apparmor/current")
            .trim()
            .strip_suffix(" (enforce)")
            .map(Into::into),
        filtered: read("self/status").contains("Seccomp:\t2"),
        contained: marks.iter().any(|mark| mark.exists())
            || env::var_os("KUBERNETES_SERVICE_HOST").is_some(),
        masked: read("self/mountinfo").lines().any(is_mask),
        program: env::current_exe().unwrap_or_default(),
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
        EPERM | EACCES | ENOSYS if let Some(fix) = in_container(host) => {
            message![fix, ", or accept ", Setting::FLOOR, " process"]
        }
        EPERM | EACCES if let Some(profile) = &host.profile => message![
            format!(
                "The AppArmor profile {profile:?} forbids it: allow user namespaces, capabilities and mounts there, "
            ),
            "or accept ",
            Setting::FLOOR,
            " process"
        ],
        EPERM | EACCES if host.apparmor_restricts => message![
            "AppArmor restricts user namespaces, as on Ubuntu 24.04. Accept ",
            Setting::FLOOR,
            format!(
                " process, or allow them for this program: {}",
                apparmor::install_for(&host.program)
            )
        ],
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

/// Names just the options that the container lacks. `None` if it is no container, or has them all.
fn in_container(host: &HostFacts) -> Option<String> {
    let apparmor = match host.apparmor_restricts {
        true => Some(format!("apparmor={}", apparmor::FOR_CONTAINERS)),
        false => host.profile.as_ref().map(|_| "apparmor=unconfined".into()),
    };
    let options = [
        host.filtered.then(|| "seccomp=unconfined".into()),
        apparmor,
        host.masked.then(|| "systempaths=unconfined".into()),
    ];
    let options =
        Vec::from_iter(options.iter().flatten().map(|option| format!("--security-opt {option}")));
    let first = match host.apparmor_restricts {
        true => format!(
            "On this host, apparmor=unconfined is what makes AppArmor restrict user namespaces, so the container needs \
             a profile that allows them. On the host, run: {}. Then with Docker",
            apparmor::install_for_containers()
        ),
        false => "With Docker".into(),
    };
    (host.contained && !options.is_empty()).then(|| {
        format!(
            "This program runs inside a container that forbids it. {first}, add {}",
            options.join(" ")
        )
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
                HostFacts { apparmor_restricts: true, filtered: true, ..none() }
            )
            .contains("Ubuntu 24.04")
        );
        assert!(
            fix(Step::CreateNamespaces, EPERM, HostFacts { filtered: true, ..none() })
                .contains("RestrictNamespaces")
        );
    }

    #[test]
    fn a_container_is_told_only_the_options_that_it_lacks() {
        let contained = || HostFacts { contained: true, ..HostFacts::default() };
        let masked = in_container(&HostFacts { masked: true, ..contained() }).unwrap();
        assert!(masked.ends_with("add --security-opt systempaths=unconfined"), "{masked}");
        assert_eq!(in_container(&contained()), None);
        let on_ubuntu =
            in_container(&HostFacts { apparmor_restricts: true, ..contained() }).unwrap();
        assert!(
            on_ubuntu.contains("apparmor=unconfined is what makes")
                && on_ubuntu.contains("{ userns, }")
        );
        assert!(
            on_ubuntu.ends_with("add --security-opt apparmor=plimsoll-containers"),
            "{on_ubuntu}"
        );
    }

    #[test]
    fn a_grant_that_fails_does_not_condemn_the_host() {
        let failure = Failure { step: Step::CloneTree { path: "/data".into() }, errno: EACCES };
        assert_eq!(cause_and_fix(&failure, &HostFacts::default()), None);
    }
}
