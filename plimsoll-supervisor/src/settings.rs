use std::sync::Arc;

use tokio::sync::OnceCell;

#[cfg(supported_platform)]
use crate::host::survey::Host;
use crate::options::HostOptions;
#[cfg(not(supported_platform))]
use crate::unsupported::Host;

/// What a backend was told about its host, and what it then found out.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    options: HostOptions,
    host: OnceCell<Arc<Host>>,
}

impl Settings {
    /// Surveys the host on first use, which also clears what dead callers left behind.
    #[cfg(supported_platform)]
    pub async fn host(&self) -> plimsoll_core::Result<&Arc<Host>> {
        Host::get_or_survey(&self.host, &self.options).await
    }

    /// For `open`, which follows `declare`. So the file descriptors have just been counted.
    #[cfg(supported_platform)]
    pub async fn declared_host(&self) -> plimsoll_core::Result<&Arc<Host>> {
        match self.host.get() {
            Some(host) => Ok(host),
            None => self.host().await,
        }
    }

    /// Changes a setting, and forgets what was found out with the old one.
    pub fn change(&mut self, change: impl FnOnce(&mut HostOptions)) {
        change(&mut self.options);
        self.host.take();
    }
}

/// Gives a backend that has a `settings` field the builder methods that all backends share.
#[macro_export]
macro_rules! settings_methods {
    () => {
        /// Makes cgroups below this delegated parent. It overrides `PLIMSOLL_CGROUP`.
        ///
        /// A relative path starts from the caller's own cgroup. A parent that cannot be used is an
        /// error, whereas by default limits are monitored where no cgroup can be had.
        #[must_use]
        pub fn cgroup_parent(mut self, parent: impl Into<std::path::PathBuf>) -> Self {
            self.settings.change(|s| s.cgroup = Some($crate::CgroupChoice::Below(parent.into())));
            self
        }

        /// Makes no cgroups, and monitors limits instead. It overrides `PLIMSOLL_CGROUP`.
        #[must_use]
        pub fn without_cgroups(mut self) -> Self {
            self.settings.change(|s| s.cgroup = Some($crate::CgroupChoice::Off));
            self
        }

        /// Keeps sandboxes' folders beneath this one. It overrides `PLIMSOLL_STATE_DIR`.
        #[must_use]
        pub fn state_dir(mut self, folder: impl Into<std::path::PathBuf>) -> Self {
            self.settings.change(|s| s.state_dir = Some(folder.into()));
            self
        }

        /// For Plimsoll's own tests: uses exactly this Landlock ABI. 0 means no Landlock.
        #[doc(hidden)]
        #[must_use]
        pub fn landlock_cap(mut self, abi: u8) -> Self {
            self.settings.change(|s| s.landlock_cap = Some(abi));
            self
        }

        /// For Plimsoll's own tests: lets this many set-up steps succeed, and fails the next.
        #[doc(hidden)]
        #[must_use]
        pub fn fail_at(mut self, step: u32) -> Self {
            self.settings.change(|s| s.fail_at = Some(step));
            self
        }
    };
}
