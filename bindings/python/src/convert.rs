//! Calls and replies, as Python's tuples.

use plimsoll_bindings::{Call, Reply};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

/// Holds one of the library's objects.
#[pyclass(frozen, module = "plimsoll._native")]
pub(crate) struct Handle(plimsoll_bindings::Handle);

/// The target, the method, the arguments and the byte strings.
#[derive(FromPyObject)]
pub(crate) struct PyCall(Option<Py<Handle>>, String, String, Vec<PyBackedBytes>);

/// Whether it is an error, the JSON, the byte strings and the new object.
pub(crate) type PyReply<'py> = (bool, String, Vec<Bound<'py, PyBytes>>, Option<Handle>);

impl PyCall {
    pub(crate) fn into_call(self) -> Call {
        let PyCall(target, method, arguments, blobs) = self;
        let blobs = blobs.iter().map(|blob| blob.to_vec()).collect();
        Call { target: target.map(|target| target.get().0.clone()), method, arguments, blobs }
    }
}

pub(crate) fn reply(python: Python<'_>, reply: Reply) -> PyReply<'_> {
    let blobs = reply.blobs.into_iter().map(|blob| PyBytes::new(python, &blob)).collect();
    (reply.is_error, reply.json, blobs, reply.handle.map(Handle))
}
