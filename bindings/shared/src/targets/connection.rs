use std::io;

use plimsoll::backend::async_trait;
use plimsoll::{Connection, Error, ErrorKind, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::{Mutex, watch};

use crate::arguments::Arguments;
use crate::object::{Object, Outcome, no_method};
use crate::reply::Answer;

const MAX_READ_BYTES: usize = 256 << 10;

pub(super) struct SharedConnection {
    reading: Mutex<Option<ReadHalf<Connection>>>,
    writing: Mutex<Option<WriteHalf<Connection>>>,
    /// Ends the calls that are under way.
    is_closed: watch::Sender<bool>,
}

impl SharedConnection {
    pub(super) fn outcome(connection: Connection) -> Outcome {
        let (reading, writing) = tokio::io::split(connection);
        let (reading, writing) = (Some(reading).into(), Some(writing).into());
        Outcome::object(
            Answer::of(()),
            SharedConnection { reading, writing, is_closed: watch::Sender::new(false) },
        )
    }

    async fn transfer(&self, method: &str, mut arguments: Arguments) -> Result<Answer> {
        let failed = |cause: io::Error| {
            Error::new(ErrorKind::Closed, format!("the connection failed: {cause}"))
                .with_source(cause)
        };
        if method == "read" {
            let room = arguments.take::<Option<usize>>("size")?.unwrap_or(MAX_READ_BYTES);
            let (mut bytes, mut half) =
                (vec![0; room.min(MAX_READ_BYTES)], self.reading.lock().await);
            let count = half.as_mut().ok_or_else(closed)?.read(&mut bytes).await.map_err(failed)?;
            bytes.truncate(count);
            return Ok(Answer::bytes(bytes));
        }
        let _turn = arguments.turn().await;
        let mut half = self.writing.lock().await;
        let half = half.as_mut().ok_or_else(closed)?;
        let done = match method {
            "write" => half.write_all(&arguments.bytes("data")?).await,
            "shutdown" => half.shutdown().await,
            _ => return Err(no_method(method)),
        };
        done.map(Answer::of).map_err(failed)
    }
}

#[async_trait]
impl Object for SharedConnection {
    async fn call(&self, method: &str, arguments: Arguments) -> Result<Outcome> {
        if method == "close" {
            return Ok(Answer::of(self.close().await).into());
        }
        let mut is_closed = self.is_closed.subscribe();
        tokio::select! {
            answer = self.transfer(method, arguments) => answer.map(Outcome::from),
            _ = is_closed.wait_for(|is_closed| *is_closed) => Err(closed()),
        }
    }

    async fn close(&self) {
        self.is_closed.send_replace(true);
        *self.reading.lock().await = None;
        *self.writing.lock().await = None;
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the connection is closed")
}
