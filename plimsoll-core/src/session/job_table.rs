//! A session's jobs, as far as a fork needs to know them.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, Weak};

use super::child::Child;
use super::job::{Job, JobOutput};
use super::network::Connector;
use crate::error::Result;
use crate::isolation::Control;
use crate::os::lock;
use crate::request::Command;

#[derive(Default)]
pub(super) struct JobTable {
    started: Mutex<Vec<StartedJob>>,
    /// The jobs that came with a fork.
    copies: Mutex<Vec<Job>>,
    /// The controls that its commands have needed so far.
    pub(super) used: Mutex<BTreeSet<Control>>,
}

#[derive(Clone)]
pub(super) struct StartedJob {
    pub(super) id: u64,
    /// As it was asked for, before its class filled it in.
    pub(super) command: Command,
    output: Weak<JobOutput>,
}

impl JobTable {
    pub(super) fn add(
        &self,
        mut child: Child,
        mut command: Command,
        connector: Connector,
    ) -> Result<Job> {
        if command.get_tty().is_none() && !command.keeps_stdin_open {
            drop(child.stdin());
        }
        command.stdin = None;
        let job = Job::new(child, command.get_tty(), connector)?;
        let mut started = lock(&self.started);
        started.retain(StartedJob::is_running);
        started.push(StartedJob { id: job.id(), command, output: Arc::downgrade(&job.output) });
        Ok(job)
    }

    pub(super) fn add_copy(
        &self,
        child: Child,
        original: &StartedJob,
        connector: Connector,
    ) -> Result<()> {
        let job = self.add(child, original.command.clone(), connector)?;
        lock(&self.copies).push(job);
        Ok(())
    }

    pub(super) fn running(&self) -> Vec<StartedJob> {
        lock(&self.started).iter().filter(|job| job.is_running()).cloned().collect()
    }

    pub(super) fn copy_of(&self, id: u64) -> Option<Job> {
        lock(&self.copies).iter().find(|job| job.id() == id).map(Job::share)
    }
}

impl StartedJob {
    fn is_running(&self) -> bool {
        self.output.upgrade().is_some_and(|output| output.result.get().is_none())
    }
}
