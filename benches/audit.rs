//! Grows an audit log to a million records, and verifies it on the way.
//!
//! `cargo bench --features assure --bench audit [-- --signed]`. It takes about 700 MB of disk.
#![allow(clippy::print_stdout, reason = "its output is its job")]

use std::error::Error;
use std::time::Instant;

use plimsoll::assure::{Policy, Verifier, make_signing_key};
use plimsoll::{Plimsoll, Request, Tier};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let mut text = "version = 1\n[class.bench]\nfloor = 'vm'\nbackends = ['none']\n".to_owned();
    if std::env::args().any(|word| word == "--signed") {
        make_signing_key(folder.path().join("key"))?;
        text += "[audit]\nsigning_key = 'key'\n";
    }
    std::fs::write(folder.path().join("policy.toml"), text)?;
    let policy = Policy::load(folder.path().join("policy.toml"))?;
    let sandbox = Plimsoll::builder(Tier::Process).policy(&policy).build();

    println!("| Records | A logged refusal | Verifying | Peak memory |\n|---|---|---|---|");
    let mut written = 0;
    for total in [10_000, 100_000, 1_000_000] {
        let began = Instant::now();
        for _ in written..total {
            // A refusal is a record that costs no launch.
            sandbox
                .run(Request::new("true").class("bench").tasks(999))
                .await
                .err()
                .ok_or("it ran")?;
        }
        let (each, began) = (began.elapsed() / (total - written), Instant::now());
        let records = Verifier::new(Tier::Vm).check_file(policy.audit_log())?.records;
        let status = std::fs::read_to_string("/proc/self/status")?;
        let peak =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("?").trim();
        println!("| {records} | {each:.0?} | {:.2?} | {peak} |", began.elapsed());
        written = total;
    }
    Ok(())
}
