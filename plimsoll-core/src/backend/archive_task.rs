/// What [`Instance::archive`](super::Instance::archive) is to do. `docs/snapshots.md` has the archive's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArchiveTask {
    /// Print the changes to the writable root.
    PackRoot,
    /// Print those, and the scratch folders.
    PackAll,
    /// Apply its input, before any code has run.
    Unpack,
}
