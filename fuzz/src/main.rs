//! The libFuzzer program. `FUZZ_TARGET` names the target, and its seeds go to `FUZZ_CORPUS`.
#![no_main]
#![allow(unsafe_code, reason = "libFuzzer finds the target by its symbol")]

use std::env::var;
use std::sync::LazyLock;

use plimsoll_fuzz::{TARGETS, Target};

static CHOSEN: LazyLock<&Target> = LazyLock::new(|| {
    let name = var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names no target")
});

libfuzzer_sys::fuzz_target!(init: sow(), |bytes: &[u8]| {
    (CHOSEN.feed)(bytes);
});

fn sow() {
    let Ok(corpus) = var("FUZZ_CORPUS") else { return };
    for (number, seed) in (CHOSEN.seeds)().into_iter().chain((CHOSEN.traps)()).enumerate() {
        std::fs::write(format!("{corpus}/seed-{number}"), seed).expect("cannot write a seed");
    }
}
