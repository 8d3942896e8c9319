//! Files into and out of a sandbox's working folder.

mod collect;
mod copy;
mod pattern;
mod prepare;
mod transfer;

pub(crate) use collect::Collection;
pub(crate) use copy::check_fits;
pub(crate) use prepare::prepare_transfers;
pub(crate) use transfer::WorkingFolder;
