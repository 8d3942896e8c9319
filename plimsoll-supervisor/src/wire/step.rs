//! The set-up steps that can fail. The host decides on the variant, and shows the wording.

use std::fmt;
use std::path::PathBuf;

wire! {
    /// One step of setting up a sandbox or a command. It is displayed worded to follow "cannot".
    pub enum Step {
        // The init of a virtual machine.
        MountKernelFs { kind: String },
        LoadModule { path: PathBuf },
        FindDisk,
        FindVsock,
        AllowOvercommit,
        EnableMemoryController,
        SeedRandomness,
        SetClock,
        MountDrive { device: String, kind: String },
        LimitGuestMemory,
        LimitGuestTasks,
        LayerGrants,

        // Namespaces and mounts.
        LeaveGroups,
        MakePipe,
        CreateNamespaces,
        MapUser,
        MakeMountsPrivate,
        CreateMountNamespace,
        CloneTree { path: PathBuf },
        CloneIdmappedTree { path: PathBuf },
        BecomeSandboxUser,
        TieSandboxToParent,
        MakeRoot,
        Mount { path: PathBuf },
        MountOverlay,
        EnterRoot,
        SetHostname,
        RaiseLoopback,

        // On gVisor's kernel.
        ChownDev,
        CloseRuntimeLog,
        CreateCodeUser,

        // The supervisor itself.
        RestoreOpenFileLimit,
        ReceiveWall,
        ReceiveDescriptors,
        AddLandlockRule { path: PathBuf },
        BecomeUser { uid: u32 },
        DropCapabilities,
        SetNoNewPrivs,
        TieSupervisorToMonitor,
        SetNotDumpable,
        OpenProc,
        TrackProcesses,
        WatchSupervisorChildren,
        EnterWorkFolder { path: PathBuf },
        ListenForGateway,

        // Starting a runtime.
        ForkRuntime,
        HandOverChannel,
        ExecuteRuntime { path: PathBuf },

        // Starting a command.
        MakeCommandSockets,
        MakeCommandPipes,
        OpenTerminal,
        ForkKeeper,
        WatchKeeperChildren,
        BecomeSubreaper,
        MakeNotifySocket,
        ForkCommand,
        ConnectStreams,
        JoinCgroup,
        StartSession,
        BecomeCodeUser,
        ConfirmUser,
        TieCommandToKeeper,
        SetRlimit,
        SetCpuAffinity,
        EnforceLandlock,
        InstallSeccomp,
        ReceiveObservation,

        // Templates.
        SavePython,
        SetMemoryLayout,
        ResumePython,

        // In a pod.
        SplitOffMonitor,
        CreateLandlockRuleset,
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Step::MountKernelFs { kind } => write!(f, "mount {kind:?}"),
            Step::LoadModule { path } => write!(f, "load {path:?}"),
            Step::FindDisk => {
                f.write_str("find a disk: the kernel needs virtio_mmio and virtio_blk (--modules)")
            }
            Step::FindVsock => {
                f.write_str("find vsock: the kernel needs its virtio transport (--modules)")
            }
            Step::AllowOvercommit => f.write_str("allow overcommit"),
            Step::EnableMemoryController => f.write_str("use the memory controller"),
            Step::SeedRandomness => f.write_str("seed the guest's randomness"),
            Step::SetClock => f.write_str("set the guest's clock"),
            Step::MountDrive { device, kind } => write!(f, "mount {device} as {kind}"),
            Step::LimitGuestMemory => f.write_str("limit the guest's memory"),
            Step::LimitGuestTasks => f.write_str("limit the tasks of the sandbox's users"),
            Step::LayerGrants => f.write_str("make the grants writable, for which the guest needs overlayfs (`plimsoll vm prepare`)"),
            Step::MountOverlay => f.write_str("make the root writable, for which the sandbox's kernel needs overlayfs"),
            Step::ConfirmUser => f.write_str("confirm the command's user and its wall"),
            Step::OpenProc => f.write_str("open /proc"),
            Step::LeaveGroups => f.write_str("leave root's groups"),
            Step::MakePipe => f.write_str("make a pipe"),
            Step::CreateNamespaces => f.write_str("create the namespaces"),
            Step::MapUser => f.write_str("map the sandbox's user"),
            Step::MakeMountsPrivate => f.write_str("separate the mounts from the host's"),
            Step::CreateMountNamespace => f.write_str("lend grants through a mount namespace"),
            Step::CloneTree { path } => write!(f, "take a view of {path:?}"),
            Step::CloneIdmappedTree { path } => write!(f, "lend {path:?}"),
            Step::BecomeSandboxUser => f.write_str("become the sandbox's user"),
            Step::TieSandboxToParent => f.write_str("tie the sandbox to its parent"),
            Step::MakeRoot => f.write_str("make the new root"),
            Step::Mount { path } => write!(f, "set up {path:?}"),
            Step::EnterRoot => f.write_str("move into the new root"),
            Step::SetHostname => f.write_str("name the sandbox's host"),
            Step::RaiseLoopback => f.write_str("bring up loopback"),
            Step::ChownDev => f.write_str("take /dev from the code"),
            Step::CloseRuntimeLog => f.write_str("let go of the runtime's log"),
            Step::CreateCodeUser => f.write_str("give the code a user of its own"),
            Step::RestoreOpenFileLimit => f.write_str("restore the limit on open files"),
            Step::ReceiveWall => f.write_str("receive the wall"),
            Step::ReceiveDescriptors => f.write_str("receive the wall's descriptors"),
            Step::AddLandlockRule { path } => write!(f, "add the Landlock rule for {path:?}"),
            Step::BecomeUser { uid } => write!(f, "become user {uid}"),
            Step::DropCapabilities => f.write_str("drop all capabilities"),
            Step::SetNoNewPrivs => f.write_str("forbid new privileges"),
            Step::TieSupervisorToMonitor => f.write_str("tie the supervisor to its monitor"),
            Step::SetNotDumpable => f.write_str("hide the supervisor's memory"),
            Step::TrackProcesses => f.write_str("keep track of the code's processes"),
            Step::WatchSupervisorChildren => f.write_str("watch the supervisor's children"),
            Step::EnterWorkFolder { path } => write!(f, "enter the working folder {path:?}"),
            Step::ListenForGateway => f.write_str("listen for the gateway"),
            Step::ForkRuntime => f.write_str("fork the runtime"),
            Step::HandOverChannel => f.write_str("hand the channel to the runtime"),
            Step::ExecuteRuntime { path } => write!(f, "execute {path:?}"),
            Step::MakeCommandSockets => f.write_str("make the command's sockets"),
            Step::OpenTerminal => f.write_str("open a terminal"),
            Step::MakeCommandPipes => f.write_str("make the command's pipes"),
            Step::ForkKeeper => f.write_str("fork the command's keeper"),
            Step::WatchKeeperChildren => f.write_str("watch the keeper's children"),
            Step::BecomeSubreaper => f.write_str("adopt the command's orphans"),
            Step::MakeNotifySocket => f.write_str("make a socket"),
            Step::ForkCommand => f.write_str("fork the command"),
            Step::ConnectStreams => f.write_str("connect the standard streams"),
            Step::JoinCgroup => f.write_str("join the cgroup"),
            Step::StartSession => f.write_str("start a session"),
            Step::BecomeCodeUser => f.write_str("become the code's user"),
            Step::TieCommandToKeeper => f.write_str("tie the command to its keeper"),
            Step::SetRlimit => f.write_str("set a resource limit"),
            Step::SetCpuAffinity => f.write_str("choose the CPUs"),
            Step::EnforceLandlock => f.write_str("enforce the Landlock ruleset"),
            Step::InstallSeccomp => f.write_str("install the seccomp filter"),
            Step::ReceiveObservation => f.write_str("hear from the confined process"),
            Step::SplitOffMonitor => f.write_str("part the supervisor from the pod's first process"),
            Step::CreateLandlockRuleset => f.write_str("make the Landlock ruleset"),
            Step::SavePython => f.write_str("save the template's Python"),
            Step::SetMemoryLayout => f.write_str("set a memory layout, for which the kernel needs CONFIG_CHECKPOINT_RESTORE"),
            Step::ResumePython => f.write_str("resume the template's Python"),
        }
    }
}
