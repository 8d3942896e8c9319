//! Runs a Python script that turns a CSV of intake forms into JSON, as if an agent had written it.
//!
//! `cargo run --example intake [FORMS.csv]`
#![allow(clippy::print_stdout, clippy::print_stderr)]

use std::process::ExitCode;
use std::time::Duration;

use plimsoll::{Plimsoll, Request, Tier};

#[tokio::main]
async fn main() -> ExitCode {
    let request = Request::new("python3")
        .args(["intake.py", "forms.csv"])
        .file("intake.py", include_str!("intake.py"))
        .timeout(Duration::from_secs(10))
        .memory(256 << 20);
    let request = match std::env::args_os().nth(1) {
        Some(own) => request.copy_as("forms.csv", own),
        None => request.file("forms.csv", include_str!("forms.csv")),
    };

    // With this floor, the strongest wall that is cheap here is used, and the result says which.
    match Plimsoll::new(Tier::Process).run(request).await {
        Ok(result) => {
            // What the code printed is data: it gets no control over this terminal.
            let text = result.stdout_text() + result.stderr_text();
            print!("{}", text.replace(|c: char| c.is_control() && c != '\n', "?"));
            let (tier, runtime) = (result.tier(), result.runtime_version());
            println!(
                "tier: {tier} ({runtime}), {} in {:.0?}",
                result.termination(),
                result.usage().wall()
            );
            ExitCode::from(u8::from(!result.success()))
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
