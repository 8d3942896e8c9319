//! Finds what the caller's own toolchains need from the host.
//!
//! A package cache is never writable, since the host would later run what the code put there. Package managers
//! cannot add to a cache that they only read. So a sandbox uses the caller's while it is offline, and with a
//! network it fills one of its own.

mod install;
mod languages;

use super::host_program::HostPrograms;
use super::python::grant_python;
use crate::error::{Error, Result, Setting};
use crate::isolation::{Note, NoteKind};
use crate::message;
use crate::request::{Access, Grant, GrantIndex, Toolchain};
pub(super) use install::Install;

/// Adds its rules to `grants`. Where the caller has a rule, that one holds.
pub(super) fn grant_toolchain(
    toolchain: Toolchain,
    grants: &mut Vec<Grant>,
    inherited: &[Grant],
) -> Result<Install> {
    let programs = HostPrograms::outside(&[inherited, grants].concat());
    let mut install = languages::find(toolchain, &programs).map_err(|program| {
        Error::invalid_setting(message![
            Setting::TOOLCHAIN,
            format!(" {toolchain} finds no {program} on the caller's PATH, outside the folders that the code can write to: "),
            "install it, or add its folder to PATH"
        ])
    })?;
    if toolchain == Toolchain::Python {
        install.bins.insert(0, grant_python(&install.program, grants)?);
    }
    for path in install.paths.iter().chain(&install.caches) {
        let Ok(real) = path.canonicalize() else { continue };
        let access = GrantIndex::new(grants).access_at(&real).unwrap_or(Access::ReadOnly);
        grants.extend(Grant::resolve(path, access)?);
    }
    Ok(install)
}

pub(super) fn describe(toolchain: Toolchain, install: &Install, has_network: bool) -> Note {
    let mut text = format!("the {toolchain} toolchain is {:?}, read-only", install.program);
    match install.caches.iter().find(|cache| cache.exists()) {
        Some(_) if has_network => text += ". It downloads packages into the sandbox's own HOME",
        Some(cache) => text += &format!(". It works offline, from {cache:?}"),
        None => {}
    }
    if let Some(path) = &install.withheld {
        text += &format!(". {path:?} is left out, since it may hold credentials");
    }
    Note::new(NoteKind::CHOSEN, text)
}
