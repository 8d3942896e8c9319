//! Listens on the host, and carries each connection to one port of a sandbox. The code never gets a socket.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::connection::Connector;
use crate::error::{Error, Result, Setting};
use crate::message;
use crate::os::BufferPool;
use crate::request::{PortMapping, PublishedPort};

/// For one port. Further ones wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 256;
const BACKLOG: u32 = 1024;
const BUFFER_BYTES: usize = 256 << 10;
/// How long clients get to read what a server wrote before it ended.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// After `accept` fails, as it does while this process has no file descriptor to spare.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// A port of the host that is taken, and accepts nothing yet.
pub(crate) struct Listener {
    socket: TcpListener,
    pub(crate) published: PublishedPort,
}

/// Dropping it frees the port and ends its connections, as the end of the session does.
pub(crate) struct Forwarder {
    pub(crate) published: PublishedPort,
    is_draining: watch::Sender<bool>,
    task: JoinSet<()>,
}

impl Listener {
    pub(crate) fn bind(PortMapping { host, port }: PortMapping) -> Result<Listener> {
        let bound = listen(host).and_then(|socket| Ok((socket.local_addr()?, socket)));
        let (address, socket) = bound.map_err(|cause| {
            let fix = match cause.kind() {
                io::ErrorKind::AddrNotAvailable => "an address of this host",
                _ => "another host port, or 0 for any free one",
            };
            let why = message![
                format!("cannot listen on {host}: {cause}. Give "),
                Setting::PUBLISH,
                " ",
                fix
            ];
            Error::invalid_setting(why).with_source(cause)
        })?;
        Ok(Listener { socket, published: PublishedPort { address, port } })
    }

    pub(crate) fn forward(self, connector: Connector) -> Forwarder {
        let (is_draining, draining) = watch::channel(false);
        let (published, mut task) = (self.published, JoinSet::new());
        task.spawn(async move {
            tokio::select! {
                () = self.serve(&connector, draining) => {}
                () = connector.clock.closed() => {}
            }
        });
        Forwarder { published, is_draining, task }
    }

    async fn serve(self, connector: &Connector, mut draining: watch::Receiver<bool>) {
        let (port, buffers, mut connections) =
            (self.published.port, BufferPool::new(BUFFER_BYTES), JoinSet::new());
        loop {
            tokio::select! {
                _ = draining.changed() => break,
                Some(_) = connections.join_next() => {}
                accepted = self.socket.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((client, _)) => _ = connections.spawn(relay(client, connector.clone(), port, buffers.clone(), draining.clone())),
                    Err(_) => tokio::time::sleep(RETRY_INTERVAL).await,
                },
            }
        }
        drop(self);
        while connections.join_next().await.is_some() {}
    }
}

/// A fork of this process shares the socket, so closing it would not free the port.
#[cfg(target_os = "linux")]
impl Drop for Listener {
    fn drop(&mut self) {
        // It cannot fail for a socket that listens.
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Read);
    }
}

impl Forwarder {
    /// The code has ended. Lets the clients read what it has sent.
    pub(crate) async fn drain(&mut self) {
        self.is_draining.send_replace(true);
        // A client that is too slow is cut off.
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, self.task.join_next()).await;
    }

    /// Returns once the port is free.
    pub(crate) async fn stop(mut self) {
        self.task.shutdown().await;
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Resets its connection unless that has ended in order, so that no client takes part of an answer for all.
struct Client {
    stream: TcpStream,
    has_ended: bool,
}

impl Drop for Client {
    fn drop(&mut self) {
        if !self.has_ended {
            // It fails if the client has gone.
            let _ = self.stream.set_zero_linger();
        }
    }
}

async fn relay(
    stream: TcpStream,
    connector: Connector,
    port: u16,
    buffers: BufferPool,
    mut draining: watch::Receiver<bool>,
) -> io::Result<()> {
    let mut client = Client { stream, has_ended: false };
    client.stream.set_nodelay(true)?;
    let server = connector.connect(port).await.map_err(io::Error::other)?;
    let (from_server, to_server) = tokio::io::split(server);
    let (from_client, to_client) = client.stream.split();
    let inward = async {
        tokio::select! {
            copied = copy(from_client, to_server, &buffers) => match copied {
                // A server may answer without reading all of the request.
                Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                copied => copied,
            },
            _ = draining.changed() => Ok(()),
        }
    };
    tokio::try_join!(inward, copy(from_server, to_client, &buffers))?;
    client.has_ended = true;
    Ok(())
}

/// Copies one direction, and passes its end on.
async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    buffers: &BufferPool,
) -> io::Result<()> {
    loop {
        // A connection that waits for data holds no buffer.
        let piece = poll_fn(|context| {
            let mut piece = buffers.take();
            let read = pin!(from.read_buf(&mut piece)).poll(context);
            if read.is_pending() {
                buffers.put_back(piece);
                return Poll::Pending;
            }
            read.map_ok(|_| piece)
        });
        let piece = piece.await?;
        if piece.is_empty() {
            return to.shutdown().await;
        }
        to.write_all(&piece).await?;
        buffers.put_back(piece);
    }
}
