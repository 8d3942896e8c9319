//! Connections from the host to a server in the sandbox.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::{Control, ErrorKind, Job, PortMapping, Sandbox, Session, Spec};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::{MIB, WAIT, line, python, python_command, sh};
use crate::{Outcome, Subject, Suite, checks};

pub(super) fn add(suite: Suite, label: &str, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, label, backend;
        a_connection_carries_both_ways_and_can_be_half_closed,
        many_connections_are_open_at_once_and_a_stalled_one_holds_up_none,
        a_server_on_the_ipv6_loopback_is_reached,
        a_port_is_held_only_while_it_is_published,
        a_client_gets_all_that_a_server_sent_before_it_ended,
        publishing_gives_the_code_no_way_out,
    )
}

const PORT: u16 = 8123;
/// Echoes, and once the client has shut its side down, adds how many bytes that was.
const ECHO: &str = "import asyncio, sys
async def echo(reader, writer):
    count = 0
    while data := await reader.read(65536):
        count += len(data)
        writer.write(data)
        await writer.drain()
    writer.write(b'%d' % count)
    writer.close()
async def main():
    await (await asyncio.start_server(echo, sys.argv[1], 8123, backlog=512)).serve_forever()
asyncio.run(main())";

fn any_host_port() -> PortMapping {
    PortMapping::new(PORT).host_port(0)
}

async fn serve(session: &Session, address: &str) -> Job {
    let job =
        session.background(python_command(ECHO).arg(address).timeout(10 * WAIT)).await.unwrap();
    job.wait_for_port(PORT, WAIT).await.unwrap();
    job
}

async fn echoes(stream: impl AsyncRead + AsyncWrite, sent: &[u8]) {
    let ((mut from, mut to), mut got) = (tokio::io::split(stream), Vec::new());
    let send = async { to.write_all(sent).await.and(to.shutdown().await) };
    tokio::try_join!(send, from.read_to_end(&mut got)).unwrap();
    assert!(got == [sent, sent.len().to_string().as_bytes()].concat(), "{} bytes", got.len());
}

async fn a_connection_carries_both_ways_and_can_be_half_closed(subject: Subject) -> Outcome {
    subject.needs(Control::PORTS)?;
    let session = subject.session(Spec::new()).await;
    assert_eq!(session.connect(PORT).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    let _server = serve(&session, "127.0.0.1").await;
    let sent: Vec<_> = (0..4 * MIB).map(|index| (index % 251) as u8).collect();
    echoes(session.connect(PORT).await.unwrap(), &sent).await;

    let published = session.publish(any_host_port()).await.unwrap();
    assert!(published.address.ip().is_loopback() && session.published() == [published]);
    // Small messages in turn on one connection, as a WebSocket has them.
    let mut stream = TcpStream::connect(published.address).await.unwrap();
    for message in 0..20 {
        stream.write_u32(message).await.unwrap();
        assert_eq!(stream.read_u32().await.unwrap(), message);
    }
    echoes(TcpStream::connect(published.address).await.unwrap(), &sent).await;
    session.close().await.unwrap();
    Ok(())
}

async fn many_connections_are_open_at_once_and_a_stalled_one_holds_up_none(
    subject: Subject,
) -> Outcome {
    subject.needs(Control::PORTS)?;
    let session = subject.session(Spec::new().publish(any_host_port())).await;
    let (_server, address) = (serve(&session, "0.0.0.0").await, session.published()[0].address);
    let mut stalled = session.connect(PORT).await.unwrap();
    let flood = vec![0; 256 * MIB as usize];
    assert!(tokio::time::timeout(Duration::from_secs(1), stalled.write_all(&flood)).await.is_err());

    let (all_open, mut clients) = (Arc::new(tokio::sync::Barrier::new(200)), JoinSet::new());
    for number in 0..200 {
        let all_open = all_open.clone();
        clients.spawn(async move {
            let mut stream = TcpStream::connect(address).await.unwrap();
            for _ in 0..2 {
                stream.write_u32(number).await.unwrap();
                assert_eq!(stream.read_u32().await.unwrap(), number);
                all_open.wait().await;
            }
        });
    }
    tokio::time::timeout(WAIT, clients.join_all()).await.unwrap();
    session.close().await.unwrap();
    Ok(())
}

async fn a_server_on_the_ipv6_loopback_is_reached(subject: Subject) -> Outcome {
    subject.needs(Control::PORTS)?;
    let session = subject.session(Spec::new()).await;
    let probe = python_command("import socket; socket.socket(socket.AF_INET6).bind(('::1', 0))");
    if !session.run(probe).await.unwrap().success() {
        return Err(crate::Skip("the sandbox has no IPv6".into()));
    }
    let _server = serve(&session, "::1").await;
    echoes(session.connect(PORT).await.unwrap(), b"six").await;
    session.close().await.unwrap();
    Ok(())
}

async fn a_port_is_held_only_while_it_is_published(subject: Subject) -> Outcome {
    subject.needs(Control::PORTS)?;
    let session = subject.session(Spec::new()).await;
    // Another test could be given a port of 127.0.0.1 as soon as it is free.
    let own = any_host_port().host_address([127, 83, 1, 1 + subject.tier() as u8]);
    let address = session.publish(own).await.unwrap().address;
    let same = own.host_port(address.port());
    let taken = subject.refusal(sh("true").publish(same)).await;
    assert_eq!(taken.io_kind(), Some(io::ErrorKind::AddrInUse), "{taken}");

    let unanswered = async { TcpStream::connect(address).await?.read(&mut [0]).await };
    assert_eq!(unanswered.await.unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    session.unpublish(PORT).await;
    session.publish(same).await.unwrap();
    session.close().await.unwrap();
    assert!(session.published().is_empty());
    assert_eq!(
        TcpStream::connect(address).await.unwrap_err().kind(),
        io::ErrorKind::ConnectionRefused
    );
    assert_eq!(session.connect(PORT).await.unwrap_err().kind(), ErrorKind::Closed);
    Ok(())
}

async fn a_client_gets_all_that_a_server_sent_before_it_ended(subject: Subject) -> Outcome {
    subject.needs(Control::PORTS)?;
    let script = "import socket
server = socket.create_server(('127.0.0.1', 8123))
print('ready')
server.accept()[0].sendall(bytes(1 << 20))";
    let mut child =
        subject.runner.spawn(python(script).publish(any_host_port()).timeout(WAIT)).await.unwrap();
    child.read().await.unwrap();
    let mut stream = TcpStream::connect(child.published()[0].address).await.unwrap();
    let mut got = Vec::new();
    let (result, count) = tokio::join!(child.wait(), stream.read_to_end(&mut got));
    assert!(result.success(), "{result:?}");
    assert_eq!(count.unwrap() as u64, MIB);
    Ok(())
}

async fn publishing_gives_the_code_no_way_out(subject: Subject) -> Outcome {
    let canary = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = canary.local_addr().unwrap().port();
    let session = subject.session(Spec::new()).await;
    if subject.needs(Control::PORTS).is_err() {
        assert_eq!(session.connect(port).await.unwrap_err().kind(), ErrorKind::Unsupported);
        assert_eq!(
            subject.refusal(sh("true").publish(any_host_port())).await.kind(),
            ErrorKind::Unsupported
        );
    } else {
        assert_eq!(session.connect(port).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
        let address = session.publish(PortMapping::new(port).host_port(0)).await.unwrap().address;
        let script = "import socket, sys
print([socket.socket().connect_ex(('127.0.0.1', int(port))) != 0 for port in sys.argv[1:]])";
        let ports = [port, address.port()].map(|port| port.to_string());
        assert_eq!(
            session.run(python_command(script).args(ports)).await.unwrap().stdout_text(),
            "[True, True]\n"
        );
        let ended = session.background(line("true")).await.unwrap();
        assert_eq!(ended.wait_for_port(port, WAIT).await.unwrap_err().kind(), ErrorKind::Closed);
    }
    assert_eq!(canary.into_std().unwrap().accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);
    session.close().await.unwrap();
    Ok(())
}
