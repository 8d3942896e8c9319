//! OCI images as root file systems for Plimsoll's sandboxes. One image serves every tier that takes one.
//!
//! ```no_run
//! # fn main() -> plimsoll_core::Result<()> {
//! let store = plimsoll_image::Store::open_default()?;
//! let image = store.import("python.tar", "python:3.12-slim")?;
//! let request = plimsoll_core::Request::new("python3").image(image);
//! # Ok(()) }
//! ```
//!
//! It needs no root. Every call blocks, so from async code use `spawn_blocking`. Pulling from a registry
//! takes the `registry` feature.
#![forbid(unsafe_code)]

mod archive;
mod assemble;
mod attributes;
mod builder;
mod changes;
#[cfg(feature = "registry")]
mod credentials;
mod digest;
#[cfg(feature = "registry")]
mod download;
mod error;
mod export;
mod folder;
mod layer;
mod limited_reader;
mod local;
mod manifest;
mod os;
mod padding;
mod parent;
mod records;
#[cfg(feature = "registry")]
mod registry;
#[cfg(feature = "registry")]
mod retry;
mod snapshots;
mod storage;
mod store;
mod whiteout;

pub use builder::Progress;
pub use records::Listed;
pub use snapshots::ListedSnapshot;
pub use store::Store;
