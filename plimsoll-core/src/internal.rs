//! What Plimsoll's own crates need of core. It is outside the compatibility promise, and nothing in core
//! imports it.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use crate::archive::read_archive;
pub use crate::error::Message;
pub use crate::hooks::{CommandAudit, Crossing, Direction, FileAudit, PolicyHook, SandboxAudit};
pub use crate::isolation::{Administrator, Node, Placement};
use crate::isolation::{Controls, Danger, Floor, Note, Tier};
pub use crate::os::{
    BufferPool, PerProcess, lock, open_regular, random_id, read_settings, retry_while_busy,
    run_blocking, stores, timeout, timeout_unless_paused,
};
pub use crate::request::{
    ATTRIBUTES, Gateway, Loopback, PATH, RequestLog, SandboxGateway, SnapshotArchive,
    SnapshotOrigin,
};
use crate::request::{Command, Grant, Image, Limits, Network, Snapshot, Spec, Toolchain};
pub use crate::resolve::{Bounds, Checkpoint};
use crate::runner::Runner;
pub use crate::session::SessionFiles;
pub use crate::text::{clip, units};

/// Every danger.
pub const DANGERS: [Danger; 6] = Danger::KNOWN;

/// Every toolchain.
pub const TOOLCHAINS: [Toolchain; 5] = Toolchain::KNOWN;

/// What a session of some spec would be, under its class.
#[derive(Debug)]
pub struct Outline {
    /// For the sandbox.
    pub limits: Limits,
    /// The rules for host paths.
    pub grants: Vec<Grant>,
    /// For a command that states none.
    pub timeout: Duration,
    /// How long it may go without a call.
    pub idle_timeout: Duration,
    /// Where commands start, if not in the working folder.
    pub cwd: Option<PathBuf>,
    /// The user, if not the default one.
    pub user: Option<String>,
    /// Whether it has a gateway.
    pub has_network: bool,
    /// What was chosen for its project and its toolchains.
    pub choices: Vec<Note>,
}

/// Resolves `spec`, and launches nothing.
pub async fn outline(runner: &Runner, spec: Spec) -> crate::Result<Outline> {
    let pending = runner.launcher.begin(spec).await?;
    let resolved = pending.resolve().await?;
    let command = crate::session::validate_command(Command::new("any"), &pending.observers)?;
    Ok(Outline {
        timeout: resolved.with_timeout(command).get_timeout(),
        idle_timeout: resolved.lifetimes.idle(),
        has_network: resolved.network.is_some(),
        limits: resolved.limits,
        grants: resolved.grants,
        cwd: resolved.defaults.cwd,
        user: resolved.defaults.user,
        choices: resolved.choices,
    })
}

/// The environment variables that `spec` sets, with those of its toolchains. It blocks.
pub fn variables(spec: Spec) -> crate::Result<Vec<std::ffi::OsString>> {
    Ok(crate::resolve::Resolved::new(spec)?.defaults.env.into_keys().collect())
}

/// An unpacked image of a store. `lease` stays open for as long as anything uses the image.
pub fn image(
    digest: String,
    parent: Option<String>,
    root: PathBuf,
    env: Vec<(String, String)>,
    lease: File,
    store: Arc<Path>,
) -> Image {
    let mut image = Image::new(digest, root, env, lease, store);
    image.parent = parent;
    image
}

/// A snapshot of a store.
pub fn snapshot(id: String, origin: SnapshotOrigin, archive: Arc<dyn SnapshotArchive>) -> Snapshot {
    Snapshot { id, origin, archive }
}

/// The network that `gateway` serves.
pub fn network(gateway: Arc<dyn Gateway>) -> Network {
    Network(gateway)
}

/// Unless `command` has a timeout, it may last for its class's `lifetime`, or else as long as any command.
pub fn open_ended(mut command: Command) -> Command {
    command.is_open_ended = true;
    command
}

/// Fails if a job could not wait for this pattern.
pub fn check_pattern(pattern: &str) -> crate::Result<()> {
    crate::session::output_window::compile(pattern).map(drop)
}

/// Puts every request of `runner` under a policy.
pub fn oversee(mut runner: Runner, policy: Arc<dyn PolicyHook>) -> Runner {
    runner.launcher.policy = Some(policy);
    runner
}

/// `runner`, but that each of its sandboxes is a copy of a template with these imports. That is made when a spec is first
/// used.
pub fn with_template(runner: &Runner, imports: Vec<String>) -> crate::Result<Runner> {
    runner.with_template(imports)
}

/// Hides those of these real paths that would be in view. The others cost nothing.
pub fn withhold(spec: Spec, withheld: Arc<BTreeSet<PathBuf>>) -> Spec {
    Spec { withheld, ..spec }
}

/// Why a wall of this tier with these controls is below `floor`, if it is.
pub fn shortfall(floor: &Floor, tier: Tier, controls: &Controls) -> Option<String> {
    floor.shortfall(tier, controls)
}
