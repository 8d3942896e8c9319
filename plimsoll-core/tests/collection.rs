//! A collection ends, even if the sandbox answers each request as slowly as it may.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::backend::{Admitted, Exit, Instance, Name, Process, async_trait};
use plimsoll_core::{
    Boundary, Command, Entry, EntryKind, Output, Request, Result, Runner, Sandbox, Termination,
    Tier,
};

/// It runs nothing, and stands for no wall. Each of its folders holds ten more.
struct Endless(Boundary);

fn endless() -> Endless {
    Endless(Boundary::new(Tier::Process, "none"))
}

#[async_trait]
impl Sandbox for Endless {
    fn name(&self) -> &str {
        "endless"
    }

    fn tier(&self) -> Tier {
        Tier::Process
    }

    async fn declare(&self) -> Result<Boundary> {
        Ok(self.0.clone())
    }

    async fn open(&self, _: Admitted) -> Result<Box<dyn Instance>> {
        Ok(Box::new(endless()))
    }
}

#[async_trait]
impl Instance for Endless {
    fn boundary(&self) -> &Boundary {
        &self.0
    }

    async fn spawn(&self, _: &Command) -> Result<Box<dyn Process>> {
        Ok(Box::new(endless()))
    }

    async fn list(&self, folder: &Name) -> Result<Vec<Entry>> {
        tokio::time::sleep(Duration::from_secs(29)).await;
        let name = |number: u8| Name::new(folder.as_path().join(number.to_string()));
        (0..10).map(|number| Ok(Entry::new(name(number)?, EntryKind::Folder))).collect()
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Process for Endless {
    async fn write(&self, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn close_stdin(&self) {}

    async fn read(&self) -> Option<Output> {
        None
    }

    async fn wait(&self) -> Exit {
        Termination::Exited { code: 0 }.into()
    }

    fn kill(&self) {}
}

#[tokio::test(start_paused = true)]
async fn a_slow_collection_stops_and_says_so() {
    let runner = Runner::new(Tier::Process).backend(Arc::new(endless()));
    let began = tokio::time::Instant::now();
    let result = runner.run(Request::new("any").collect("**")).await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 402);
    assert!(result.success() && result.uncollected()[0].reason.contains("stopped after 6m 42s"));
}
