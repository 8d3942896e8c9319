//! Reads the supervisor's messages from a byte stream, one frame at a time.

use tokio::io::{AsyncRead, AsyncReadExt, BufReader};

use super::violation::Violation;
use crate::wire::{self, GuestMessage, HEADER};

pub(crate) struct FrameReader<R> {
    stream: BufReader<R>,
    body: Vec<u8>,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    pub(crate) fn new(stream: R) -> FrameReader<R> {
        FrameReader { stream: BufReader::new(stream), body: Vec::new() }
    }

    /// `None` once the stream has ended or failed, as it does when a sandbox is killed mid-frame.
    ///
    /// It is not cancel-safe.
    pub(crate) async fn next(&mut self) -> Result<Option<GuestMessage>, Violation> {
        let mut header = [0; HEADER];
        if self.stream.read_exact(&mut header).await.is_err() {
            return Ok(None);
        }
        let length = wire::frame_length(header).ok_or(Violation::FrameTooLong)?;
        if self.body.len() < length {
            self.body.resize(length, 0);
        }
        let body = &mut self.body[..length];
        if self.stream.read_exact(body).await.is_err() {
            return Ok(None);
        }
        match wire::parse(body) {
            Some(message) => Ok(Some(message)),
            None => Err(wire::other_version(body)
                .map_or(Violation::MalformedFrame, Violation::OtherVersion)),
        }
    }
}
