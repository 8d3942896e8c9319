//! An error, as JSON for a language to raise.

use std::io;

use plimsoll::Error;
use serde_json::json;

/// How a language writes the names of options.
#[derive(Clone, Copy, Debug)]
pub enum Spelling {
    /// `allow_host=`
    Python,
    /// `allowHost`
    JavaScript,
}

impl Spelling {
    pub(crate) fn name(self, name: &str) -> String {
        match self {
            Spelling::Python if name == "class" => "class_".into(),
            Spelling::Python => name.into(),
            Spelling::JavaScript => {
                let mut words = name.split('_');
                let mut joined = words.next().unwrap_or_default().to_owned();
                for mut letters in words.map(str::chars) {
                    joined.extend(letters.next().map(|first| first.to_ascii_uppercase()));
                    joined.extend(letters);
                }
                joined
            }
        }
    }

    fn setting(self, name: &str) -> String {
        match self {
            Spelling::Python => format!("{}=", self.name(name)),
            Spelling::JavaScript => format!("`{}`", self.name(name)),
        }
    }
}

pub(crate) fn describe(error: &Error, spelling: Spelling) -> String {
    let code = error.io_kind().and_then(|kind| match kind {
        io::ErrorKind::NotFound => Some("ENOENT"),
        io::ErrorKind::PermissionDenied => Some("EACCES"),
        io::ErrorKind::ReadOnlyFilesystem => Some("EROFS"),
        io::ErrorKind::IsADirectory => Some("EISDIR"),
        io::ErrorKind::NotADirectory => Some("ENOTDIR"),
        io::ErrorKind::AlreadyExists => Some("EEXIST"),
        io::ErrorKind::DirectoryNotEmpty => Some("ENOTEMPTY"),
        io::ErrorKind::StorageFull => Some("ENOSPC"),
        io::ErrorKind::CrossesDevices => Some("EXDEV"),
        io::ErrorKind::AddrInUse => Some("EADDRINUSE"),
        io::ErrorKind::ConnectionRefused => Some("ECONNREFUSED"),
        io::ErrorKind::ConnectionReset => Some("ECONNRESET"),
        io::ErrorKind::BrokenPipe => Some("EPIPE"),
        _ => None,
    });
    let described = json!({
        "kind": error.kind(),
        "may_have_run": error.may_have_run(),
        "message": error.worded(|setting| spelling.setting(setting.as_str())),
        "passed_over": error.passed_over(),
        "code": code,
    });
    described.to_string()
}
