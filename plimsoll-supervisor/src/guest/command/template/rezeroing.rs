//! A seccomp filter for the two calls that could tell saved memory from anonymous memory.
//!
//! In a copy, that memory is a private mapping of a file. After `MADV_DONTNEED` it would show the saved bytes again, where
//! allocators count on zeros, and `mremap` would extend it over other parts of the file. So there both calls fail, as
//! they may for locked memory, and allocators then clear or copy by themselves.

use crate::sys::abi::*;
use crate::wire::Span;

const LOAD: u16 = 0x20;
const JUMP_IF_EQUAL: u16 = 0x15;
const JUMP_IF_ABOVE: u16 = 0x25;
const JUMP_IF_AT_LEAST: u16 = 0x35;
const RETURN: u16 = 0x06;

/// Offsets in `seccomp_data`.
const NUMBER: u32 = 0;
const ADDRESS_LOW: u32 = 16;
const ADDRESS_HIGH: u32 = 20;
const ADVICE: u32 = 32;

/// Installing a filter takes time for each instruction, so ranges that lie closer than this count as one.
const MAX_GAP_BYTES: u64 = 64 << 20;

/// `saved` are in the order of their addresses. Each word is a `sock_filter`.
pub(super) fn filter(saved: impl Iterator<Item = Span>) -> Vec<u64> {
    let mut spans: Vec<Span> = Vec::new();
    for span in saved {
        match spans.last_mut() {
            Some(last) if span.start - last.end < MAX_GAP_BYTES => last.end = span.end,
            _ => spans.push(span),
        }
    }
    let step = |code: u16, k: u32, yes: u8, no: u8| {
        u64::from(code) | u64::from(yes) << 16 | u64::from(no) << 24 | u64::from(k) << 32
    };
    let allow = step(RETURN, SECCOMP_RET_ALLOW, 0, 0);
    let mut program = vec![
        step(LOAD, NUMBER, 0, 0),
        step(JUMP_IF_EQUAL, SYS_mremap as u32, 5, 0),
        step(JUMP_IF_EQUAL, SYS_madvise as u32, 0, 3),
        step(LOAD, ADVICE, 0, 0),
        step(JUMP_IF_EQUAL, MADV_DONTNEED, 2, 0),
        step(JUMP_IF_EQUAL, MADV_DONTNEED_LOCKED, 1, 0),
        allow,
    ];
    // A filter compares 32 bits at a time.
    for Span { start, end } in spans {
        for high in start >> 32..=(end - 1) >> 32 {
            let (first, last) = (start.max(high << 32), (end - 1).min(high << 32 | 0xffff_ffff));
            program.extend([
                step(LOAD, ADDRESS_HIGH, 0, 0),
                step(JUMP_IF_EQUAL, high as u32, 0, 4),
                step(LOAD, ADDRESS_LOW, 0, 0),
                step(JUMP_IF_AT_LEAST, first as u32, 0, 2),
                step(JUMP_IF_ABOVE, last as u32, 1, 0),
                step(RETURN, SECCOMP_RET_ERRNO | ENOMEM as u32, 0, 0),
            ]);
        }
    }
    program.push(allow);
    program
}
