use crate::isolation::{Floor, Tier};

/// How [`Session::fork_with`](crate::Session::fork_with) makes its copy.
///
/// ```
/// # use plimsoll_core::{Control, Floor, ForkOptions, Tier};
/// let with_memory = ForkOptions::new().floor(Floor::from(Tier::Kernel).enforced(Control::MEMORY_FORKS));
/// ```
#[derive(Clone, Debug)]
pub struct ForkOptions {
    pub(crate) floor: Floor,
    pub(crate) shares_writable: bool,
}

impl ForkOptions {
    /// The options of [`Session::fork`](crate::Session::fork).
    pub fn new() -> ForkOptions {
        ForkOptions { floor: Tier::Process.into(), shares_writable: false }
    }

    /// Raises the copy's floor above the original's.
    #[must_use]
    pub fn floor(mut self, floor: impl Into<Floor>) -> ForkOptions {
        self.floor = self.floor.raised_to(&floor.into());
        self
    }

    /// Lets the copy write to the same host folders as the original. Each then sees the other's changes there.
    #[must_use]
    pub fn share_writable(mut self) -> ForkOptions {
        self.shares_writable = true;
        self
    }
}

impl Default for ForkOptions {
    fn default() -> ForkOptions {
        ForkOptions::new()
    }
}
