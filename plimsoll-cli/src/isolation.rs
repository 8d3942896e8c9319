//! The flags that choose the floor, the policy and the backend.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use plimsoll::assure::Policy;
use plimsoll::{Builder, Error, Observer, Plimsoll, Result, Tier};

use crate::backends::BackendOptions;

#[derive(Args)]
pub(crate) struct IsolationOptions {
    /// The weakest wall to accept: process, container, kernel or vm [default: the class's, or container]
    #[arg(long, value_name = "TIER")]
    floor: Option<Tier>,
    /// Hold the run to a class of this policy, and log it
    #[arg(long, value_name = "FILE")]
    pub(crate) policy: Option<PathBuf>,
    /// The class of workload
    #[arg(long, value_name = "NAME", requires = "policy")]
    pub(crate) class: Option<String>,
    #[command(flatten)]
    pub(crate) backends: BackendOptions,
}

/// Says so when a sandbox leaves something behind on the host.
struct TeardownReporter;

impl Observer for TeardownReporter {
    fn teardown_failed(&self, error: &Error) {
        crate::terminal::note(format!("{error}. The next run tries again"));
    }
}

impl IsolationOptions {
    /// `default_floor` is the floor without `--floor` or a policy.
    pub(crate) fn plimsoll(&self, default_floor: Tier) -> Result<Plimsoll> {
        let default_floor = if self.policy.is_some() { Tier::Process } else { default_floor };
        let mut builder = Plimsoll::builder(self.floor.unwrap_or(default_floor))
            .observer(Arc::new(TeardownReporter));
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
        Ok(self.backends.chosen()?.into_iter().fold(builder, Builder::backend).build())
    }
}
