//! A class's hosts and services. Secrets are fetched for each sandbox, so they can be rotated.

use std::path::PathBuf;

use plimsoll_core::{Error, Result};
use plimsoll_egress::{Egress, Service};

use crate::document::{Reading, Table, Value};
use crate::storage;

#[derive(Clone, Debug, Default)]
pub(crate) struct Reach {
    hosts: Option<Egress>,
    services: Vec<Declared>,
    uses_host_proxy: bool,
    /// For people.
    pub(super) terms: Vec<String>,
}

#[derive(Clone, Debug)]
struct Declared {
    name: String,
    service: Service,
    header: (String, String),
    secret: Option<Source>,
    ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug)]
enum Source {
    Variable(String),
    File(PathBuf),
}

impl Reach {
    pub(super) fn read(table: &mut Table<'_>) -> Reach {
        let mut reach = Reach::default();
        table.list("allow_hosts", |value| {
            let (hosts, host) = (reach.hosts.clone().unwrap_or_default(), value.text()?);
            reach.hosts = Some(hosts.allow_host(host).map_err(|error| error.to_string())?);
            reach.terms.push(format!("reaches {host}"));
            Ok(())
        });
        let mut all = Egress::new();
        reach.services = table
            .named("service", |name, value| {
                let Some(declared) =
                    value.table(|table| Declared::read(name, table, &mut reach.terms))?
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
        reach.uses_host_proxy = table.get("host_proxy", Value::flag).unwrap_or(false);
        if reach.uses_host_proxy {
            reach.terms.push("connects through the host's proxy".into());
        }
        reach
    }

    pub(super) fn secret_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.services.iter().filter_map(|declared| match &declared.secret {
            Some(Source::File(path)) => Some(path),
            _ => None,
        })
    }

    /// Without `secrets`, it has the same rules and calls nothing as anybody, so it has no use for the
    /// host's proxy either. It blocks.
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

impl Declared {
    fn read(name: &str, table: &mut Table<'_>, terms: &mut Vec<String>) -> Option<Declared> {
        fn told<T>(outcome: Result<T>) -> Reading<T> {
            outcome.map_err(|error| error.to_string())
        }
        let made = table.need("url", "`url = \"https://…\"`", |value| {
            Ok((told(Service::new(name, value.text()?))?, value.text()?))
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
                allowed.and_then(|(method, path)| told(service.clone().allow(method, path)));
            is_whole &= allowed.is_ok();
            service = allowed?;
            Ok(text)
        });
        service =
            table.get("max_calls", Value::count).into_iter().fold(service, Service::max_calls);
        service = table.get("variable", Value::text).into_iter().fold(service, Service::variable);

        let header = table.get("header", |value| {
            told(service.clone().secret(value.text()?, "", "x")).and(value.text())
        });
        let prefix = table.get("prefix", Value::text);
        let variable =
            table.get("secret_env", Value::text).map(|name| Source::Variable(name.into()));
        let file = table.get("secret_file", Value::path).map(Source::File);
        if variable.is_some() == file.is_some() && (file.is_some() || header.or(prefix).is_some()) {
            table.complain("give the header's secret in one of `secret_env` and `secret_file`");
        }
        let prefix = prefix.unwrap_or(if header.is_none() { "Bearer " } else { "" });
        let header = (header.unwrap_or("Authorization").into(), prefix.into());
        let ca_file = table.get("ca_file", Value::path);
        terms.push(format!(
            "calls {} through ${} with {}",
            made?.1,
            service.get_variable(),
            allowed.join(", ")
        ));
        is_whole.then(|| Declared {
            name: name.into(),
            service,
            header,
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
            service = service.secret(&self.header.0, &self.header.1, &secret)?;
        }
        self.ca_file.iter().try_fold(service, |service, path| service.trust(read(path)?))
    }
}
