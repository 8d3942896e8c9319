use std::sync::Arc;

use crate::{Error, ExecutionResult, Floor};

/// Hears of every result and every refusal, for logs and metrics.
///
/// Its methods are called on the caller's executor, so they should not block for long.
pub trait Observer: Send + Sync {
    /// A command ended. One that was dropped before its end is reported as cancelled.
    fn finished(&self, _result: &ExecutionResult) {}

    /// A request or a command got an error instead of a result.
    fn refused(&self, _refusal: &Refusal<'_>) {}
}

/// A request that gave no result.
#[derive(Debug)]
#[non_exhaustive]
pub struct Refusal<'a> {
    /// The floor in force.
    pub floor: &'a Floor,
    /// The class of workload, if the request named one.
    pub class: Option<&'a str>,
    /// What the caller was told.
    pub error: &'a Error,
}

/// Tells `tracing` and each observer.
#[derive(Clone, Default)]
pub(crate) struct Observers(pub(crate) Vec<Arc<dyn Observer>>);

impl Observers {
    pub(crate) fn finished(&self, result: &ExecutionResult) {
        tracing::info!(
            id = result.id(),
            tier = %result.tier(),
            floor = %result.floor().tier(),
            backend = result.backend(),
            termination = %result.termination(),
            "finished"
        );
        self.0.iter().for_each(|observer| observer.finished(result));
    }

    pub(crate) fn refused(&self, floor: &Floor, class: Option<&str>, error: &Error) {
        tracing::warn!(
            floor = %floor.tier(),
            kind = ?error.kind(),
            may_have_run = error.may_have_run(),
            reason = ?error.to_string(),
            "refused"
        );
        self.0.iter().for_each(|observer| observer.refused(&Refusal { floor, class, error }));
    }
}
