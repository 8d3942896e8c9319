//! Ways into the public types that are not theirs to promise.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Gateway, PolicyHook};
use crate::{Controls, Danger, Floor, Image, Network, Runner, Spec, Tier};

/// Every danger.
pub const DANGERS: [Danger; 6] = Danger::KNOWN;

/// An unpacked image of a store. `lease` stays open for as long as anything uses the image.
pub fn image(
    digest: String,
    root: PathBuf,
    env: Vec<(String, String)>,
    lease: File,
    store: Arc<Path>,
) -> Image {
    Image::new(digest, root, env, lease, store)
}

/// The network that `gateway` serves.
pub fn network(gateway: Arc<dyn Gateway>) -> Network {
    Network(gateway)
}

/// Puts every request of `runner` under a policy.
pub fn oversee(runner: Runner, overseer: Arc<dyn PolicyHook>) -> Runner {
    Runner { overseer: Some(overseer), ..runner }
}

/// Hides those of these real paths that would be in view. The others cost nothing.
pub fn withhold(spec: Spec, withheld: Arc<BTreeSet<PathBuf>>) -> Spec {
    Spec { withheld, ..spec }
}

/// Why a wall of this tier with these controls is below `floor`, if it is.
pub fn shortfall(floor: &Floor, tier: Tier, controls: &Controls) -> Option<String> {
    floor.shortfall(tier, controls)
}
