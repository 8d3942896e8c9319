//! Calls for an event loop. It watches a socket, and takes the replies once that is readable.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use plimsoll_bindings::{Reply, Spelling, runtime};
use plimsoll_core::internal::lock;
use pyo3::prelude::*;
use tokio::task::AbortHandle;

use crate::convert::{self, PyCall, PyReply};

/// The calls of one event loop.
#[pyclass(frozen, module = "plimsoll._native")]
pub(crate) struct Completions(Arc<Queue>);

struct Queue {
    replies: Mutex<Vec<(u64, Reply)>>,
    /// It has a byte to read exactly while there are replies.
    readable: UnixStream,
    writable: UnixStream,
}

/// A call that has started.
#[pyclass(frozen, module = "plimsoll._native")]
pub(crate) struct Task {
    task: AbortHandle,
    process: u32,
}

#[pymethods]
impl Completions {
    #[new]
    fn new() -> PyResult<Completions> {
        let (readable, writable) = UnixStream::pair()?;
        Ok(Completions(Arc::new(Queue { replies: Mutex::default(), readable, writable })))
    }

    fn fileno(&self) -> RawFd {
        self.0.readable.as_raw_fd()
    }

    /// Its reply will have this number.
    fn start(&self, number: u64, call: PyCall) -> Task {
        let (queue, reply) = (self.0.clone(), call.into_call().perform(Spelling::Python));
        let task = runtime().spawn(async move {
            let reply = reply.await;
            let mut replies = lock(&queue.replies);
            if replies.is_empty() {
                (&queue.writable).write_all(&[0]).expect("the socket is open and empty");
            }
            replies.push((number, reply));
        });
        Task { task: task.abort_handle(), process: std::process::id() }
    }

    fn take<'py>(&self, python: Python<'py>) -> PyResult<Vec<(u64, PyReply<'py>)>> {
        let taken = {
            let mut replies = lock(&self.0.replies);
            if !replies.is_empty() {
                (&self.0.readable).read_exact(&mut [0])?;
            }
            std::mem::take(&mut *replies)
        };
        Ok(taken
            .into_iter()
            .map(|(number, reply)| (number, convert::reply(python, reply)))
            .collect())
    }
}

#[pymethods]
impl Task {
    /// Stops the call, unless this is a fork of the process that made it.
    fn cancel(&self) {
        if self.process == std::process::id() {
            self.task.abort();
        }
    }
}
