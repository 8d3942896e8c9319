//! 1 GiB from a server behind a published port, against the same server on the host's loopback.

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::{Duration, Instant};

use plimsoll::{Command, PortMapping, Spec, Tier};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::{Fallible, Group, Rig};

const TOTAL_BYTES: u64 = 1 << 30;
/// Prints its port, and sends each client as many bytes as that asks for.
const SERVER: &str = "
import socket, threading
piece = memoryview(bytes(1 << 18))
def serve(client):
    with client:
        left = int.from_bytes(client.recv(8), 'big')
        while left:
            left -= client.send(piece[:left])
server = socket.create_server(('127.0.0.1', 0), backlog=512)
print(server.getsockname()[1], flush=True)
while True:
    threading.Thread(target=serve, args=server.accept()[:1]).start()";

pub(super) fn one_connection(rig: &Rig, group: &mut Group) -> Fallible<()> {
    compare(rig, group, 1)
}

pub(super) fn many_connections(rig: &Rig, group: &mut Group) -> Fallible<()> {
    compare(rig, group, 200)
}

fn compare(rig: &Rig, group: &mut Group, connections: u64) -> Fallible<()> {
    let (server, address) = rig.runtime.block_on(serve_on_host())?;
    let plain = async move || {
        let _running = &server;
        download(address, connections).await
    };
    group.add("no sandbox", rig.sampler(plain));
    for (tier, sandbox) in rig.tiers(&[Tier::Container, Tier::Kernel, Tier::Vm]) {
        let session = rig.runtime.block_on(async {
            let session = sandbox.session(Spec::new().tasks(512)).await?;
            let job = session.background(Command::new("python3").args(["-c", SERVER])).await?;
            let port = job.wait_for_output(r"\d+\n", Duration::from_secs(600)).await?;
            session.publish(PortMapping::new(port.trim().parse()?).host_port(0)).await?;
            Fallible::Ok(session)
        })?;
        let published = async move || download(session.published()[0].address, connections).await;
        group.add(tier.as_str(), rig.sampler(published));
    }
    Ok(())
}

async fn serve_on_host() -> Fallible<(tokio::process::Child, SocketAddr)> {
    let mut command = tokio::process::Command::new("/usr/bin/python3");
    let mut server =
        command.args(["-c", SERVER]).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut port = String::new();
    BufReader::new(server.stdout.take().ok_or("no pipe")?).read_line(&mut port).await?;
    Ok((server, ([127, 0, 0, 1], port.trim().parse()?).into()))
}

/// All connections are open before any of them asks for its share.
async fn download(address: SocketAddr, connections: u64) -> Fallible<Duration> {
    let (began, share, mut streams) = (Instant::now(), TOTAL_BYTES / connections, Vec::new());
    for _ in 0..connections {
        streams.push(TcpStream::connect(address).await?);
    }
    let mut readers = JoinSet::new();
    for mut stream in streams {
        readers.spawn(async move {
            stream.write_u64(share).await?;
            let (mut piece, mut total) = (vec![0; 64 << 10], 0);
            loop {
                match stream.read(&mut piece).await? {
                    0 => return std::io::Result::Ok(total),
                    count => total += count as u64,
                }
            }
        });
    }
    for total in readers.join_all().await {
        if total? != share {
            return Err("a connection ended early".into());
        }
    }
    Ok(began.elapsed())
}
