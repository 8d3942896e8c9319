//! A tool with one backend: it runs an untrusted filter over its own input, and streams what comes out.
//!
//! `echo 'a b' | cargo run --example tool --no-default-features --features process -- tr ' ' '\n'`
//!
//! In a crate of its own, it needs:
//!
//! ```toml
//! plimsoll = { version = "0.1", default-features = false, features = ["process"] }
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
#![allow(clippy::print_stdout, clippy::print_stderr, reason = "an example shows what it does")]

use std::error::Error;
use std::io::{self, Read};
use std::process::ExitCode;
use std::time::Duration;

use plimsoll::{Output, Plimsoll, Request, Tier};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    filter().await.unwrap_or_else(|error| {
        eprintln!("{error}");
        ExitCode::FAILURE
    })
}

async fn filter() -> Result<ExitCode, Box<dyn Error>> {
    let (mut words, mut input) = (std::env::args_os().skip(1), Vec::new());
    let program = words.next().ok_or("usage: tool PROGRAM [ARG]...")?;
    io::stdin().read_to_end(&mut input)?;
    let request = Request::new(program).args(words).stdin(input).timeout(Duration::from_secs(10));

    let mut child = Plimsoll::new(Tier::Process).spawn(request).await?;
    while let Some(output) = child.read().await {
        let (Output::Stdout(bytes) | Output::Stderr(bytes)) = &output;
        // What the code printed is data: it gets no control over this terminal.
        let text =
            String::from_utf8_lossy(bytes).replace(|c: char| c.is_control() && c != '\n', "?");
        match output {
            Output::Stdout(_) => print!("{text}"),
            Output::Stderr(_) => eprint!("{text}"),
        }
    }
    let result = child.wait().await;
    eprintln!("{}, behind the {} wall", result.termination(), result.tier());
    Ok(u8::from(!result.success()).into())
}
