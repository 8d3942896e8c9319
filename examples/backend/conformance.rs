//! The conformance suite on this backend: `cargo test --test example-backend`.

mod command;
mod wall;

use std::process::ExitCode;
use std::sync::Arc;

fn main() -> ExitCode {
    plimsoll_conformance::Suite::new()
        .conformance("bubblewrap", Arc::new(wall::Bubblewrap), &[])
        .run()
}
