//! A third party's backend, on bubblewrap, written against the public API alone.
//!
//! `cargo run --example backend`. It needs `bwrap` and `/usr/bin/python3`. It is for reading, and not for use: it has no seccomp
//! filter and no limits, and says so.
#![allow(clippy::print_stdout, reason = "an example shows what it does")]

mod command;
mod wall;

use std::time::Duration;

use plimsoll::{Cell, Control, Floor, Plimsoll, Request, Spec, Termination, Tier};

#[tokio::main]
async fn main() -> plimsoll::Result<()> {
    let sandbox = Plimsoll::builder(Tier::Container).backend(wall::Bubblewrap).build();
    let sh = |script| Request::new("sh").args(["-c", script]);

    let result = sandbox.run(sh("tr a-z A-Z; hostname").stdin("inside\n")).await?;
    println!(
        "{:?} on {}, at the {} tier",
        result.stdout_text(),
        result.runtime_version(),
        result.tier()
    );
    assert_eq!(result.stdout_text(), "INSIDE\nbubble\n");

    // Core gives any backend deadlines, sessions and cells.
    let slow = sandbox.run(sh("sleep 60 & sleep 60").timeout(Duration::from_millis(200))).await?;
    assert_eq!(slow.termination(), Termination::TimedOut);
    let session = sandbox.session(Spec::new()).await?;
    session.eval(Cell::python("n = 6")).await?;
    assert_eq!(session.eval(Cell::python("n * 7")).await?.value.as_deref(), Some("42"));
    session.close().await?;

    // And it refuses whatever the backend does not declare.
    let filtered = Floor::from(Tier::Container).enforced(Control::SYSCALLS);
    for request in [sh(":").floor(filtered), sh(":").memory(64 << 20), sh(":").file("a", "b")] {
        println!("{}", sandbox.run(request).await.expect_err("it cannot do that"));
    }
    Ok(())
}
