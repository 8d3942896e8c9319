//! The archive stream as an input: how seeds are spelled, and how its paths are kept in the canary's folder.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use plimsoll_supervisor::wire::{Header, Kind, Wire};

use crate::canary::Canary;

/// Each member has a name and its data.
pub(crate) fn archive(members: &[(Kind, &str, &str)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for &(kind, name, data) in members {
        let (mode, data_bytes) = (0o6755, data.len() as u64);
        let header =
            Header { kind, mode, uid: 0, gid: 0, modified_ns: 1, name_bytes: 0, data_bytes };
        header.write(name.as_ref(), &mut bytes).unwrap();
        bytes.extend(data.as_bytes());
    }
    bytes
}

/// The same stream, with each name as `place` gives it, and no link that leads out of the canary's folder.
///
/// It checks nothing else. From the first member that has no whole name, the rest stays as it is.
pub(crate) fn confine(
    mut rest: &[u8],
    canary: &Canary,
    place: impl Fn(&[u8]) -> PathBuf,
) -> Vec<u8> {
    let mut stream = Vec::new();
    loop {
        let mut after = rest;
        let Some(mut header) = Header::take(&mut after) else { break };
        let Some(name) = after.split_off(..header.name_bytes as usize) else { break };
        let (data, next) = after.split_at(after.len().min(header.data_bytes as usize));
        let mut data = data.to_vec();
        if let Kind::SymbolicLink | Kind::HardLink = header.kind {
            let target = canary.confine(&data);
            let added = target.as_os_str().len() - data.len();
            header.data_bytes = header.data_bytes.saturating_add(added as u64);
            data = target.as_os_str().as_bytes().into();
        }
        header.write(&place(name), &mut stream).unwrap();
        stream.extend(data);
        rest = next;
    }
    [&stream, rest].concat()
}
