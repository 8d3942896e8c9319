//! The host's end of the channel. Once code has run, whatever arrives on it may be the code's doing.

mod command;
mod files;
mod incoming;
mod switchboard;

use std::sync::Arc;

use plimsoll_core::backend::{Instance, Name, Process, async_trait};
use plimsoll_core::{Boundary, Command, Entry, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::OwnedWriteHalf;

use crate::Environment;
use crate::meter::Meter;
use crate::remains::Remains;
pub(crate) use incoming::Incoming;
use switchboard::Switchboard;

/// An open sandbox of any of Plimsoll's own backends.
pub(crate) struct Remote {
    board: Arc<Switchboard>,
    boundary: Boundary,
    environment: Environment,
}

impl Remote {
    pub(crate) fn new(
        from: Incoming,
        to: OwnedWriteHalf,
        boundary: Boundary,
        environment: Environment,
        meter: Meter,
        remains: Remains,
    ) -> Remote {
        Remote { board: Switchboard::start(from, to, meter, remains), boundary, environment }
    }
}

#[async_trait]
impl Instance for Remote {
    fn boundary(&self) -> &Boundary {
        &self.boundary
    }

    async fn spawn(&self, command: &Command) -> Result<Box<dyn Process>> {
        Ok(Box::new(command::spawn(&self.board, command, self.environment.exec(command)).await?))
    }

    async fn put(&self, entry: &Entry, content: &mut (dyn AsyncRead + Send + Unpin)) -> Result<()> {
        files::put(&self.board, entry, content).await
    }

    async fn get(
        &self,
        name: &Name,
        limit: u64,
        sink: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<u64> {
        files::get(&self.board, name.as_path(), limit, sink).await
    }

    async fn list(&self, folder: &Name) -> Result<Vec<Entry>> {
        files::list(&self.board, folder.as_path()).await
    }

    async fn close(&self) -> Result<()> {
        self.board.expect_end();
        self.board.remains.remove().await
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.board.expect_end();
        self.board.remains.abandon();
    }
}
