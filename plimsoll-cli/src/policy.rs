//! `plimsoll policy`.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use clap::Subcommand;
use plimsoll::assure::{Policy, make_signing_key};
use plimsoll::{Error, Result};

use crate::terminal;

#[derive(Subcommand)]
pub(crate) enum Policies {
    /// Write a policy to start from
    Init {
        #[arg(default_value = "policy.toml")]
        file: PathBuf,
    },
    /// List every mistake in a policy, or else its classes
    Check {
        #[arg(default_value = "policy.toml")]
        file: PathBuf,
    },
    /// Print the JSON Schema of a policy, for editors
    Schema,
    /// Write a key for signing the audit log, and its public half as FILE.pub
    Keygen {
        #[arg(default_value = "audit.key")]
        file: PathBuf,
    },
}

impl Policies {
    /// Returns the exit status, which is 1 for a policy that fails its check.
    pub(crate) fn perform(self) -> Result<u8> {
        let text = match self {
            Policies::Init { file } => {
                let made = File::create_new(&file);
                made.and_then(|mut new| new.write_all(Policy::STARTER.as_bytes())).map_err(
                    |cause| {
                        let is_taken = cause.kind() == ErrorKind::AlreadyExists;
                        let fix = if is_taken { ". Edit it, or name another file" } else { "" };
                        Error::invalid(format!("cannot write {file:?}: {cause}{fix}"))
                    },
                )?;
                let file = file.display();
                format!("Wrote {file}. Edit its classes, then run: plimsoll accept --policy {file}")
            }
            Policies::Check { file } => match Policy::load(&file) {
                Ok(policy) => {
                    policy.doubts().into_iter().for_each(terminal::note);
                    describe(&policy)
                }
                Err(error) => {
                    terminal::note(error.to_string());
                    return Ok(1);
                }
            },
            Policies::Schema => Policy::SCHEMA.trim_end().into(),
            Policies::Keygen { file } => format!(
                "Wrote {file:?}: name it as `signing_key` under [audit], and keep it secret.\n\
                 Wrote {:?}: give it to whoever runs `plimsoll verify --key`.",
                make_signing_key(&file)?
            ),
        };
        terminal::print(&terminal::escape(&text)).map(|()| 0)
    }
}

fn describe(policy: &Policy) -> String {
    let lines = policy.classes().into_iter().map(|class| {
        let gate = class.requires_acceptance().then(|| "requires acceptance".to_owned());
        let terms: String =
            gate.iter().chain(class.terms()).map(|term| format!(", {term}")).collect();
        format!("{}: floor {}{terms}", class.name(), class.floor().tier())
    });
    lines.collect::<Vec<_>>().join("\n")
}
