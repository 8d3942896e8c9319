//! `plimsoll vm`.

use std::path::PathBuf;

use clap::Subcommand;
use plimsoll::image::Store;
use plimsoll::{FirecrackerSandbox, GuestRecipe, Plimsoll, Result, Tier};

use crate::terminal;

#[derive(Subcommand)]
pub(crate) enum Vm {
    /// Make the guest from an image and a kernel, and check that it boots
    Prepare {
        /// The stored image that runs without --image
        #[arg(long, value_name = "REF")]
        image: String,
        /// A distribution's kernel, such as /boot/vmlinuz-6.1.0-cloud-amd64, or a vmlinux
        #[arg(long, value_name = "FILE")]
        kernel: PathBuf,
        /// That kernel's modules [default: lib/modules/RELEASE, beside its boot folder]
        #[arg(long, value_name = "DIR")]
        modules: Option<PathBuf>,
        /// More words for the guest kernel's command line
        #[arg(long, value_name = "WORDS")]
        boot_args: Option<String>,
        /// Do not boot it, as when the store is meant for another machine
        #[arg(long)]
        no_check: bool,
    },
}

impl Vm {
    /// Returns the exit status, which is 1 if the guest was made but does not boot here.
    pub(crate) async fn perform(self) -> Result<u8> {
        let Vm::Prepare { image, kernel, modules, boot_args, no_check } = self;
        let mut recipe = GuestRecipe::new(Store::open_default()?.get(&image)?, kernel);
        if let Some(folder) = modules {
            recipe = recipe.modules(folder);
        }
        if let Some(words) = boot_args {
            recipe = recipe.boot_arguments(words);
        }
        let backend = FirecrackerSandbox::new();
        let release = backend.prepare(&recipe)?;
        terminal::print(&terminal::escape(&format!(
            "prepared a guest with Linux {release} and {image}"
        )))?;
        if no_check {
            return Ok(0);
        }
        let checks = Plimsoll::builder(Tier::Vm).backend(backend).build().check().await;
        match checks.into_iter().find_map(|check| check.outcome.err()) {
            None => terminal::print("it boots: the vm tier is available").map(|()| 0),
            Some(error) => {
                terminal::note(format!("the vm tier is not available: {error}"));
                Ok(1)
            }
        }
    }
}
