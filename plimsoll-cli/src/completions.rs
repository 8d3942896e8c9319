//! `plimsoll completions`.

use clap::builder::PossibleValuesParser;
use clap::{Arg, Command};
use clap_complete::Shell;
use plimsoll::options::KUBERNETES;
use plimsoll::{Plimsoll, Result, Tier};
use plimsoll_core::internal::DANGERS;

use crate::terminal;

pub(crate) fn print(shell: Shell, command: Command) -> Result<u8> {
    let mut script = Vec::new();
    let mut command = command.mut_subcommands(|command| command.mut_args(offer_names));
    clap_complete::generate(shell, &mut command, "plimsoll", &mut script);
    terminal::print(String::from_utf8_lossy(&script).trim_end()).map(|()| 0)
}

/// The library parses these names, so clap does not know them.
fn offer_names(flag: Arg) -> Arg {
    let names: Vec<String> = match flag.get_id().as_str() {
        "floor" => Tier::ALL.iter().map(Tier::to_string).collect(),
        "backend" => {
            let built_in = Plimsoll::built_in();
            built_in
                .iter()
                .map(|backend| backend.name())
                .chain([KUBERNETES])
                .map(Into::into)
                .collect()
        }
        "danger" => DANGERS.iter().map(ToString::to_string).collect(),
        _ => return flag,
    };
    flag.value_parser(PossibleValuesParser::new(names))
}
