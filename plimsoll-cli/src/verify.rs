//! `plimsoll verify`.

use std::path::PathBuf;

use clap::Args;
use plimsoll::assure::{Verified, Verifier};
use plimsoll::{ErrorKind, Result, Tier};
use serde::Serialize;

use crate::{exit_status, terminal};

#[derive(Args)]
pub(crate) struct Verify {
    /// Every run must have met this floor, as well as its own
    #[arg(long, value_name = "TIER", default_value = "process")]
    floor: Tier,
    /// Hold only this class's runs to the floor
    #[arg(long, value_name = "NAME")]
    class: Option<String>,
    /// Every line of the log must be signed with this public key
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// The log must still have the line with this hash, kept from an earlier check
    #[arg(long, value_name = "HASH")]
    head: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    pub(crate) json: bool,
    /// An audit log, or what `run --json` printed. `-` is standard input
    file: PathBuf,
}

#[derive(Serialize)]
struct Passed {
    version: u32,
    #[serde(flatten)]
    verified: Verified,
}

impl Verify {
    /// Returns the exit status: 0 if the file verifies, and 1 if it does not.
    pub(crate) fn perform(self) -> Result<u8> {
        match self.check() {
            Ok(verified) if self.json => terminal::print_json(&Passed { version: 1, verified })?,
            Ok(verified) => terminal::print(&terminal::escape(&self.describe(&verified)))?,
            Err(error) if error.kind() != ErrorKind::NotVerified => return Err(error),
            Err(error) => {
                match self.json {
                    true => drop(exit_status::refuse(&error, true)),
                    false => terminal::note(format!("{:?} does not verify: {error}", self.file)),
                }
                return Ok(1);
            }
        }
        Ok(0)
    }

    fn check(&self) -> Result<Verified> {
        let mut verifier = Verifier::new(self.floor);
        if let Some(class) = &self.class {
            verifier = verifier.class(class);
        }
        if let Some(hash) = &self.head {
            verifier = verifier.head(hash);
        }
        if let Some(path) = &self.key {
            verifier = verifier.key(path)?;
        }
        match self.file.as_os_str() == "-" {
            true => verifier.check(std::io::stdin().lock()),
            false => verifier.check_file(&self.file),
        }
    }

    fn describe(&self, verified: &Verified) -> String {
        let Verified { records, runs, unfinished, refusals, repairs, head, signer, .. } = verified;
        let floor = self.floor;
        let Some(head) = head else {
            return format!("ok: at or above the {floor} floor. A saved result is not signed");
        };
        let signer = match (signer, &self.key) {
            (None, _) => "nobody, so whoever can write the file could have rewritten it".into(),
            (Some(key), None) => format!("{key}, by the log's own word. Demand a key with --key"),
            (Some(key), Some(_)) => format!("{key}, the key that was given"),
        };
        format!(
            "ok: the chain is whole, and no run is below the {floor} floor\n  lines      {records}\n  \
             runs       {runs} ({unfinished} without an end on record)\n  refusals   {refusals}\n  \
             repairs    {repairs}\n  \
             signed by  {signer}\n  head       {head}"
        )
    }
}
