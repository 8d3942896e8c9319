//! Socket addresses and DNS queries. The first byte is the room that the caller has for an answer.

use std::net::SocketAddr;

use crate::guest::{MEMORY, Thread};
use crate::sys::abi::{AF_INET, AF_INET6, AF_UNIX};
use address::{Address, MAX_BYTES};

#[path = "../../../plimsoll-supervisor/src/guest/command/broker/emulation/address.rs"]
mod address;
#[path = "../../../plimsoll-supervisor/src/guest/command/tracer/network.rs"]
#[allow(dead_code, reason = "the rest parses nothing")]
mod tracer;

const THREAD: Thread = Thread { folder: -1 };
/// The addresses of the room for an answer, of the input's length, of the answer and of the input.
const ROOM: u64 = 4;
const LENGTH: u64 = 8;
const ANSWER: u64 = 12;
const GIVEN: u64 = 512;
const UNTOUCHED: u8 = 0xaa;

pub(super) fn feed(bytes: &[u8]) -> bool {
    let Some((&room, given)) = bytes.split_first() else { return false };
    let load = |room: u8| {
        let mut memory = [0, room.into(), given.len() as u32].map(u32::to_ne_bytes).concat();
        memory.resize(GIVEN as usize, UNTOUCHED);
        MEMORY.set([&memory, given].concat());
    };
    let check_room = || {
        let rest = ANSWER as usize + usize::from(room)..GIVEN as usize;
        assert!(MEMORY.with_borrow(|all| all[rest].iter().all(|byte| *byte == UNTOUCHED)));
    };
    let answer_arguments = &[0, ANSWER, ROOM, 0, 0, 0];

    load(room);
    let is_query = check_query(given);
    address::pass_on(THREAD, GIVEN, LENGTH, answer_arguments).unwrap();
    check_room();

    let read = |family, at, length| Address::read(THREAD, &[0, at, length, 0, 0, 0], family).ok();
    let found = [AF_UNIX, AF_INET, AF_INET6]
        .into_iter()
        .find_map(|family| Some((family, read(family, GIVEN, given.len() as u64)?)));
    let Some((family, address)) = found else { return is_query };
    assert!(given.len() <= MAX_BYTES && given.starts_with(&family.to_ne_bytes()));
    match &address {
        // The tracer has a parser of its own.
        Address::Internet(at) => {
            let canonical = SocketAddr::new(at.ip().to_canonical(), at.port());
            assert_eq!(tracer::address(0, GIVEN), Some(canonical));
        }
        Address::Unix(name) => assert!(name.first() == Some(&0) || !name.contains(&0)),
    }
    load(room);
    address.write(THREAD, answer_arguments).unwrap();
    check_room();

    load(u8::MAX);
    address.write(THREAD, answer_arguments).unwrap();
    // A path that fills a `sockaddr_storage` has grown by its last zero.
    let length = address::int_at(THREAD, ROOM).unwrap().min(MAX_BYTES);
    match (address, read(family, ANSWER, length as u64).unwrap()) {
        (Address::Internet(first), Address::Internet(again)) => assert_eq!(first, again),
        (Address::Unix(first), Address::Unix(again)) => assert_eq!(first, again),
        _ => panic!("it came back in another family"),
    }
    true
}

/// A name is no longer than DNS allows, and all of it was in the query.
fn check_query(query: &[u8]) -> bool {
    tracer::queried_name(0, GIVEN, true);
    let Some(name) = tracer::queried_name(0, GIVEN, false) else { return false };
    assert!(name.len() <= 253, "{name:?}");
    assert!(name.bytes().zip(&query[13..]).all(|(read, sent)| read == *sent || read == b'.'));
    !name.is_empty()
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let with =
        |room: u8, family: u16, rest: &[u8]| [&[room], &family.to_ne_bytes()[..], rest].concat();
    vec![
        with(16, AF_INET, b"\0\x50\x7f\0\0\x01\0\0\0\0\0\0\0\0"),
        with(
            8,
            AF_INET6,
            &[&b"\x1f\x90\0\0\0\0"[..], &[0; 10], b"\xff\xff\x7f\0\0\x01\0\0\0\0"].concat(),
        ),
        with(110, AF_UNIX, b"/tmp/socket\0rest"),
        with(4, AF_UNIX, b"\0plimsoll-1/[::]:80"),
        with(0, 7, b"\x01\0\0\x01\0\0\0\0\0\0\x01a\x07invalid\0\0\x01\0\x01"),
    ]
}
