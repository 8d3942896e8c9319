//! Reads the supervisor's messages from a byte stream, one frame at a time.

use std::io;

use plimsoll_core::internal::BufferPool;
use tokio::io::{AsyncRead, AsyncReadExt, BufReader};

use super::violation::Violation;
use crate::wire::{self, GuestMessage, HEADER, TUNNEL_PIECE, TunnelEvent};

/// What precedes the bytes of a tunnel's data: two tags, the tunnel's id and the number of bytes.
const DATA_HEAD: usize = 2 + size_of::<u64>() + size_of::<u32>();

pub(crate) struct FrameReader<R> {
    stream: BufReader<R>,
    body: Vec<u8>,
    /// For large pieces of tunnels. Whoever has read one puts it back.
    pub(super) pieces: BufferPool,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    pub(crate) fn new(stream: R) -> FrameReader<R> {
        FrameReader {
            stream: BufReader::new(stream),
            body: Vec::new(),
            pieces: BufferPool::new(TUNNEL_PIECE),
        }
    }

    /// `None` once the stream has ended or failed, as it does when a sandbox is killed mid-frame.
    ///
    /// It is not cancel-safe.
    pub(crate) async fn next(&mut self) -> Result<Option<GuestMessage>, Violation> {
        self.read_frame().await.ok().transpose()
    }

    async fn read_frame(&mut self) -> io::Result<Result<GuestMessage, Violation>> {
        let mut header = [0; HEADER];
        self.stream.read_exact(&mut header).await?;
        let Some(length) = wire::frame_length(header) else {
            return Ok(Err(Violation::FrameTooLong));
        };
        if self.body.len() < length {
            self.body.resize(length, 0);
        }
        let (head, rest) = self.body[..length].split_at_mut(length.min(DATA_HEAD));
        self.stream.read_exact(head).await?;
        if let Some(id) = large_piece_of(head, rest.len()) {
            let (mut bytes, mut piece) =
                (self.pieces.take(), (&mut self.stream).take(rest.len() as u64));
            while bytes.len() < rest.len() {
                if piece.read_buf(&mut bytes).await? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            return Ok(Ok(GuestMessage::Tunnel { id, news: TunnelEvent::Data { bytes } }));
        }
        self.stream.read_exact(rest).await?;
        let body = &self.body[..length];
        let malformed =
            || wire::other_version(body).map_or(Violation::MalformedFrame, Violation::OtherVersion);
        Ok(wire::parse(body).ok_or_else(malformed))
    }
}

/// The tunnel, if `head` announces `count` bytes of its data, and those fill at least half of a pooled buffer.
fn large_piece_of(head: &[u8], count: usize) -> Option<u64> {
    let (fields, stated) = head.split_last_chunk()?;
    if !(TUNNEL_PIECE / 2..=TUNNEL_PIECE).contains(&count)
        || u32::from_le_bytes(*stated) as usize != count
    {
        return None;
    }
    match wire::parse(&[fields, &[0; 4]].concat())? {
        GuestMessage::Tunnel { id, news: TunnelEvent::Data { .. } } => Some(id),
        _ => None,
    }
}
