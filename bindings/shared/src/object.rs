//! What a language can hold, and call methods on.

use std::sync::Arc;
use std::time::Duration;

use plimsoll::backend::async_trait;
use plimsoll::{Error, ErrorKind, Result};

use crate::arguments::Arguments;
use crate::reply::Answer;

#[async_trait]
pub(crate) trait Object: Send + Sync {
    async fn call(&self, method: &str, arguments: Arguments) -> Result<Outcome>;

    /// The queue that this call waits in, if its order matters. The call then asks `arguments` for its turn.
    fn queue(&self, method: &str, _: &Arguments) -> Option<String> {
        ["write", "close_stdin", "shutdown", "wait"].contains(&method).then(|| "input".into())
    }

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

/// Waits for a command's end. The command runs on after the limit.
pub(crate) async fn within<T>(
    limit: Option<Duration>,
    end: impl Future<Output = Result<T>>,
) -> Result<T> {
    let limit = limit.unwrap_or(Duration::MAX);
    let late = |_| Error::new(ErrorKind::TimedOut, format!("it still runs after {limit:?}"));
    tokio::time::timeout(limit, end).await.map_err(late)?
}

pub(crate) fn no_method(method: &str) -> Error {
    Error::invalid(format!(
        "there is no method {method:?}: the package and its native module do not match"
    ))
}
