//! What a caller can tell a backend about its host.

use std::path::PathBuf;

/// The options that all backends share.
#[derive(Clone, Debug, Default)]
pub struct HostOptions {
    /// Where to make cgroups. Without it, `PLIMSOLL_CGROUP` decides.
    pub cgroup: Option<CgroupChoice>,
    /// Where to keep sandboxes' folders. Without it, `PLIMSOLL_STATE_DIR` decides.
    pub state_dir: Option<PathBuf>,
    /// For tests: the Landlock ABI to use.
    pub landlock_cap: Option<u8>,
    /// For tests: how many set-up steps succeed before one is made to fail.
    pub fail_at: Option<u32>,
}

/// Where to make cgroups, if not below the caller's own.
#[derive(Clone, Debug)]
pub enum CgroupChoice {
    /// Nowhere: limits are monitored.
    Off,
    /// Below this one. A relative path starts from the caller's own.
    Below(PathBuf),
}
