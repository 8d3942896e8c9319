//! `plimsoll image`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use indicatif::{ProgressBar, ProgressStyle};
use plimsoll::image::Store;
use plimsoll::{Image, Result};
use plimsoll_core::internal::units;
use serde_json::json;

use crate::terminal;

#[derive(Subcommand)]
pub(crate) enum Images {
    /// Add an image from a registry
    Pull {
        /// Such as python:3.12-slim
        reference: String,
        #[command(flatten)]
        limit: SizeLimit,
    },
    /// Add an OCI layout, what `docker save` wrote, or a root file system: a folder or a tar archive
    Import {
        /// The folder or the archive
        source: PathBuf,
        /// What to call it
        name: String,
        #[command(flatten)]
        limit: SizeLimit,
    },
    /// Write an image as an OCI archive, for skopeo, podman or another machine
    Export {
        /// As `plimsoll image list` shows it
        name: String,
        /// The file to write
        archive: PathBuf,
    },
    /// Show each name with its digest
    List {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Remove a name, and its image once nothing uses it
    Remove {
        /// As `plimsoll image list` shows it
        name: String,
    },
}

#[derive(Args)]
pub(crate) struct SizeLimit {
    /// Refuse an image that unpacks to more than this [default: 16GiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    max_size: Option<u64>,
}

impl Images {
    pub(crate) fn perform(self) -> Result<()> {
        let store = Store::open_default()?;
        match self {
            Images::Pull { reference, limit } => add(store, &limit, |store| store.pull(&reference)),
            Images::Import { source, name, limit } => {
                add(store, &limit, |store| store.import(source, &name))
            }
            Images::Export { name, archive } => store.export(&name, archive),
            Images::Remove { name } => store.remove(&name),
            Images::List { json: true } => {
                terminal::print_json(&json!({"version": 1, "images": store.list()?}))
            }
            Images::List { json: false } => store.list()?.iter().try_for_each(|listed| {
                terminal::print(&terminal::escape(&format!("{}  {}", listed.digest, listed.name)))
            }),
        }
    }
}

/// Prints the digest. The bar is drawn only on a terminal.
fn add(
    mut store: Store,
    limit: &SizeLimit,
    add: impl FnOnce(&Store) -> Result<Image>,
) -> Result<()> {
    let style = ProgressStyle::with_template("{msg:26} {wide_bar} {bytes}/{total_bytes}");
    let bar =
        ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let drawn = bar.clone();
    if let Some(bytes) = limit.max_size {
        store = store.max_size(bytes);
    }
    let store = store.on_progress(move |progress| {
        if drawn.message() != progress.step {
            drawn.set_message(progress.step.to_owned());
        }
        drawn.set_length(progress.total.unwrap_or(progress.done));
        drawn.set_position(progress.done);
    });
    let added = add(&store);
    bar.finish_and_clear();
    terminal::print(added?.digest())
}
