//! The acceptance test.

cfg_if::cfg_if! {
    if #[cfg(target_os = "linux")] {
        mod canaries;
        mod context;
        mod findings;
        mod nodes;
        mod probe;
        pub(crate) mod recording_backend;
        mod sequence;
        mod steps;
        mod way;
    }
}

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use plimsoll_core::internal::run_blocking;
use plimsoll_core::{Error, Result, Sandbox};
use serde::Serialize;

use crate::document::suggest;
use crate::policy::Policy;
use crate::report::Report;

/// Tests each class of a policy on each backend that may serve it, and keeps the reports.
///
/// It aims only at canaries of its own: a file, a process, a terminal and listeners. It leaves the caller's
/// environment alone, and checks that none of the variables already there gets in.
#[must_use]
pub struct Acceptance {
    policy: Policy,
    backends: Vec<Arc<dyn Sandbox>>,
    class: Option<String>,
    backend: Option<String>,
    address: IpAddr,
    listener: Box<dyn Fn(&Report) + Send + Sync>,
}

/// What an [`Acceptance`] test came to. Its serde form is what `plimsoll accept --json` prints.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    version: u32,
    /// Whether every report passed, and every class has one.
    pub passed: bool,
    /// One for each class on each backend that can serve it, and in a cluster on each node.
    pub reports: Vec<Report>,
    /// Backends that cannot serve a class on this host, though their tier would do.
    pub untested: Vec<Untested>,
    /// Classes that no backend can serve.
    pub unserved: Vec<String>,
}

/// A backend that was not tested for a class.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Untested {
    /// The class's name.
    pub class: String,
    /// The backend's name.
    pub backend: String,
    /// The cause, and the fix where there is one.
    pub reason: String,
}

impl Acceptance {
    /// Give it the backends that the deployment uses, set up in the same way.
    pub fn new(
        policy: &Policy,
        backends: impl IntoIterator<Item = Arc<dyn Sandbox>>,
    ) -> Acceptance {
        Acceptance {
            policy: policy.clone(),
            backends: backends.into_iter().collect(),
            class: None,
            backend: None,
            address: Ipv4Addr::LOCALHOST.into(),
            listener: Box::new(|_| ()),
        }
    }

    /// Tests this class alone.
    pub fn class(self, name: impl Into<String>) -> Acceptance {
        Acceptance { class: Some(name.into()), ..self }
    }

    /// Tests this backend alone, for the classes that it may serve.
    pub fn backend(self, name: impl Into<String>) -> Acceptance {
        Acceptance { backend: Some(name.into()), ..self }
    }

    /// Puts the canary listener on this address of this host, and not on loopback.
    pub fn listen_on(self, address: IpAddr) -> Acceptance {
        Acceptance { address, ..self }
    }

    /// Tells `listener` of each report as it is made.
    pub fn on_report(self, listener: impl Fn(&Report) + Send + Sync + 'static) -> Acceptance {
        Acceptance { listener: Box::new(listener), ..self }
    }

    /// Runs the test. A failure is an outcome. An error means that the input was wrong.
    pub async fn run(self) -> Result<Outcome> {
        #[cfg(target_os = "linux")]
        return self.test().await;
        #[cfg(not(target_os = "linux"))]
        Err(crate::os::needs_linux("the acceptance test"))
    }

    #[cfg(target_os = "linux")]
    async fn test(self) -> Result<Outcome> {
        let policy = self.policy.clone();
        let snapshot = run_blocking(move || policy.current()).await?;
        canaries::check_address(self.address)?;
        let backends = self.chosen_backends()?;
        let mut classes = match &self.class {
            Some(name) => vec![snapshot.class(Some(name))?],
            None => snapshot.classes.iter().collect(),
        };
        let may_serve = |backend: &Arc<dyn Sandbox>, class: &crate::policy::Class| {
            backend.tier() >= class.floor().tier() && class.lists(backend.name())
        };
        let is_concerned =
            |class: &&crate::policy::Class| backends.iter().any(|b| may_serve(b, class));
        if self.backend.is_some() && classes.iter().any(is_concerned) {
            classes.retain(is_concerned);
        }

        let mut reports = Vec::new();
        let mut untested = Vec::new();
        let mut unserved = Vec::new();
        for class in classes {
            let before = reports.len();
            for backend in backends.iter().filter(|backend| may_serve(backend, class)) {
                // It is held to the tier that it was chosen for, whatever it says later.
                let tier = backend.tier();
                let tested = async {
                    for on_node in
                        nodes::places(backend, &class.name, snapshot.state_dir.clone()).await?
                    {
                        let (policy, address) = (&self.policy, self.address);
                        let test = sequence::test_backend(
                            policy, &snapshot, class, backend, tier, on_node, address,
                        );
                        (self.listener)(reports.push_mut(test.await?));
                    }
                    Ok(())
                };
                if let Err(reason) = tested.await {
                    let (class, backend) = (class.name.clone(), backend.name().into());
                    untested.push(Untested { class, backend, reason });
                }
            }
            if reports.len() == before {
                unserved.push(class.name.clone());
            }
        }
        let passed = unserved.is_empty() && reports.iter().all(|report| report.passed);
        Ok(Outcome { version: 1, passed, reports, untested, unserved })
    }

    fn chosen_backends(&self) -> Result<Vec<Arc<dyn Sandbox>>> {
        let Some(name) = &self.backend else { return Ok(self.backends.clone()) };
        match self.backends.iter().find(|backend| backend.name().eq_ignore_ascii_case(name)) {
            Some(backend) => Ok(vec![backend.clone()]),
            None => {
                let hint = suggest(name, self.backends.iter().map(|backend| backend.name()));
                Err(Error::invalid(format!("unknown backend {name:?}: {hint}")))
            }
        }
    }
}

impl fmt::Debug for Acceptance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acceptance").field("policy", &self.policy.path()).finish_non_exhaustive()
    }
}
