//! The words for walls: tiers, floors, controls, dangers, and what a backend says of its wall.

mod boundary;
mod control;
mod danger;
mod floor;
mod node;
mod note;
mod tier;

pub use boundary::Boundary;
pub use control::{Control, Controls, Enforcement};
pub use danger::Danger;
pub use floor::Floor;
pub use node::{Administrator, Node, Placement};
pub use note::{Fix, Note, NoteKind};
pub use tier::Tier;
