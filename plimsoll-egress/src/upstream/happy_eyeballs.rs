//! Connects over IPv6 and IPv4 at once, so that a family whose packets get lost costs only a moment.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the family of the first address runs alone. RFC 8305 recommends this value.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES_PER_FAMILY: usize = 8;

/// Takes addresses and never a name, so what was checked is what is reached.
pub(crate) async fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let stream = race(addresses, TcpStream::connect).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Each family tries one address at a time, so a connection never costs more than two sockets.
async fn race<T, F: Future<Output = io::Result<T>>>(
    addresses: &[SocketAddr],
    attempt: impl Fn(SocketAddr) -> F,
) -> io::Result<T> {
    let (preferred, others): (Vec<_>, Vec<_>) =
        addresses.iter().partition(|address| address.is_ipv6() == addresses[0].is_ipv6());
    let mut first = pin!(connect_in_order(&preferred, &attempt));
    if others.is_empty() {
        return first.await;
    }
    let mut second = pin!(connect_in_order(&others, &attempt));
    match timeout(HEAD_START, &mut first).await {
        Ok(Ok(stream)) => Ok(stream),
        Ok(Err(_)) => second.await,
        Err(_) => tokio::select! {
            outcome = &mut first => if outcome.is_ok() { outcome } else { second.await },
            outcome = &mut second => if outcome.is_ok() { outcome } else { first.await },
        },
    }
}

async fn connect_in_order<T, F: Future<Output = io::Result<T>>>(
    addresses: &[SocketAddr],
    attempt: impl Fn(SocketAddr) -> F,
) -> io::Result<T> {
    let mut failure = io::ErrorKind::AddrNotAvailable.into();
    for address in addresses.iter().take(MAX_ADDRESSES_PER_FAMILY) {
        match timeout(CONNECT_TIMEOUT, attempt(*address)).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(cause)) => failure = cause,
            Err(elapsed) => failure = elapsed.into(),
        }
    }
    Err(failure)
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    /// Each address is a family and a port. It answers after as many milliseconds as its port, and
    /// refuses if that is odd. No socket is opened, and the clock is paused.
    #[tokio::test(start_paused = true)]
    async fn a_family_that_does_not_answer_costs_only_its_head_start() {
        let v6 = |port: u16| SocketAddr::from(([0, 0, 0, 0, 0, 0, 0, 1], port));
        let v4 = |port: u16| SocketAddr::from(([127, 0, 0, 1], port));
        let attempt = |address: SocketAddr| async move {
            sleep(Duration::from_millis(address.port().into())).await;
            match address.port() % 2 {
                0 => Ok(address),
                _ => Err(io::ErrorKind::ConnectionRefused.into()),
            }
        };
        let silent = 60_000;
        for (addresses, winner, millis) in [
            (vec![v6(100), v4(2)], Some(v6(100)), 100),
            (vec![v6(silent), v4(10)], Some(v4(10)), 260),
            (vec![v4(silent), v6(10)], Some(v6(10)), 260),
            ([vec![v6(silent); 9], vec![v4(10)]].concat(), Some(v4(10)), 260),
            (vec![v6(1), v4(10)], Some(v4(10)), 11),
            (vec![v6(400), v4(1)], Some(v6(400)), 400),
            (vec![v6(301), v4(100)], Some(v4(100)), 350),
            (vec![v4(silent), v4(2)], Some(v4(2)), 10_002),
            (vec![v6(1), v4(3)], None, 4),
            (vec![], None, 0),
        ] {
            let start = Instant::now();
            let reached = race(&addresses, attempt).await.ok();
            assert_eq!((reached, start.elapsed().as_millis()), (winner, millis), "{addresses:?}");
        }
    }
}
