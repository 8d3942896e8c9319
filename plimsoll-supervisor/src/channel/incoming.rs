use tokio::io::{AsyncReadExt, BufReader};
use tokio::net::unix::OwnedReadHalf;

use crate::wire::{self, GuestMessage, HEADER};

/// Reads the supervisor's reports.
pub(crate) struct Incoming {
    socket: BufReader<OwnedReadHalf>,
    body: Vec<u8>,
}

impl Incoming {
    pub(crate) fn new(socket: OwnedReadHalf) -> Incoming {
        Incoming { socket: BufReader::new(socket), body: Vec::new() }
    }

    /// `None` at the channel's end, and for bytes that are no report. It is not cancel-safe.
    pub(crate) async fn next(&mut self) -> Option<GuestMessage> {
        let mut header = [0; HEADER];
        self.socket.read_exact(&mut header).await.ok()?;
        let length = wire::frame_length(header)?;
        if self.body.len() < length {
            self.body.resize(length, 0);
        }
        self.socket.read_exact(&mut self.body[..length]).await.ok()?;
        wire::parse(&self.body[..length])
    }
}
