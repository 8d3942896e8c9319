//! A language's hold on an object, and its calls.

use std::sync::Arc;

use plimsoll::{Error, ErrorKind, Result};

use crate::arguments::Arguments;
use crate::failure::{self, Spelling};
use crate::functions;
use crate::host::Host;
use crate::object::{Object, Outcome};
use crate::reply::Answer;
use crate::turn::Queues;

/// Dropping the last clone closes the object, unless that happens in a fork of the process that made it.
#[derive(Clone)]
pub struct Handle(Arc<Registered>);

struct Registered {
    host: &'static Host,
    id: u64,
    queues: Queues,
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
    /// The call takes its place among others now, and the future must run on [`runtime`](crate::runtime).
    /// Dropping the future stops the call as it does in Rust.
    pub fn perform(self, spelling: Spelling) -> impl Future<Output = Reply> + Send {
        let Call { target, method, arguments, blobs } = self;
        let mut arguments = Arguments::new(&arguments, blobs, spelling);
        let object = target.as_ref().and_then(Handle::object);
        if let (Some(Handle(target)), Some(object), Ok(arguments)) =
            (&target, &object, &mut arguments)
        {
            arguments.turn = object.queue(&method, arguments).map(|name| target.queues.join(name));
        }
        let outcome = async move {
            match (&target, object) {
                (None, _) => Box::pin(functions::call(&method, arguments?)).await,
                (_, Some(object)) => object.call(&method, arguments?).await,
                // A fork that leaves a `with` block must not end what its parent still uses.
                _ if method == "close" => Ok(Answer::of(()).into()),
                _ => {
                    let why = "it belongs to the process that this one was forked from: open another here";
                    Err(Error::new(ErrorKind::Closed, why).nothing_ran())
                }
            }
        };
        async move { Reply::new(outcome.await, spelling) }
    }
}

impl Reply {
    fn new(outcome: Result<Outcome>, spelling: Spelling) -> Reply {
        match outcome {
            Ok(Outcome { answer, object }) => {
                let handle = object.map(Handle::new);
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
}

impl Handle {
    fn new(object: Arc<dyn Object>) -> Handle {
        let host = Host::current();
        Handle(Arc::new(Registered { host, id: host.add(object), queues: Queues::default() }))
    }

    /// `None` in a fork.
    fn object(&self) -> Option<Arc<dyn Object>> {
        self.0.host.is_current().then(|| self.0.host.get(self.0.id))?
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        if self.host.is_current() {
            self.host.release(self.id);
        }
    }
}
