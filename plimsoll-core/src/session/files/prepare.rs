use super::collect::Collection;
use super::copy::Inputs;
use crate::error::{Error, Result};
use crate::os::run_blocking;
use crate::request::{Access, Grant, GrantIndex, Input, Transfers};

/// Finds every mistake in a request's files that can be found before a sandbox is opened.
pub(crate) async fn prepare_transfers(
    transfers: Transfers,
    disk: u64,
    grants: &[Grant],
) -> Result<(Inputs, Collection)> {
    let Transfers { inputs, excludes, collects, into, room } = transfers;
    let touches_host =
        into.is_some() || inputs.iter().any(|input| matches!(input, Input::Host { .. }));
    let can_plant_links = grants.iter().any(|grant| grant.access() == Access::Writable);
    let grants = if touches_host && can_plant_links { grants.to_vec() } else { Vec::new() };
    let prepare = move || {
        let grants = GrantIndex::new(&grants);
        let inputs = Inputs::gather(inputs, &excludes, disk, &grants)?;
        Ok((inputs, Collection::new(&collects, into, room.unwrap_or(disk).min(disk), &grants)?))
    };
    let prepared = if touches_host { run_blocking(prepare).await } else { prepare() };
    prepared.map_err(Error::nothing_ran)
}
