//! What the supervisor sends: a row of pieces, each with its length in one byte.
//!
//! A piece is sent as one frame. The lengths that are constants here do something else.

use std::io;
use std::time::Duration;

use plimsoll_supervisor::wire::{
    FromPod, GuestMessage, HostMessage, TunnelRequest, Wire, frame, parse,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

/// Waits for the host's next question.
pub(super) const AWAIT_QUESTION: u8 = 0;
/// Command 1 prints its arguments. That is how a template's Python learns the mark that ends its imports.
pub(super) const ECHO: u8 = 251;
/// In a pod, the next piece goes to the link, and not into the channel.
pub(super) const TO_LINK: u8 = 252;
pub(super) const PAUSE: u8 = 253;
const REST_AS_IT_IS: u8 = 254;
const HANG_UP: u8 = 255;

#[derive(Clone)]
pub(super) struct Script {
    pub(super) bytes: Vec<u8>,
    pub(super) is_in_pod: bool,
    /// It waits only for the first question, and hangs up at its end. The paused clock stands still while the host
    /// has a blocked thread, so no timeout could end a wait.
    pub(super) is_hurried: bool,
}

impl Script {
    /// When it has nothing more to send, it keeps the stream open.
    pub(super) async fn play(self, mut stream: DuplexStream) -> io::Result<()> {
        let mut arguments = Vec::new();
        if self.is_hurried {
            await_question(&mut stream).await?;
        }
        let (mut rest, mut is_for_link) = (&self.bytes[..], false);
        while let Some(length) = rest.split_off_first() {
            let mut bytes = match *length {
                AWAIT_QUESTION | PAUSE if self.is_hurried => continue,
                AWAIT_QUESTION => {
                    arguments = await_question(&mut stream).await?;
                    continue;
                }
                ECHO => {
                    let mut echo = Vec::new();
                    frame(
                        &GuestMessage::Output { id: 1, stderr: false, bytes: arguments.clone() },
                        &mut echo,
                    );
                    echo
                }
                PAUSE => {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                    continue;
                }
                TO_LINK => {
                    is_for_link = true;
                    continue;
                }
                REST_AS_IT_IS => std::mem::take(&mut rest).to_vec(),
                HANG_UP => return Ok(()),
                length => {
                    let body = rest.split_off(..rest.len().min(length.into())).unwrap();
                    [&(body.len() as u32).to_le_bytes(), body].concat()
                }
            };
            if self.is_in_pod && !std::mem::take(&mut is_for_link) {
                frame(&FromPod::Channel { bytes: std::mem::take(&mut bytes) }, &mut bytes);
            }
            stream.write_all(&bytes).await?;
        }
        if self.is_hurried { Ok(()) } else { std::future::pending().await }
    }
}

pub(super) fn started(id: u64) -> Vec<u8> {
    answer(GuestMessage::Started { id })
}

pub(super) fn answer(message: GuestMessage) -> Vec<u8> {
    [vec![AWAIT_QUESTION], say(message)].concat()
}

pub(super) fn say(message: impl Wire) -> Vec<u8> {
    let mut piece = vec![0];
    message.put(&mut piece);
    piece[0] = piece.len() as u8 - 1;
    piece
}

/// Returns the arguments, if it is to start a command.
async fn await_question(stream: &mut DuplexStream) -> io::Result<Vec<u8>> {
    loop {
        let mut request = vec![0; stream.read_u32_le().await? as usize];
        stream.read_exact(&mut request).await?;
        match parse(&request) {
            Some(HostMessage::Spawn { exec, .. }) => {
                return Ok(exec.argv.join(" ".as_ref()).into_encoded_bytes());
            }
            // What is no message is a pod's plan.
            None
            | Some(
                HostMessage::File { .. }
                | HostMessage::Freeze
                | HostMessage::Tunnel { order: TunnelRequest::Connect { .. }, .. },
            ) => return Ok(Vec::new()),
            Some(_) => {}
        }
    }
}
