//! The channel's frames alone, which is far quicker than with a host behind them.

use plimsoll_supervisor::wire::{GuestMessage, HEADER, HostMessage, Plan, Wire, frame, parse};

pub(crate) fn feed(bytes: &[u8]) -> bool {
    reads_back::<GuestMessage>(bytes) | reads_back::<HostMessage>(bytes) | reads_back::<Plan>(bytes)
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
    seeds
}
