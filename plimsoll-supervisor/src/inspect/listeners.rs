//! The TCP ports that are listened on, in the calling process's network namespace.

use std::fs;

/// The state `TCP_LISTEN`. See `proc_net(5)`.
const LISTENING: &str = "0A";

pub(crate) fn ports() -> Vec<u16> {
    let tables = ["tcp", "tcp6"]
        .map(|name| fs::read_to_string(format!("/proc/self/net/{name}")).unwrap_or_default());
    let port = |line: &str| {
        let mut columns = line.split_whitespace();
        let (_, port) = columns.nth(1)?.rsplit_once(':')?;
        u16::from_str_radix(port, 16).ok().filter(|_| columns.nth(1) == Some(LISTENING))
    };
    tables.iter().flat_map(|table| table.lines()).filter_map(port).collect()
}
