//! What the operator lets the model do, beyond the tools that every server has.

use clap::Args;

#[derive(Args, Clone)]
pub(super) struct Leave {
    /// Offer the publish_port tool, which listens on a free port of this host's 127.0.0.1
    #[arg(long, help_heading = "Grants")]
    allow_publish: bool,
    /// Offer the take_snapshot and restore_snapshot tools. Snapshots stay in the store
    #[arg(long, help_heading = "Grants")]
    allow_snapshots: bool,
    /// Offer the fork_session and switch_session tools
    #[arg(long, help_heading = "Grants")]
    allow_forks: bool,
    /// Let forks write to the same --rw folders as their original
    #[arg(long, requires = "allow_forks", help_heading = "Grants")]
    pub(super) share_writable: bool,
    /// Offer the save_image tool, which keeps the root under this name
    #[arg(long, value_name = "NAME", requires = "writable_root", help_heading = "Grants")]
    pub(super) save_image: Option<String>,
}

impl Leave {
    pub(super) fn offers(&self, tool: &str) -> bool {
        match tool {
            "publish_port" => self.allow_publish,
            "take_snapshot" | "restore_snapshot" => self.allow_snapshots,
            "fork_session" | "switch_session" => self.allow_forks,
            "save_image" => self.save_image.is_some(),
            _ => true,
        }
    }
}
