//! The flags that say what a sandbox is.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use plimsoll::assure::Policy;
use plimsoll::image::Store;
use plimsoll::{Danger, Error, Plimsoll, Result, Spec, Tier};
use plimsoll_core::internal::units;

#[derive(Args)]
pub(crate) struct SandboxOptions {
    /// The weakest wall to accept: process, container, kernel or vm [default: the class's, or container]
    #[arg(long, value_name = "TIER")]
    floor: Option<Tier>,
    /// Hold the run to a class of this policy, and log it
    #[arg(long, value_name = "FILE")]
    pub(crate) policy: Option<PathBuf>,
    /// The class of workload
    #[arg(long, value_name = "NAME", requires = "policy")]
    class: Option<String>,
    /// Use this backend and no other: process, container, gvisor or firecracker
    #[arg(long, value_name = "NAME")]
    backend: Option<String>,
    /// Show this stored image, instead of the host's programs
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// Opt in to something that weakens the wall, such as host-tmp
    #[arg(long, value_name = "NAME")]
    danger: Vec<Danger>,

    /// Let the code read a host folder or file, at the same path
    #[arg(long, value_name = "PATH", help_heading = "Grants")]
    ro: Vec<PathBuf>,
    /// Let the code read and change a host folder or file, at the same path
    #[arg(long, value_name = "PATH", help_heading = "Grants")]
    rw: Vec<PathBuf>,
    /// Make a path inside a grant look empty
    #[arg(long, value_name = "PATH", help_heading = "Grants")]
    hide: Vec<PathBuf>,
    /// Grant a Python interpreter or virtual environment, and put it first on PATH
    #[arg(long, value_name = "INTERPRETER", help_heading = "Grants")]
    python: Option<PathBuf>,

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
    pub(crate) fn plimsoll(&self) -> Result<Plimsoll> {
        let usual = if self.policy.is_some() { Tier::Process } else { Tier::Container };
        let mut builder = Plimsoll::builder(self.floor.unwrap_or(usual));
        if let Some(path) = &self.policy {
            let policy = Policy::load(path)?;
            let class = self.class.as_ref().and_then(|name| policy.class(name).ok());
            let floors = class.map(|class| class.floor().tier()).zip(self.floor);
            if let Some((floor, asked)) = floors.filter(|(floor, asked)| asked < floor) {
                crate::terminal::note(format!(
                    "--floor {asked} cannot lower the class's {floor} floor"
                ));
            }
            builder = builder.policy(&policy);
        }
        let Some(name) = &self.backend else { return Ok(builder.build()) };
        let backends = Plimsoll::built_in();
        match backends.iter().find(|backend| backend.name().eq_ignore_ascii_case(name)) {
            Some(backend) => Ok(builder.backend(backend.clone()).build()),
            None => {
                let names: Vec<_> = backends.iter().map(|backend| backend.name()).collect();
                Err(Error::invalid(format!(
                    "unknown backend {name:?}: use one of {}",
                    names.join(", ")
                )))
            }
        }
    }

    pub(crate) fn spec(&self) -> Result<Spec> {
        let mut spec = self.danger.iter().cloned().fold(Spec::new(), Spec::danger);
        spec = self.class.iter().fold(spec, Spec::class);
        spec = self.ro.iter().fold(spec, Spec::read_only);
        spec = self.rw.iter().fold(spec, Spec::writable);
        spec = self.hide.iter().fold(spec, Spec::hide);
        spec = self.python.iter().fold(spec, Spec::python);
        spec = self.memory.into_iter().fold(spec, Spec::memory);
        spec = self.tasks.into_iter().fold(spec, Spec::tasks);
        spec = self.disk.into_iter().fold(spec, Spec::disk);
        spec = self.cpu_time.into_iter().fold(spec, Spec::cpu_time);
        spec = self.cpus.into_iter().fold(spec, Spec::cpus);
        let image = self.image.as_ref().map(|name| Store::open_default()?.get(name)).transpose()?;
        Ok(image.into_iter().fold(spec, Spec::image))
    }

    /// What is allowed, but is probably a slip.
    pub(crate) fn doubts(&self) -> impl Iterator<Item = String> {
        let missing = self.hide.iter().filter(|path| !path.exists());
        missing
            .map(|path| format!("--hide {path:?} hides nothing: there is no such file or folder"))
    }
}
