use std::sync::Arc;

use plimsoll_core::{Error, Result, Sandbox};

/// The one of `backends` that has this name, in any letter case.
pub fn backend(name: &str, backends: Vec<Arc<dyn Sandbox>>) -> Result<Arc<dyn Sandbox>> {
    match backends.iter().find(|backend| backend.name().eq_ignore_ascii_case(name)) {
        Some(backend) => Ok(backend.clone()),
        None => {
            let names: Vec<_> = backends.iter().map(|backend| backend.name()).collect();
            Err(Error::invalid(format!(
                "unknown backend {name:?}: use one of {}",
                names.join(", ")
            )))
        }
    }
}
