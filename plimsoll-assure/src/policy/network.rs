//! A class's hosts and services. Secrets are fetched for each sandbox, so they can be rotated.

use std::path::PathBuf;

use plimsoll_core::{Error, Result};
use plimsoll_egress::{Egress, Service};

use crate::document::{Parsed, Table, Value};
use crate::storage;

#[derive(Clone, Debug, Default)]
pub(crate) struct NetworkRules {
    hosts: Option<Egress>,
    services: Vec<DeclaredService>,
    uses_host_proxy: bool,
    /// For people.
    pub(super) terms: Vec<String>,
    /// What those leave out, to tell whether the rules have changed.
    pub(super) details: Vec<String>,
}

#[derive(Clone, Debug)]
struct DeclaredService {
    name: String,
    service: Service,
    header: String,
    /// What comes before the secret in the header, such as `Bearer `.
    prefix: String,
    secret: Option<Source>,
    ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug)]
enum Source {
    Variable(String),
    File(PathBuf),
}

impl NetworkRules {
    pub(super) fn read(table: &mut Table<'_>) -> NetworkRules {
        let mut network = NetworkRules::default();
        table.list("allow_hosts", |value| {
            let hosts = network.hosts.clone().unwrap_or_default();
            let host = value.text()?;
            network.hosts = Some(hosts.allow_host(host).map_err(|error| error.to_string())?);
            network.terms.push(format!("reaches {host}"));
            Ok(())
        });
        let mut all = Egress::new();
        network.services = table
            .named("service", |name, value| {
                let Some(declared) =
                    value.table(|table| DeclaredService::read(name, table, &mut network))?
                else {
                    return Ok(None);
                };
                all = all
                    .clone()
                    .service(declared.service.clone())
                    .map_err(|error| error.to_string())?;
                Ok(Some(declared))
            })
            .into_iter()
            .flatten()
            .collect();
        network.uses_host_proxy = table.get("host_proxy", Value::flag).unwrap_or(false);
        if network.uses_host_proxy {
            network.terms.push("connects through the host's proxy".into());
        }
        network
    }

    pub(super) fn secret_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.services.iter().filter_map(|declared| match &declared.secret {
            Some(Source::File(path)) => Some(path),
            _ => None,
        })
    }

    /// Without `secrets`, the rules are the same, but no credential is read and the host's proxy is not
    /// used. It blocks.
    pub(super) fn egress(&self, secrets: bool) -> Result<Option<Egress>> {
        let mut egress = self.hosts.clone();
        for declared in &self.services {
            let service = if secrets { declared.complete()? } else { declared.service.clone() };
            egress = Some(egress.unwrap_or_default().service(service)?);
        }
        match egress {
            Some(egress) if secrets && self.uses_host_proxy => egress.host_proxy().map(Some),
            other => Ok(other),
        }
    }
}

impl DeclaredService {
    fn read(
        name: &str,
        table: &mut Table<'_>,
        network: &mut NetworkRules,
    ) -> Option<DeclaredService> {
        fn as_parsed<T>(outcome: Result<T>) -> Parsed<T> {
            outcome.map_err(|error| error.to_string())
        }
        let made = table.need("url", "`url = \"https://…\"`", |value| {
            Ok((as_parsed(Service::new(name, value.text()?))?, value.text()?))
        });
        // A stand-in lets the other keys be checked all the same.
        let mut service =
            made.clone().map(|(service, _)| service).or(Service::new("a", "https://a").ok())?;
        let mut is_whole = made.is_some();
        let allowed = table.list("allow", |value| {
            let text = value.text()?.trim();
            let allowed = text
                .split_once(' ')
                .ok_or("write a method and a path, such as \"GET /contacts/*\"".into());
            let allowed =
                allowed.and_then(|(method, path)| as_parsed(service.clone().allow(method, path)));
            is_whole &= allowed.is_ok();
            service = allowed?;
            Ok(text)
        });
        let max_calls = table.get("max_calls", Value::count);
        if let Some(count) = max_calls {
            service = service.max_calls(count);
        }
        if let Some(name) = table.get("variable", Value::text) {
            service = service.variable(name);
        }

        let header = table.get("header", |value| {
            as_parsed(service.clone().secret(value.text()?, "", "x")).and(value.text())
        });
        let prefix = table.get("prefix", Value::text);
        let variable =
            table.get("secret_env", Value::text).map(|name| Source::Variable(name.into()));
        let file = table.get("secret_file", Value::path).map(Source::File);
        if variable.is_some() == file.is_some() && (file.is_some() || header.or(prefix).is_some()) {
            table.report_error("give the header's secret in one of `secret_env` and `secret_file`");
        }
        let prefix = prefix.unwrap_or(if header.is_none() { "Bearer " } else { "" });
        let header = header.unwrap_or("Authorization");
        let ca_file = table.get("ca_file", Value::path);
        network
            .details
            .push(format!("{:?}", (name, max_calls, header, prefix, &variable, &file, &ca_file)));
        network.terms.push(format!(
            "calls {} through ${} with {}",
            made?.1,
            service.get_variable(),
            allowed.join(", ")
        ));
        is_whole.then(|| DeclaredService {
            name: name.into(),
            service,
            header: header.into(),
            prefix: prefix.into(),
            secret: variable.or(file),
            ca_file,
        })
    }

    fn complete(&self) -> Result<Service> {
        let lacks =
            |what: String| Error::invalid(format!("the service {:?} needs {what}", self.name));
        let read = |path: &PathBuf| {
            storage::read_text(path).map_err(|cause| lacks(format!("{path:?}: {cause}")))
        };
        let mut service = self.service.clone();
        if let Some(source) = &self.secret {
            let secret = match source {
                Source::File(path) => read(path)?,
                Source::Variable(name) => std::env::var(name)
                    .map_err(|_| lacks(format!("its secret in {name}, which is not set")))?,
            };
            service = service.secret(&self.header, &self.prefix, &secret)?;
        }
        if let Some(path) = &self.ca_file {
            service = service.trust(read(path)?)?;
        }
        Ok(service)
    }
}
