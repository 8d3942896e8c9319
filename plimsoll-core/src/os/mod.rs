//! The host's clock, threads, memory, random numbers and files.

mod blocking;
mod buffer_pool;
mod clock;
mod file_id;
#[cfg_attr(not(target_os = "linux"), path = "folder_by_path.rs")]
mod folder;
mod per_process;
mod random;
mod regular_file;
pub mod stores;

pub use blocking::{lock, retry_while_busy, run_blocking};
pub use buffer_pool::BufferPool;
pub(crate) use clock::timeout_at;
pub use clock::{timeout, timeout_unless_paused};
pub(crate) use file_id::FileId;
pub(crate) use folder::Folder;
pub use per_process::PerProcess;
pub use random::random_id;
pub use regular_file::{open_regular, read_settings};
