use std::path::PathBuf;

use clap_lex::OsStrExt;
use plimsoll_core::{Request, Result};
use plimsoll_image::Store;
use serde::{Deserialize, Serialize};

/// The files that go into and out of a sandbox for one command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
#[serde(default, deny_unknown_fields)]
pub struct FileOptions {
    /// Copy a file, or a folder's contents, into the working folder
    #[cfg_attr(
        feature = "clap",
        arg(long, value_name = "[NAME=]HOST_PATH", help_heading = "Files")
    )]
    pub copy: Vec<PathBuf>,
    /// Leave matching paths out of copied folders
    #[cfg_attr(
        feature = "clap",
        arg(long, value_name = "GLOB", requires = "copy", help_heading = "Files")
    )]
    pub exclude: Vec<String>,
    /// Copy matching regular files out of the working folder, also after a failure
    #[cfg_attr(
        feature = "clap",
        arg(long, value_name = "GLOB", requires = "into", help_heading = "Files")
    )]
    pub collect: Vec<String>,
    /// Where collected files go
    #[cfg_attr(
        feature = "clap",
        arg(long, value_name = "DIR", requires = "collect", help_heading = "Files")
    )]
    pub into: Option<PathBuf>,
    /// If the program succeeds, keep the changed root as an image of this name. It implies --writable-root
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME", help_heading = "Files"))]
    pub save_image: Option<String>,
}

impl FileOptions {
    /// It blocks if a path to copy has a `=` in it.
    pub fn add_to(&self, mut request: Request) -> Result<Request> {
        for source in &self.copy {
            request = match source.as_os_str().split_once("=").filter(|_| !source.exists()) {
                Some((name, source)) => request.copy_as(name, source),
                None => request.copy(source),
            };
        }
        request = self.exclude.iter().fold(request, Request::exclude);
        request = self.collect.iter().fold(request, Request::collect);
        if let Some(name) = &self.save_image {
            request = request.save_image(&Store::open_default()?, name);
        }
        Ok(self.into.iter().fold(request, Request::collect_into))
    }
}
