//! One sandbox that waits, and whether it is still what a launch would give.

use std::sync::Arc;

use tokio::time::Instant;

use super::config::PoolConfig;
use crate::error::Result;
use crate::hooks::SandboxAudit;
use crate::launch::{Launched, Launcher, admit, admit_node, check_grants_are_live, file_ids};
use crate::os::FileId;
use crate::request::Spec;
use crate::resolve::Resolved;
use crate::session::ReadySandbox;
use crate::session::cells::Interpreter;

pub(crate) struct WarmSandbox {
    pub(crate) sandbox: ReadySandbox,
    spec: Resolved,
    /// Of the files that its backend declared.
    file_ids: Vec<FileId>,
    pub(crate) memory: u64,
    since: Instant,
}

impl WarmSandbox {
    /// The spec is resolved anew each time, since the policy and the host's paths may have changed. The memory is
    /// measured unless it is `known`.
    pub(crate) async fn make(
        launcher: &Launcher,
        spec: &Spec,
        config: &PoolConfig,
        known: Option<u64>,
    ) -> Result<WarmSandbox> {
        let pending = launcher.begin(spec.clone()).await?;
        let spec = pending.resolve().await?;
        let launched = pending.launch(&spec).await?;
        let mut interpreters = [None, None];
        let prepared = async {
            check_grants_are_live(&spec, launched.backend.name(), &*launched.instance, "pool")?;
            for (language, modules) in &config.interpreters {
                let started = Interpreter::warm(&*launched.instance, *language, &spec, modules);
                interpreters[*language as usize] = Some(started.await?);
            }
            let memory = match known {
                Some(memory) => {
                    launched.instance.park_unmeasured().await;
                    memory
                }
                None => launched.instance.park().await.unwrap_or(spec.limits.memory()),
            };
            file_ids(&launched.declared).await.map(|file_ids| (memory, file_ids))
        };
        match prepared.await {
            Ok((memory, file_ids)) => {
                let sandbox = ReadySandbox { launched, interpreters, pool_guard: None };
                Ok(WarmSandbox { sandbox, spec, file_ids, memory, since: Instant::now() })
            }
            Err(error) => {
                pending.observers.closed(launched.instance.close().await);
                Err(error.nothing_ran())
            }
        }
    }

    /// Its view of the host's programs is as old as it is.
    pub(crate) fn is_too_old(&self) -> bool {
        self.since.elapsed().as_secs() > 600
    }

    /// Passes the checks of a launch again, but for the launch itself, and starts its clocks.
    pub(crate) async fn revalidate(
        &self,
        spec: &Resolved,
        audit: Option<&Arc<dyn SandboxAudit>>,
    ) -> bool {
        let Launched { backend, declared, instance, .. } = &self.sandbox.launched;
        !self.is_too_old()
            && self.spec.is_same_sandbox(spec)
            && admit(spec, backend, audit).await.is_ok_and(|today| today == *declared)
            && admit_node(instance.boundary(), audit).await.is_ok()
            && file_ids(declared).await.is_ok_and(|today| today == self.file_ids)
            && self.sandbox.interpreters.iter().flatten().all(Interpreter::is_alive)
            && instance.unpark().await
    }
}
