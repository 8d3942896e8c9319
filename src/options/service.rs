use std::path::PathBuf;

use plimsoll_core::{Error, Result};
use plimsoll_egress::Service;
use serde::{Deserialize, Serialize};

/// An API that the code may call without holding its secret. The keys are those of a policy's service.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServiceOptions {
    url: String,
    allow: Vec<String>,
    secret: Option<String>,
    header: Option<String>,
    prefix: Option<String>,
    max_calls: Option<u32>,
    variable: Option<String>,
    ca_file: Option<PathBuf>,
}

impl ServiceOptions {
    /// It blocks if it has a `ca_file`.
    pub(super) fn service(&self, name: &str) -> Result<Service> {
        let mut service = Service::new(name, &self.url)?;
        for rule in &self.allow {
            let malformed = || {
                Error::invalid(format!(
                    "{rule:?} is no method and path, such as \"GET /contacts/*\""
                ))
            };
            let (method, path) = rule.trim().split_once(' ').ok_or_else(malformed)?;
            service = service.allow(method, path)?;
        }
        if let Some(secret) = &self.secret {
            let prefix = self.prefix.as_deref().unwrap_or(if self.header.is_none() {
                "Bearer "
            } else {
                ""
            });
            service = service.secret(
                self.header.as_deref().unwrap_or("Authorization"),
                prefix,
                secret,
            )?;
        }
        if let Some(count) = self.max_calls {
            service = service.max_calls(count);
        }
        if let Some(variable) = &self.variable {
            service = service.variable(variable);
        }
        if let Some(path) = &self.ca_file {
            let unreadable = |cause| Error::invalid(format!("cannot read {path:?}: {cause}"));
            service = service.trust(std::fs::read(path).map_err(unreadable)?)?;
        }
        Ok(service)
    }
}

impl std::fmt::Debug for ServiceOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ServiceOptions").field("url", &self.url).finish_non_exhaustive()
    }
}
