//! The frames alone, which is far quicker than with a host behind them.

use plimsoll_supervisor::wire::{
    FromPod, GuestMessage, HEADER, Header, HostMessage, Listed, MonitorReport, Plan, SameVersion,
    SaveReport, ToPod, Wire, frame, parse,
};

/// Longer than the shortest message of any kind.
const PADDING: [u8; 100] = [0; 100];

pub(crate) fn feed(bytes: &[u8]) -> bool {
    reads_back::<GuestMessage>(bytes)
        | reads_back::<HostMessage>(bytes)
        | reads_back::<Plan>(bytes)
        | reads_back::<FromPod>(bytes)
        | reads_back::<ToPod>(bytes)
        | reads_back::<MonitorReport>(bytes)
        | reads_back::<SaveReport>(bytes)
        | reads_back::<Listed>(bytes)
        | reads_back::<Header>(bytes)
}

/// A message has one encoding, so nothing can hide in a frame.
fn reads_back<T: Wire>(body: &[u8]) -> bool {
    let Some(message) = parse::<T>(body) else { return false };
    let mut again = Vec::new();
    frame(&message, &mut again);
    assert_eq!(&again[HEADER..], body);
    true
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = vec![Vec::new(); 2];
    GuestMessage::Output { id: 1, stderr: true, bytes: b"out".into() }.put(&mut seeds[0]);
    Plan::default().put(&mut seeds[1]);
    seeds.extend(each_kind::<GuestMessage>());
    seeds.extend(each_kind::<HostMessage>());
    seeds.extend(each_kind::<FromPod>());
    seeds.extend(each_kind::<ToPod>());
    seeds.extend(each_kind::<SaveReport>());
    seeds
}

/// The emptiest message for each tag that the parser knows, so that a new kind needs no new seed.
fn each_kind<T: Wire>() -> impl Iterator<Item = Vec<u8>> {
    let mut version = Vec::new();
    SameVersion.put(&mut version);
    (0..=u8::MAX).filter_map(move |tag| {
        [&[], &version[..]].into_iter().find_map(|start| {
            let padded = [&[tag], start, &PADDING].concat();
            let mut rest = &padded[..];
            T::take(&mut rest).map(|_| padded[..padded.len() - rest.len()].to_vec())
        })
    })
}
