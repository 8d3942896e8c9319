//! A language's hold on an object, and its calls.

use std::sync::Arc;

use plimsoll::{Error, ErrorKind, Result};

use crate::arguments::Arguments;
use crate::failure::{self, Spelling};
use crate::functions;
use crate::host::Host;
use crate::object::Outcome;

/// Dropping the last clone closes the object, unless that happens in a fork of the process that made it.
#[derive(Clone)]
pub struct Handle(Arc<Registered>);

struct Registered {
    host: &'static Host,
    id: u64,
}

/// One call, before it starts.
pub struct Call {
    /// `None` for a function.
    pub target: Option<Handle>,
    /// The name of the method or function.
    pub method: String,
    /// A JSON object.
    pub arguments: String,
    /// The byte strings that the arguments refer to.
    pub blobs: Vec<Vec<u8>>,
}

/// What a call gave.
pub struct Reply {
    /// Its answer, or if `is_error` a description of the error.
    pub json: String,
    /// The byte strings that go with the answer.
    pub blobs: Vec<Vec<u8>>,
    /// The object that it made.
    pub handle: Option<Handle>,
    /// Whether it failed.
    pub is_error: bool,
}

impl Call {
    /// It must run on [`runtime`](crate::runtime). Dropping the future stops the call as it does in Rust.
    pub async fn perform(self, spelling: Spelling) -> Reply {
        match self.dispatch(spelling).await {
            Ok(Outcome { answer, object }) => {
                let host = Host::current();
                let handle = object
                    .map(|object| Handle(Arc::new(Registered { host, id: host.add(object) })));
                Reply { json: answer.json, blobs: answer.blobs, handle, is_error: false }
            }
            Err(error) => Reply {
                json: failure::describe(&error, spelling),
                blobs: Vec::new(),
                handle: None,
                is_error: true,
            },
        }
    }

    async fn dispatch(self, spelling: Spelling) -> Result<Outcome> {
        let arguments = Arguments::new(&self.arguments, self.blobs, spelling)?;
        let Some(Handle(target)) = &self.target else {
            return Box::pin(functions::call(&self.method, arguments)).await;
        };
        match target.host.is_current().then(|| target.host.get(target.id)).flatten() {
            Some(object) => object.call(&self.method, arguments).await,
            // A fork that leaves a `with` block must not end what its parent still uses.
            None if self.method == "close" => Ok(crate::reply::Answer::of(()).into()),
            None => {
                let why =
                    "it belongs to the process that this one was forked from: open another here";
                Err(Error::new(ErrorKind::Closed, why).nothing_ran())
            }
        }
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        if self.host.is_current() {
            self.host.release(self.id);
        }
    }
}
