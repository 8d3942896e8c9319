//! `plimsoll shell`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};

use clap::Args;
use plimsoll::Result;

use crate::run::Run;
use crate::run_options::RunOptions;

const SHELL: [&str; 3] = ["sh", "-c", "command -v bash > /dev/null && exec bash; exec sh"];

#[derive(Args)]
#[command(mut_arg("timeout", |arg| arg.help("Elapsed time [default: no limit, or the class's lifetime]")))]
pub(crate) struct Shell {
    #[command(flatten)]
    options: RunOptions,
    /// Run this instead of the sandbox's bash or sh
    #[arg(value_name = "PROGRAM", trailing_var_arg = true)]
    program: Vec<OsString>,
}

impl Shell {
    /// Returns the exit status. If standard input is no terminal, the shell reads it as a script.
    pub(crate) async fn perform(self) -> Result<u8> {
        let program =
            if self.program.is_empty() { SHELL.map(OsString::from).into() } else { self.program };
        Run::open_ended(self.options, io::stdin().is_terminal(), program).perform().await
    }
}
