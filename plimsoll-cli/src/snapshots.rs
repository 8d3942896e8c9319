//! `plimsoll snapshot`.

use clap::Subcommand;
use plimsoll::Result;
use plimsoll::image::Store;
use plimsoll_core::internal::units::Size;
use serde_json::json;

use crate::terminal;

#[derive(Subcommand)]
pub(crate) enum Snapshots {
    /// Show each snapshot's id, when it was taken, and its size
    List {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Remove a snapshot
    Remove {
        /// As `plimsoll snapshot list` shows it. The first eight digits will do
        id: String,
    },
}

impl Snapshots {
    pub(crate) fn perform(self) -> Result<()> {
        let store = Store::open_default()?;
        match self {
            Snapshots::Remove { id } => store.remove_snapshot(&id),
            Snapshots::List { json: true } => {
                terminal::print_json(&json!({"version": 1, "snapshots": store.snapshots()?}))
            }
            Snapshots::List { json: false } => store.snapshots()?.iter().try_for_each(|listed| {
                let when = listed
                    .created
                    .split_once('.')
                    .map_or("damaged".into(), |(seconds, _)| format!("{seconds}Z"));
                terminal::print(&terminal::escape(&format!(
                    "{}  {when}  {}",
                    listed.id,
                    Size(listed.size)
                )))
            }),
        }
    }
}
