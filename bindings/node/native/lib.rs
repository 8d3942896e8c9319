//! The Node addon: carries calls between JavaScript and `plimsoll-bindings`.
#![allow(missing_docs, reason = "napi's macros add public items")]

use std::sync::Arc;

use napi::bindgen_prelude::{Buffer, External, Object, Uint8ArraySlice};
use napi::{Env, Result};
use napi_derive::napi;
use plimsoll_bindings::{Call, Handle, Spelling, runtime};
use tokio::sync::{Notify, watch};

#[napi(object, object_from_js = false)]
pub struct Reply {
    pub is_error: bool,
    pub json: String,
    pub blobs: Vec<Buffer>,
    pub handle: Option<External<Handle>>,
}

/// Stops the call that it was given to.
#[napi]
#[derive(Default)]
pub struct Canceller {
    cancelled: Arc<Notify>,
}

#[napi]
impl Canceller {
    #[napi(constructor)]
    pub fn new() -> Canceller {
        Canceller::default()
    }

    #[napi]
    pub fn cancel(&self) {
        self.cancelled.notify_one();
    }
}

/// Returns a promise of the reply, or of null once the call has been cancelled and has stopped.
#[napi]
pub fn call<'env>(
    env: &'env Env,
    target: Option<&External<Handle>>,
    method: String,
    arguments: String,
    blobs: Vec<Uint8ArraySlice<'_>>,
    canceller: Option<&Canceller>,
) -> Result<Object<'env>> {
    let reply = make_call(target, method, arguments, &blobs).perform(Spelling::JavaScript);
    let cancelled = canceller.map(|canceller| canceller.cancelled.clone()).unwrap_or_default();
    let mut thread = thread_alive(env)?;
    let (deferred, promise) = env.create_deferred()?;
    runtime().spawn(async move {
        let reply = tokio::select! {
            reply = reply => Some(reply),
            () = cancelled.notified() => None,
            _ = thread.changed() => None,
        };
        deferred.resolve(move |_| Ok(reply.map(convert)));
    });
    Ok(promise)
}

/// For a call that does not wait for a sandbox.
#[napi]
pub fn call_now(target: Option<&External<Handle>>, method: String, arguments: String) -> Reply {
    convert(
        runtime().block_on(make_call(target, method, arguments, &[]).perform(Spelling::JavaScript)),
    )
}

/// Ends all that is still open.
#[napi]
pub fn shut_down() {
    plimsoll_bindings::shut_down();
}

/// Its sender is dropped when this JavaScript thread ends, as a worker can at any time.
fn thread_alive(env: &Env) -> Result<watch::Receiver<()>> {
    if let Some(sender) = env.get_instance_data::<watch::Sender<()>>()? {
        return Ok(sender.subscribe());
    }
    let (sender, receiver) = watch::channel(());
    env.set_instance_data(sender, (), |_| ())?;
    Ok(receiver)
}

fn make_call(
    target: Option<&External<Handle>>,
    method: String,
    arguments: String,
    blobs: &[Uint8ArraySlice<'_>],
) -> Call {
    let blobs = blobs.iter().map(|blob| blob.to_vec()).collect();
    Call { target: target.map(|target| Handle::clone(target)), method, arguments, blobs }
}

fn convert(reply: plimsoll_bindings::Reply) -> Reply {
    let blobs = reply.blobs.into_iter().map(Buffer::from).collect();
    Reply {
        is_error: reply.is_error,
        json: reply.json,
        blobs,
        handle: reply.handle.map(External::new),
    }
}
