//! The host's end of a sandbox in a Kubernetes pod. It needs nothing of the caller's own kernel.
//!
//! The backend makes the pod, and runs the relay in it. This takes the relay's stream from there.

mod channel;
mod link;
mod monitor;

pub use channel::{PodChannel, PodTerms};
pub use link::{Loss, Pod, PodStream};
