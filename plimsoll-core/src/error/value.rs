use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::message::Message;
use super::setting::Setting;
use crate::message;

/// The result of a Plimsoll call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Something went wrong with Plimsoll or with the request.
///
/// What the code itself does, crashes and timeouts included, is an
/// [`ExecutionResult`](crate::ExecutionResult) and not an error.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    #[serde(default = "assume_it_ran")]
    may_have_run: bool,
    message: Message,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    passed_over: Vec<PassedOver>,
    #[serde(skip)]
    source: Option<Arc<std::io::Error>>,
}

fn assume_it_ran() -> bool {
    true
}

/// What kind of [`Error`] this is. The names are stable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request is malformed, or names something that is not there.
    InvalidRequest,
    /// No backend reaches the floor on this host, or a result is below the floor asked of it.
    FloorNotMet,
    /// A backend reaches the floor, but cannot do something that the request needs.
    Unsupported,
    /// This host lacks what a backend needs.
    Unavailable,
    /// A step of raising the wall, or of taking it down, failed.
    SetupFailed,
    /// The program is not in the sandbox's view.
    ProgramNotFound,
    /// The program is in view, but cannot be executed.
    ProgramNotExecutable,
    /// A file could not be moved into or out of the sandbox.
    FileTransfer,
    /// The sandbox, or the command's input, is closed or was lost.
    Closed,
    /// Too many sandboxes are open and the queue is full, or this process has too few descriptors left.
    Capacity,
    /// The request would loosen its class.
    NotAllowed,
    /// The class requires acceptance, and no backend has one that holds today.
    NotAccepted,
    /// The audit log cannot be written.
    AuditFailed,
    /// A log or a saved result does not verify.
    NotVerified,
    /// Nothing listens on that port in the sandbox.
    ConnectionRefused,
    /// A job did not print a pattern, or open a port, in time. It runs on.
    TimedOut,
    /// A kind from a later version of Plimsoll.
    #[serde(other)]
    Unknown,
}

/// A backend that did not get a request, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PassedOver {
    /// The backend's name.
    pub backend: String,
    /// The cause, and the fix where there is one.
    pub reason: String,
}

impl Error {
    /// An error after which code may have run. See [`Error::nothing_ran`].
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error::from_message(kind, message.into().into())
    }

    /// For Plimsoll's own crates: like [`Error::new`], with a message that can name settings.
    #[doc(hidden)]
    pub fn from_message(kind: ErrorKind, message: Message) -> Error {
        Error { kind, may_have_run: true, message, passed_over: Vec::new(), source: None }
    }

    /// An [`ErrorKind::InvalidRequest`], found before anything ran.
    pub fn invalid(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::InvalidRequest, message).nothing_ran()
    }

    /// For Plimsoll's own crates: like [`Error::invalid`], with a message that can name settings.
    #[doc(hidden)]
    pub fn invalid_setting(message: Message) -> Error {
        Error::from_message(ErrorKind::InvalidRequest, message).nothing_ran()
    }

    /// States that the failed call started none of the caller's code.
    #[must_use]
    pub fn nothing_ran(mut self) -> Error {
        self.may_have_run = false;
        self
    }

    /// Keeps the operating system's error as this one's `source`.
    #[must_use]
    pub fn with_source(mut self, source: std::io::Error) -> Error {
        self.source = Some(Arc::new(source));
        self
    }

    /// What kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What the operating system said, if it was the cause: such as `NotFound`, `PermissionDenied` or
    /// `IsADirectory` for a file.
    pub fn io_kind(&self) -> Option<std::io::ErrorKind> {
        self.source.as_deref().map(std::io::Error::kind)
    }

    /// Whether the failed call may have started the caller's code. If not, a retry is safe.
    pub fn may_have_run(&self) -> bool {
        self.may_have_run
    }

    /// The message, with each setting that it names as the cause or the fix called what `name` calls it.
    ///
    /// ```
    /// # use plimsoll_core::{Request, Runner, Tier};
    /// # tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
    /// let error = Runner::new(Tier::Vm).run(Request::new("true")).await.unwrap_err();
    /// assert!(error.worded(|setting| format!("<{}>", setting.as_str())).contains("<floor>"));
    /// # })
    /// ```
    pub fn worded(&self, name: impl Fn(Setting) -> String) -> String {
        self.message.worded(name)
    }

    /// For Plimsoll's own crates: the message, to be quoted in another.
    #[doc(hidden)]
    pub fn message(&self) -> Message {
        self.message.clone()
    }

    /// For a refusal: each backend that was considered.
    pub fn passed_over(&self) -> &[PassedOver] {
        &self.passed_over
    }

    /// Adds a second failure to the message.
    pub(crate) fn also(self, other: &Error) -> Error {
        Error { message: message![self.message(), "\nAlso, ", other.message()], ..self }
    }

    /// `passed` has each backend's name, and the error for which it was passed over.
    pub(crate) fn refusal(
        kind: ErrorKind,
        headline: Message,
        passed: Vec<(String, Error)>,
    ) -> Error {
        let mut refusal = Error::from_message(kind, headline).nothing_ran();
        for (backend, error) in passed {
            refusal.message =
                message![refusal.message, format!("\n  {backend}: "), error.message()];
            refusal.passed_over.push(PassedOver { backend, reason: error.to_string() });
        }
        refusal
    }
}
