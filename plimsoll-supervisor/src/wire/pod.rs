//! What a sandbox in a Kubernetes pod adds. Its one stream carries both the channel and the monitor's messages.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::handshake::Kernel;
use super::monitor::{MonitorReport, PolledLimits};

/// Each end sends something at least this often.
pub const HEARTBEAT: Duration = Duration::from_secs(2);
/// A pod ends itself when it has not heard from its caller for this long.
pub const MAX_CALLER_SILENCE: Duration = Duration::from_secs(60);

wire! {
    /// From the host to the relay.
    pub enum ToPod {
        Channel { bytes: Vec<u8> },
        /// They are repeated as the heartbeat, which so reaches the monitor.
        Limits { limits: PolledLimits },
        /// The pod is to end.
        Close,
    }

    /// From the relay.
    pub enum FromPod {
        Channel { bytes: Vec<u8> },
        Report { report: MonitorReport },
        /// The counters of the container's cgroup, or zeros. It is the heartbeat too.
        Memory { kills: u64, peak: u64 },
    }

    /// What a pod's first process sees before it has a plan.
    pub struct PodFacts {
        /// It must stay first, since it carries the protocol's version.
        kernel: Kernel,
        /// 0 without Landlock.
        landlock_abi: u8,
        /// That of its cgroup, if it can see that.
        memory_limit: Option<u64>,
        /// Whether anything listens in its network namespace, as a service mesh does.
        has_listeners: bool,
        /// The folders that the runtime has mounted writable from a disk, such as an image's volumes.
        volumes: Vec<PathBuf>,
        /// Each is `NAME=value`.
        env: Vec<OsString>,
    }

    /// Which internet sockets a process can have.
    #[derive(Copy)]
    pub enum Sockets {
        None,
        /// Only TCP over IPv4, and bound to the loopback device for good.
        Tied,
        Any,
    }
}
