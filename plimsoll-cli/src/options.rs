//! The flags that say what a sandbox is.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use plimsoll::assure::Policy;
use plimsoll::egress::Egress;
use plimsoll::image::Store;
use plimsoll::{Danger, Error, Result, Spec};
use plimsoll_core::internal::units;

use crate::os::split;
use crate::walls::Walls;

#[derive(Args)]
pub(crate) struct SandboxOptions {
    #[command(flatten)]
    pub(crate) walls: Walls,
    /// Show this stored image, instead of the host's programs
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// Set a variable. Nothing of this shell's environment gets in otherwise
    #[arg(long, value_name = "KEY=VALUE")]
    env: Vec<OsString>,
    /// Start in this granted host folder, instead of the empty working folder
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Opt in to something that weakens the wall, such as host-tmp
    #[arg(long, value_name = "NAME")]
    danger: Vec<Danger>,

    /// Let the code read a host folder or file, at the same path
    #[arg(long, value_name = "PATH", help_heading = "Grants")]
    ro: Vec<PathBuf>,
    /// Let the code read and change a host folder or file, at the same path
    #[arg(long, value_name = "PATH", help_heading = "Grants")]
    rw: Vec<PathBuf>,
    /// Make a path inside a grant look empty. It can be a glob, such as '.env*' or '**/*.pem'
    #[arg(long, value_name = "PATH", help_heading = "Grants")]
    hide: Vec<PathBuf>,
    /// Grant a Python interpreter or virtual environment, and put it first on PATH
    #[arg(long, value_name = "INTERPRETER", help_heading = "Grants")]
    python: Option<PathBuf>,
    /// Let the code reach this host, on ports 80 and 443 unless one is given. *.HOST is its subdomains
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Grants")]
    allow_host: Vec<String>,
    /// Reach those hosts through the proxy that this shell's http_proxy and https_proxy name
    #[arg(long, requires = "allow_host", help_heading = "Grants")]
    host_proxy: bool,

    /// Resident memory of all processes together [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size, help_heading = "Limits")]
    memory: Option<u64>,
    /// Processes and threads together [default: 256]
    #[arg(long, value_name = "COUNT", help_heading = "Limits")]
    tasks: Option<u32>,
    /// Scratch space [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size, help_heading = "Limits")]
    disk: Option<u64>,
    /// CPU time of all processes together
    #[arg(long, value_name = "TIME", value_parser = units::time, help_heading = "Limits")]
    cpu_time: Option<Duration>,
    /// How many CPUs to keep busy at most, such as 2 or 0.5
    #[arg(long, value_name = "COUNT", help_heading = "Limits")]
    cpus: Option<f64>,
}

impl SandboxOptions {
    pub(crate) fn spec(&self) -> Result<Spec> {
        let mut spec = self.danger.iter().cloned().fold(Spec::new(), Spec::danger);
        spec = self.walls.class.iter().fold(spec, Spec::class);
        spec = self.ro.iter().fold(spec, Spec::read_only);
        spec = self.rw.iter().fold(spec, Spec::writable);
        spec = self.hide.iter().fold(spec, Spec::hide);
        spec = self.python.iter().fold(spec, Spec::python);
        spec = self.memory.into_iter().fold(spec, Spec::memory);
        spec = self.tasks.into_iter().fold(spec, Spec::tasks);
        spec = self.disk.into_iter().fold(spec, Spec::disk);
        spec = self.cpu_time.into_iter().fold(spec, Spec::cpu_time);
        spec = self.cpus.into_iter().fold(spec, Spec::cpus);
        for setting in &self.env {
            let (name, value) = split(setting).ok_or_else(|| {
                Error::invalid(format!("--env {setting:?} has no value: write it as KEY=VALUE"))
            })?;
            spec = spec.env(name, value);
        }
        if let Some(cwd) = &self.cwd {
            let real = cwd.canonicalize().or_else(|_| std::path::absolute(cwd));
            spec = spec.cwd(real.map_err(|e| Error::invalid(format!("--cwd {cwd:?}: {e}")))?);
        }
        if !self.allow_host.is_empty() {
            let egress =
                self.allow_host.iter().try_fold(Egress::new(), |all, host| all.allow_host(host))?;
            spec = spec.network(if self.host_proxy { egress.host_proxy()? } else { egress });
        }
        let image = self.image.as_ref().map(|name| Store::open_default()?.get(name)).transpose()?;
        Ok(image.into_iter().fold(spec, Spec::image))
    }

    /// What the code is granted, for a model to read.
    pub(crate) fn terms(&self) -> Result<Vec<String>> {
        let mut terms = match (&self.walls.policy, &self.walls.class) {
            (Some(policy), Some(class)) => Policy::load(policy)?.class(class)?.terms().to_vec(),
            (Some(_), None) => {
                return Err(Error::invalid("under a policy, name a class with --class"));
            }
            _ => Vec::new(),
        };
        for (verb, paths) in [("reads", &self.ro), ("writes", &self.rw)] {
            terms.extend(
                paths
                    .iter()
                    .flat_map(std::path::absolute)
                    .map(|path| format!("{verb} {}", path.display())),
            );
        }
        terms.extend(self.allow_host.iter().map(|host| format!("reaches {host}")));
        Ok(terms)
    }
}
