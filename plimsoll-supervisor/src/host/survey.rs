//! Finds out once what this machine offers: its kernel, Landlock, cgroups and a state folder.

use std::env;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::unistd::{User, getegid, geteuid};
use plimsoll_core::backend::Admitted;
use plimsoll_core::internal::{lock, run_blocking};
use plimsoll_core::{Boundary, Control, Danger, Enforcement, Error, Result, Tier};
use tokio::sync::OnceCell;

use super::cgroup::Parents;
use super::descriptors;
use super::error::unavailable;
use super::process::program;
use super::process::scope::Scope;
use super::state::folders::{StateFolder, StateRoot};
use super::state::locked_dir::FAILED_REMOVALS;
use crate::options::{CgroupChoice, HostOptions};
use crate::sys;
use crate::wire::Ids;

/// Who a root caller's code is to the host's kernel.
pub const NOBODY: Ids = Ids { uid: 65534, gid: 65534 };

/// How long a host that refused the namespaces is not asked again. Each refusal costs a launch, and
/// often a line in the host's audit log.
const REFUSAL_TTL: Duration = Duration::from_secs(10);

const HARD_LIMITS: &str = "For hard limits, name a delegated cgroup in PLIMSOLL_CGROUP. Under systemd it is enough \
    that the user is logged in, or lingers (loginctl enable-linger). A service can have Delegate=yes instead, as \
    docs/hosts.md shows";

/// What this machine offers.
#[derive(Debug)]
pub struct Host {
    /// The kernel's release, such as `6.12.0`.
    pub kernel_release: String,
    /// The kernel's build.
    pub kernel_version: String,
    /// The machine's host name.
    pub name: String,
    /// The Landlock ABI to use, or the cause and the fix.
    pub landlock: std::result::Result<u8, &'static str>,
    /// Who is calling.
    pub caller: Ids,
    /// Where cgroups go, or why there are none.
    pub(crate) cgroups: std::result::Result<Parents, String>,
    pub(crate) cgroup_was_named: bool,
    /// Whether they go into a [`Scope`], which may have been replaced since.
    pub(crate) uses_scope: bool,
    pub(crate) state: StateRoot,
    pub(crate) fail_at: Option<u32>,
    refusal: Mutex<Option<(Instant, Error)>>,
    /// The caller's, and that of [`NOBODY`].
    names: [OnceLock<String>; 2],
    /// The count of failed removals at the last sweep.
    swept_at: AtomicU64,
}

impl Host {
    /// The host in `cell`, which is surveyed first if the cell is empty.
    pub(crate) async fn get_or_survey<'a>(
        cell: &'a OnceCell<Arc<Host>>,
        options: &HostOptions,
    ) -> Result<&'a Arc<Host>> {
        descriptors::enough_to_launch()?;
        let survey = async || {
            let options = options.clone();
            // The first launch needs both. It meets any failure of the second again, and knows what to do about it.
            let (host, _) = tokio::join!(
                run_blocking(move || Host::survey(&options).map(Arc::new)),
                run_blocking(|| Ok(program::in_memory())),
            );
            host
        };
        cell.get_or_try_init(survey).await
    }

    /// `Linux` and the kernel's release.
    pub fn kernel(&self) -> String {
        format!("Linux {}", self.kernel_release)
    }

    /// Whether the kernel is this version or a later one.
    pub fn kernel_is_at_least(&self, major: u32, minor: u32) -> bool {
        let mut numbers = self.kernel_release.split(['.', '-']).map(|n| n.parse().unwrap_or(0));
        (numbers.next(), numbers.next()) >= (Some(major), Some(minor))
    }

    /// Who the code is to the host's kernel.
    pub fn code_user(&self, admitted: &Admitted) -> Ids {
        if self.caller.uid == 0 && !admitted.allows(&Danger::HOST_ROOT) {
            NOBODY
        } else {
            self.caller
        }
    }

    /// The name of a [`code_user`](Host::code_user). It blocks the first time.
    pub fn name_of(&self, user: Ids) -> &str {
        self.names[usize::from(user == NOBODY)].get_or_init(|| {
            let account = User::from_uid(user.uid.into()).ok().flatten();
            account.map_or_else(|| user.uid.to_string(), |account| account.name)
        })
    }

    /// A boundary with the limits that any backend can apply here.
    pub fn declare(&self, tier: Tier, runtime_version: String) -> Boundary {
        let how = |enforced| if enforced { Enforcement::Enforced } else { Enforcement::Monitored };
        let cgroups = self.cgroups.as_ref();
        let boundary = Boundary::new(tier, runtime_version)
            .with_controls([Control::MEMORY], how(cgroups.is_ok()))
            .with_controls([Control::TASKS], how(cgroups.is_ok_and(Parents::limits_tasks)))
            .with_controls([Control::CPU_TIME, Control::DISK], Enforcement::Monitored)
            .with_controls([Control::CPUS, Control::EXPLAIN], Enforcement::Enforced);
        match cgroups {
            Ok(_) => boundary,
            Err(why) => advise(boundary, why),
        }
    }

    /// A new folder of this user's, for what outlives one sandbox.
    pub fn make_folder(&self) -> std::io::Result<StateFolder> {
        self.state.make_folder()
    }

    /// Fails if this host has just refused to make the namespaces.
    pub fn allows_namespaces(&self) -> Result<()> {
        match &*lock(&self.refusal) {
            Some((when, refusal)) if when.elapsed() < REFUSAL_TTL => Err(refusal.clone()),
            _ => Ok(()),
        }
    }

    /// Clears what dead callers have left, the first time and after a removal has failed. It blocks.
    pub(crate) fn sweep(&self) {
        let failures = FAILED_REMOVALS.load(Relaxed);
        if self.swept_at.swap(failures, Relaxed) != failures {
            // Cgroups first: a process that is still in one could go on writing to its folder.
            if let Ok(parents) = &self.cgroups {
                parents.sweep();
            }
            self.state.sweep();
        }
    }

    pub(crate) fn remember(&self, refusal: &Error) {
        *lock(&self.refusal) = Some((Instant::now(), refusal.clone()));
    }

    /// Blocks on the file system.
    fn survey(options: &HostOptions) -> Result<Host> {
        let kernel = nix::sys::utsname::uname()
            .map_err(|cause| unavailable(format!("cannot identify the kernel: {cause}")))?;
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());

        let choice = options.cgroup.clone().or_else(|| {
            let value = variable("PLIMSOLL_CGROUP")?;
            let off = value.eq_ignore_ascii_case("off");
            Some(if off { CgroupChoice::Off } else { CgroupChoice::Below(value.into()) })
        });
        let mut uses_scope = false;
        let cgroups = match &choice {
            None => Parents::find(None).or_else(|why| {
                let scope = if Scope::is_possible() { Scope::get() } else { Err(why) }?;
                uses_scope = true;
                Ok(scope.parents.clone())
            }),
            Some(CgroupChoice::Off) => Err("cgroups are switched off".to_owned()),
            Some(CgroupChoice::Below(parent)) => {
                Ok(Parents::find(Some(parent)).map_err(|why| {
                    unavailable(format!(
                        "cannot use the cgroup {parent:?}: {why}. Name a delegated one in \
                     PLIMSOLL_CGROUP, or set it to off"
                    ))
                })?)
            }
        };
        let caller = Ids { uid: geteuid().as_raw(), gid: getegid().as_raw() };
        let named = options.state_dir.clone();
        let state = StateRoot::choose(named.or(variable("PLIMSOLL_STATE_DIR").map(PathBuf::from)));

        if cgroups.is_err() {
            // This answer is kept, so it must not stem from a passing lack of file descriptors.
            descriptors::enough_to_launch()?;
        }

        let host = Host {
            kernel_release: kernel.release().to_string_lossy().into_owned(),
            kernel_version: kernel.version().to_string_lossy().into_owned(),
            name: kernel.nodename().to_string_lossy().into_owned(),
            landlock: landlock(options.landlock_cap),
            caller,
            cgroups,
            cgroup_was_named: matches!(choice, Some(CgroupChoice::Below(_))),
            uses_scope,
            state,
            fail_at: options.fail_at,
            refusal: Mutex::default(),
            names: Default::default(),
            swept_at: u64::MAX.into(),
        };
        host.sweep();
        Ok(host)
    }
}

pub(crate) fn advise(boundary: Boundary, why_no_cgroup: &str) -> Boundary {
    boundary.with_advice(format!("Memory is only monitored, since {why_no_cgroup}. {HARD_LIMITS}"))
}

fn landlock(cap: Option<u8>) -> std::result::Result<u8, &'static str> {
    // The rights of a later ABI than the landlock crate knows are not used, so are not reported.
    let newest = landlock::ABI::from(i32::MAX) as u8;
    match sys::landlock_abi().map(|abi| abi.min(newest).min(cap.unwrap_or(u8::MAX))) {
        Ok(0) | Err(Errno::EOPNOTSUPP) => {
            Err("Landlock is switched off in this kernel: add landlock to lsm= on its command line")
        }
        // A test of one ABI must not pass on another.
        Ok(abi) if cap.is_some_and(|cap| abi < cap) => {
            Err("this kernel's Landlock ABI is lower than the one that was asked for")
        }
        Ok(abi) => Ok(abi),
        Err(_) => Err(
            "this kernel has no Landlock, or an outer sandbox blocks it: use Linux 5.13 or later, \
             built with CONFIG_SECURITY_LANDLOCK",
        ),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_abi_that_the_kernel_lacks_is_not_served_by_a_lower_one() {
        assert!(super::landlock(Some(u8::MAX)).is_err());
    }
}
