//! Sandboxes that are launched before they are asked for.

mod config;
mod handle;
mod refill;
mod state;
mod warm_sandbox;

pub use config::PoolConfig;
pub use handle::Pool;
pub(crate) use state::{PoolState, Pools};
