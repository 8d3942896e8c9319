//! The supervisor's other job: it starts a runtime, such as runsc, inside namespaces of ours.
//!
//! It stays as their process 1. When it leaves, the kernel ends the runtime's processes and drops its
//! mounts and state files, so nothing of the runtime's outlives the channel.

use std::convert::Infallible;

use crate::confined;
use crate::link::Link;
use crate::setup::Sandbox;
use crate::step::{self, step};
use crate::sys::fd;
use crate::sys::process::{self, Reaped};
use crate::wire::{Exec, Failure, Report};

/// Returns `Ok` when the runtime has ended.
pub(crate) fn run(host: &mut Link, sandbox: &Sandbox, exec: &Exec) -> Result<(), Failure> {
    let Some(runtime) = step("fork the runtime", process::fork)? else {
        let Err(failure) = become_runtime(host, sandbox, exec);
        host.send(&Report::Failed { failure });
        process::exit(1)
    };
    while matches!(process::reap(true), Reaped::Child(pid, _) if pid != runtime) {}
    Ok(())
}

fn become_runtime(host: &mut Link, sandbox: &Sandbox, exec: &Exec) -> Result<Infallible, Failure> {
    step("hand the channel to the runtime", || fd::install(&*host, 0))?;
    confined::raise_wall(sandbox, None)?;
    step(format_args!("execute {:?}", exec.argv[0]), || {
        host.send(&Report::Launching { fail_in: step::left() });
        process::block_signals(false);
        Err(process::execute(exec.argv[0].as_ref(), &exec.argv, &exec.env))
    })
}
