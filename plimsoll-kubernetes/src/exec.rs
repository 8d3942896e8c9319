//! Runs the relay in a pod, over a WebSocket. The first byte of each message names a standard stream.

use futures_util::{SinkExt, StreamExt};
use plimsoll_core::Result;
use plimsoll_supervisor::pod::PodStream;
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite::Message;

use crate::api::{patiently, quote};
use crate::manifest::CONTAINER;
use crate::pod::PodHandle;
use crate::program::COMMAND;

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
/// How many pieces may wait in each direction. The channel's windows bound the rest.
const QUEUE: usize = 8;

/// kube's own `exec` reads and writes in one loop, where a full input would stop the output.
pub(crate) async fn relay(pod: &PodHandle) -> Result<PodStream> {
    let query = format!(
        "container={CONTAINER}&command={COMMAND}&command=--pod-relay&stdin=true&stdout=true&stderr=true"
    );
    let path = format!("{}/exec?{query}", pod.path());
    let upgraded = patiently(|| pod.api().upgrade(&path)).await;
    let connection = upgraded.map_err(|error| pod.api().failed("exec in the pod", &error))?;
    let (mut sink, mut source) = connection.into_stream().split();
    let (received, incoming) = mpsc::channel(QUEUE);
    let (outgoing, mut to_send) = mpsc::channel::<Vec<u8>>(QUEUE);
    let send = async move {
        while let Some(piece) = to_send.recv().await {
            if sink.send(Message::binary([&[STDIN], &piece[..]].concat())).await.is_err() {
                break;
            }
        }
        // What the pod has sent is still read.
        std::future::pending().await
    };
    let is_unwanted = received.clone();
    let receive = async move {
        while let Some(Ok(message)) = source.next().await {
            let Message::Binary(bytes) = message else { continue };
            match bytes.split_first() {
                Some((_, [])) | None => {}
                Some((&STDOUT, piece)) => drop(received.send(piece.to_vec()).await),
                // The status of the `exec` proves nothing: a runtime that restarts reports success.
                Some((_, said)) => {
                    tracing::debug!(said = quote(&String::from_utf8_lossy(said)), "a pod's relay");
                }
            }
        }
    };
    tokio::spawn(async move {
        tokio::select! { () = send => {}, () = receive => {}, () = is_unwanted.closed() => {} }
    });
    Ok(PodStream { incoming, outgoing })
}
