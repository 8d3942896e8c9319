//! What a backend needs besides [`Sandbox`](crate::Sandbox). Callers who only run code need none of it.

mod admitted;
mod archive_task;
mod file_request;
pub(crate) mod sandbox;

pub use admitted::Admitted;
#[doc(hidden)]
pub use archive_task::ArchiveTask;
pub use async_trait::async_trait;
pub use file_request::{FileReply, FileRequest};
pub use sandbox::{Instance, Process};

pub use crate::outcome::Exit;
#[doc(hidden)]
pub use crate::request::TemplateStep;
pub use crate::request::{Access, Grant, Limits, Name, Tunnel};
