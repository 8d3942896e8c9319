//! `plimsoll._native`: carries calls between Python and `plimsoll-bindings`.
//!
//! No thread of Rust's ever takes the GIL, so nothing here can stall Python or be caught by its exit.

mod completions;
mod convert;

use std::ffi::OsString;
use std::time::Duration;

use plimsoll_bindings::{Spelling, runtime};
use pyo3::prelude::*;

use crate::completions::{Completions, Task};
use crate::convert::{Handle, PyCall, PyReply};

/// How often the main thread lets Python handle its signals.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// Makes a call, and waits for it without the GIL. If a signal handler raises, the call is stopped.
#[pyfunction]
fn call<'py>(python: Python<'py>, call: PyCall, hears_signals: bool) -> PyResult<PyReply<'py>> {
    let mut reply = Box::pin(call.into_call().perform(Spelling::Python));
    let interval = if hears_signals { SIGNAL_INTERVAL } else { Duration::MAX };
    loop {
        let waited = python.detach(|| {
            runtime().block_on(async { tokio::time::timeout(interval, &mut reply).await })
        });
        if let Ok(reply) = waited {
            return Ok(convert::reply(python, reply));
        }
        if let Err(raised) = python.check_signals() {
            python.detach(|| runtime().block_on(async { drop(reply) }));
            return Err(raised);
        }
    }
}

/// Python calls it last of all, so every `atexit` handler can still use its sandboxes.
extern "C" fn shut_down() {
    plimsoll_bindings::shut_down();
}

/// Runs the `plimsoll` command, and returns its exit status.
#[pyfunction]
fn main(python: Python<'_>, own_command: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    python.detach(|| plimsoll_cli::main(own_command, arguments))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Completions>()?;
    module.add_class::<Handle>()?;
    module.add_class::<Task>()?;
    module.add_function(wrap_pyfunction!(call, module)?)?;
    // SAFETY: the function calls nothing of Python's, and Python never unloads an extension module.
    #[allow(unsafe_code)]
    unsafe {
        pyo3::ffi::Py_AtExit(Some(shut_down))
    };
    module.add_function(wrap_pyfunction!(main, module)?)
}
