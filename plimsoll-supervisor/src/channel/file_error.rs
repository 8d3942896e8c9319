//! Words the failure of a file request, and keeps the operating system's error as its source.

use std::io;
use std::path::Path;

use plimsoll_core::internal::Message;
use plimsoll_core::{Error, ErrorKind, Setting, message};

/// What was to be done, and to which file.
#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub(super) verb: &'static str,
    pub(super) path: &'a Path,
}

impl Attempt<'_> {
    pub(super) fn failed(self, cause: io::Error) -> Error {
        let why = match cause.kind() {
            io::ErrorKind::StorageFull => message![format!("{cause}: raise "), Setting::DISK],
            io::ErrorKind::NotADirectory if self.path.is_relative() => {
                "a folder on its path is a file or a link".into()
            }
            io::ErrorKind::ReadOnlyFilesystem => {
                message![
                    format!("{cause}: write to the working folder, or to a grant of "),
                    Setting::WRITABLE
                ]
            }
            io::ErrorKind::UnexpectedEof => "it shrank while it was being copied".into(),
            _ => cause.to_string().into(),
        };
        self.refuse(why).with_source(cause)
    }

    pub(super) fn not_regular(self) -> Error {
        self.refuse("it is not a regular file")
    }

    pub(super) fn bad_answer(self) -> Error {
        self.refuse("the sandbox's answer makes no sense")
    }

    pub(super) fn refuse(self, why: impl Into<Message>) -> Error {
        let Attempt { verb, path } = self;
        let message = message![format!("cannot {verb} {path:?}: "), why];
        Error::from_message(ErrorKind::FileTransfer, message).nothing_ran()
    }
}
