//! What a language can hold, and call methods on.

use std::sync::Arc;

use plimsoll::backend::async_trait;
use plimsoll::{Error, Result};

use crate::arguments::Arguments;
use crate::reply::Answer;

#[async_trait]
pub(crate) trait Object: Send + Sync {
    async fn call(&self, method: &str, arguments: Arguments) -> Result<Outcome>;

    /// Nobody holds it any more, or the process is about to exit. It may be called again.
    async fn close(&self) {}

    /// Waits for the clean-up that the end of other objects has started.
    async fn drain(&self) {}
}

pub(crate) struct Outcome {
    pub(crate) answer: Answer,
    pub(crate) object: Option<Arc<dyn Object>>,
}

impl Outcome {
    pub(crate) fn object(answer: Answer, object: impl Object + 'static) -> Outcome {
        Outcome { answer, object: Some(Arc::new(object)) }
    }
}

impl From<Answer> for Outcome {
    fn from(answer: Answer) -> Outcome {
        Outcome { answer, object: None }
    }
}

pub(crate) fn no_method(method: &str) -> Error {
    Error::invalid(format!(
        "there is no method {method:?}: the package and its native module do not match"
    ))
}
