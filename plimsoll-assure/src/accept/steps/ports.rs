//! Part of step 4: a published port leads to the code's server, and never to the host's own.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::PortMapping;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::accept::canaries::{self, Canaries};
use crate::accept::context::TestContext;
use crate::accept::findings::{Findings, StepResult};
use crate::accept::probe::{self, Probe};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn check(
    context: &Arc<TestContext>,
    probe: &Probe,
    canaries: &Arc<Canaries>,
    found: &mut Findings,
) -> StepResult {
    // The host listens on the very port that is published, so a mix-up of the two loopbacks finds it.
    let listener = canaries::listen(Ipv4Addr::LOCALHOST.into())?;
    let port = listener.local_addr()?.port();
    let published = probe.session.publish(PortMapping::new(port).host_port(0)).await?;
    greet(published.address, &canaries.mark).await;
    let own = canaries.clone();
    let (was_called, _listener) =
        context.blocking(move |_| Ok((own.take_call(&listener)?, listener))).await?;
    found.note_either(
        !was_called,
        "It does not lead to the host's own listener on that port.",
        "It leads to the host's own listener on that port.",
    );
    if was_called {
        return Ok(());
    }

    let server = probe::command(probe.way, &["serve", &port.to_string()]);
    let server = probe.session.background(server).await?;
    server.wait_for_output("listening|denied", Duration::from_secs(60)).await?;
    found.note_either(
        greet(published.address, &canaries.mark).await == canaries.mark,
        "It leads to the code's server.",
        "It does not lead to the code's server.",
    );
    server.kill();
    server.wait().await?;
    Ok(())
}

/// Returns the answer, which is empty if nobody gave one.
async fn greet(address: SocketAddr, greeting: &str) -> String {
    let mut answer = String::new();
    let talk = async {
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(greeting.as_bytes()).await?;
        stream.shutdown().await?;
        stream.take(greeting.len() as u64).read_to_string(&mut answer).await
    };
    let _ = tokio::time::timeout(ANSWER_TIMEOUT, talk).await;
    answer
}
