//! The flags that `plimsoll run` and `plimsoll shell` share, and the request that they make.

use std::ffi::OsString;

use clap::Args;
use plimsoll::options::{CommandOptions, FileOptions};
use plimsoll::{Command, Request, Result};

use crate::options::SandboxOptions;

const DEFAULT_CEILING: u64 = 1 << 30;

#[derive(Args)]
pub(crate) struct RunOptions {
    #[command(flatten)]
    pub(crate) sandbox: SandboxOptions,

    #[command(flatten)]
    pub(crate) command: CommandOptions,

    #[command(flatten)]
    pub(crate) files: FileOptions,
}

impl RunOptions {
    /// `adjust` has the last word on the command.
    pub(crate) fn request(
        &self,
        program: &[OsString],
        json: bool,
        adjust: impl FnOnce(Command) -> Command,
    ) -> Result<Request> {
        let mut options = self.command.clone();
        if options.max_output.is_none() && !json {
            // All of it streams through, so none needs keeping.
            options.max_output = Some(0);
            if self.sandbox.isolation.policy.is_none() {
                options.output_ceiling.get_or_insert(DEFAULT_CEILING);
            }
        }
        let command = adjust(options.command(program));
        self.files.add_to(Request::from_parts(self.sandbox.spec()?, command))
    }
}
