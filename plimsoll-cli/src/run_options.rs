//! The flags that `plimsoll run` and `plimsoll shell` share, and the request that they make.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::Args;
use clap_lex::OsStrExt;
use plimsoll::options::CommandOptions;
use plimsoll::{Command, Request, Result};

use crate::options::SandboxOptions;

const DEFAULT_CEILING: u64 = 1 << 30;

#[derive(Args)]
pub(crate) struct RunOptions {
    #[command(flatten)]
    pub(crate) sandbox: SandboxOptions,

    #[command(flatten)]
    pub(crate) command: CommandOptions,

    /// Copy a file, or a folder's contents, into the working folder
    #[arg(long, value_name = "[NAME=]HOST_PATH", help_heading = "Files")]
    copy: Vec<OsString>,
    /// Leave matching paths out of copied folders
    #[arg(long, value_name = "GLOB", requires = "copy", help_heading = "Files")]
    exclude: Vec<String>,
    /// Copy matching regular files out of the working folder, also after a failure
    #[arg(long, value_name = "GLOB", requires = "into", help_heading = "Files")]
    pub(crate) collect: Vec<String>,
    /// Where collected files go
    #[arg(long, value_name = "DIR", requires = "collect", help_heading = "Files")]
    into: Option<PathBuf>,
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

        let mut request = Request::from_parts(self.sandbox.spec()?, command);
        for source in &self.copy {
            request = match source.split_once("=").filter(|_| !Path::new(source).exists()) {
                Some((name, source)) => request.copy_as(name, source),
                None => request.copy(source),
            };
        }
        request = self.exclude.iter().fold(request, Request::exclude);
        request = self.collect.iter().fold(request, Request::collect);
        if let Some(folder) = &self.into {
            request = request.collect_into(folder);
        }
        Ok(request)
    }
}
