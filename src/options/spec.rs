use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use plimsoll_core::{
    Danger, Error, Explain, PortMapping, Result, Setting, Spec, Tier, Toolchain, message,
};
use plimsoll_egress::Egress;
use plimsoll_image::Store;
use serde::{Deserialize, Serialize};

use super::forms;
use super::service::ServiceOptions;

/// What a sandbox is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
#[serde(default, deny_unknown_fields)]
pub struct SpecOptions {
    /// The floor to raise the runner's to.
    #[cfg_attr(feature = "clap", arg(skip))]
    pub floor: Option<Tier>,
    /// The class of workload.
    #[cfg_attr(feature = "clap", arg(skip))]
    pub class: Option<String>,
    /// How long a session may go without a call.
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(with = "forms::time")]
    pub idle_timeout: Option<Duration>,
    /// How long a session may last.
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(with = "forms::time")]
    pub lifetime: Option<Duration>,

    /// Show this stored image, instead of the host's programs
    #[cfg_attr(feature = "clap", arg(long, value_name = "REF"))]
    pub image: Option<String>,
    /// Let the code change the image's files. The changes count against --disk, and end with the sandbox
    #[cfg_attr(feature = "clap", arg(long))]
    pub writable_root: bool,
    /// Run as root, or as another user of the sandbox. It gives no further right outside
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME[:GROUP]"))]
    pub user: Option<String>,
    /// Start with the files of this stored snapshot, on its image
    #[cfg_attr(feature = "clap", arg(long, value_name = "ID"))]
    pub snapshot: Option<String>,
    /// Set a variable, or pass this shell's on. Nothing of its environment gets in otherwise
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME[=VALUE]", value_parser = forms::variable_parser()))]
    #[serde(with = "forms::variables")]
    pub env: Vec<(OsString, OsString)>,
    /// Start in this granted host folder, instead of the empty working folder
    #[cfg_attr(feature = "clap", arg(long, value_name = "DIR"))]
    pub cwd: Option<PathBuf>,
    /// Add a label, such as user=ada, to the result and the audit log. The code does not see it
    #[cfg_attr(feature = "clap", arg(long = "label", value_name = "NAME=VALUE", value_parser = forms::labels::parse))]
    #[serde(with = "forms::labels")]
    pub labels: Vec<(String, String)>,
    /// Opt in to something that weakens the wall, such as host-tmp
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"))]
    #[serde(deserialize_with = "forms::parse_each")]
    pub danger: Vec<Danger>,

    /// If the program fails, say what the wall denied it. With =model, the notes do not tell what the host has
    #[cfg_attr(feature = "clap", arg(long, value_name = "READER", num_args = 0..=1, require_equals = true, default_missing_value = "caller"))]
    #[serde(deserialize_with = "forms::explain")]
    pub explain: Option<Explain>,

    /// Work on this folder: writable and the place to start, with git's hooks read-only and secret files hidden
    #[cfg_attr(feature = "clap", arg(long, value_name = "DIR", help_heading = "Grants"))]
    pub project: Option<PathBuf>,
    /// Grant your own rust, node, python, go or java, with its package cache and without its credentials
    #[cfg_attr(
        feature = "clap",
        arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Grants")
    )]
    #[serde(deserialize_with = "forms::parse_each")]
    pub toolchain: Vec<Toolchain>,
    /// Let the code read a host folder or file, at the same path
    #[cfg_attr(feature = "clap", arg(long, value_name = "PATH", help_heading = "Grants"))]
    pub ro: Vec<PathBuf>,
    /// Let the code read and change a host folder or file, at the same path
    #[cfg_attr(feature = "clap", arg(long, value_name = "PATH", help_heading = "Grants"))]
    pub rw: Vec<PathBuf>,
    /// Make a path inside a grant look empty. It can be a glob, such as '.env*' or '**/*.pem'
    #[cfg_attr(feature = "clap", arg(long, value_name = "PATH", help_heading = "Grants"))]
    pub hide: Vec<PathBuf>,
    /// Grant a Python interpreter or virtual environment, and put it first on PATH
    #[cfg_attr(feature = "clap", arg(long, value_name = "INTERPRETER", help_heading = "Grants"))]
    pub python: Option<PathBuf>,
    /// Let the code reach this host, on ports 80 and 443 unless one is given. *.HOST is its subdomains
    #[cfg_attr(feature = "clap", arg(long, value_name = "HOST[:PORT]", help_heading = "Grants"))]
    pub allow_host: Vec<String>,
    /// Reach those hosts through the proxy that this shell's http_proxy and https_proxy name
    #[cfg_attr(feature = "clap", arg(long, requires = "allow_host", help_heading = "Grants"))]
    pub host_proxy: bool,
    /// The APIs that the code may call, by name.
    #[cfg_attr(feature = "clap", arg(skip))]
    pub services: BTreeMap<String, ServiceOptions>,
    /// Listen on this host's 127.0.0.1, or on ADDRESS, for a port of the sandbox. HOST_PORT 0 is any free one
    #[cfg_attr(
        feature = "clap",
        arg(long, value_name = "[[ADDRESS:]HOST_PORT:]PORT", help_heading = "Grants")
    )]
    pub publish: Vec<PortMapping>,

    /// Resident memory of all processes together [default: 1GiB]
    #[cfg_attr(feature = "clap", arg(long, value_name = "SIZE", value_parser = forms::parse_size, help_heading = "Limits"))]
    #[serde(with = "forms::size")]
    pub memory: Option<u64>,
    /// Processes and threads together [default: 256]
    #[cfg_attr(feature = "clap", arg(long, value_name = "COUNT", help_heading = "Limits"))]
    pub tasks: Option<u32>,
    /// Scratch space [default: 1GiB]
    #[cfg_attr(feature = "clap", arg(long, value_name = "SIZE", value_parser = forms::parse_size, help_heading = "Limits"))]
    #[serde(with = "forms::size")]
    pub disk: Option<u64>,
    /// Keep scratch space on the host's disk, where it does not count against --memory
    #[cfg_attr(feature = "clap", arg(long, help_heading = "Limits"))]
    pub scratch_on_disk: bool,
    /// CPU time of all processes together
    #[cfg_attr(feature = "clap", arg(long, value_name = "TIME", value_parser = forms::parse_time, help_heading = "Limits"))]
    #[serde(with = "forms::time")]
    pub cpu_time: Option<Duration>,
    /// How many CPUs to keep busy at most, such as 2 or 0.5
    #[cfg_attr(feature = "clap", arg(long, value_name = "COUNT", help_heading = "Limits"))]
    pub cpus: Option<f64>,
}

impl SpecOptions {
    /// Whether [`spec`](SpecOptions::spec) has to read the host's files.
    pub fn blocks(&self) -> bool {
        self.image.is_some()
            || self.snapshot.is_some()
            || self.cwd.is_some()
            || !self.services.is_empty()
    }

    /// The spec that these options describe.
    pub fn spec(&self) -> Result<Spec> {
        let mut spec = self.danger.iter().cloned().fold(Spec::new(), Spec::danger);
        if let Some(floor) = self.floor {
            spec = spec.floor(floor);
        }
        if let Some(time) = self.idle_timeout {
            spec = spec.idle_timeout(time);
        }
        if let Some(time) = self.lifetime {
            spec = spec.lifetime(time);
        }
        if let Some(class) = &self.class {
            spec = spec.class(class);
        }
        spec = self.labels.iter().fold(spec, |spec, (name, value)| spec.label(name, value));
        spec = self.ro.iter().fold(spec, Spec::read_only);
        spec = self.rw.iter().fold(spec, Spec::writable);
        spec = self.hide.iter().fold(spec, Spec::hide);
        spec = self.publish.iter().copied().fold(spec, Spec::publish);
        if let Some(python) = &self.python {
            spec = spec.python(python);
        }
        spec = self.project.iter().fold(spec, Spec::project);
        spec = self.toolchain.iter().copied().fold(spec, Spec::toolchain);
        spec = self.explain.into_iter().fold(spec, Spec::explain);
        if let Some(memory) = self.memory {
            spec = spec.memory(memory);
        }
        if let Some(tasks) = self.tasks {
            spec = spec.tasks(tasks);
        }
        if let Some(disk) = self.disk {
            spec = spec.disk(disk);
        }
        if self.scratch_on_disk {
            spec = spec.scratch_on_disk();
        }
        if let Some(cpu_time) = self.cpu_time {
            spec = spec.cpu_time(cpu_time);
        }
        if let Some(cpus) = self.cpus {
            spec = spec.cpus(cpus);
        }
        for (name, value) in &self.env {
            spec = spec.env(name, value);
        }
        if let Some(cwd) = &self.cwd {
            let real = cwd.canonicalize().or_else(|_| std::path::absolute(cwd));
            spec = spec.cwd(real.map_err(|e| {
                Error::invalid_setting(message![Setting::CWD, format!(" {cwd:?}: {e}")])
            })?);
        }
        if !self.allow_host.is_empty() || !self.services.is_empty() {
            let mut egress =
                self.allow_host.iter().try_fold(Egress::new(), |all, host| all.allow_host(host))?;
            for (name, options) in &self.services {
                egress = egress.service(options.service(name)?)?;
            }
            spec = spec.network(if self.host_proxy { egress.host_proxy()? } else { egress });
        }
        if let Some(name) = &self.image {
            spec = spec.image(Store::open_default()?.get(name)?);
        }
        if self.writable_root {
            spec = spec.writable_root();
        }
        if let Some(name) = &self.user {
            spec = spec.user(name);
        }
        if let Some(id) = &self.snapshot {
            spec = spec.snapshot(Store::open_default()?.snapshot(id)?);
        }
        Ok(spec)
    }
}
