//! OCI images as root file systems for Plimsoll's sandboxes. One image serves every tier that takes one.
//!
//! ```no_run
//! # fn main() -> plimsoll_core::Result<()> {
//! let store = plimsoll_image::Store::open_default()?;
//! let image = store.import("python.tar", "python:3.12-slim")?;
//! let request = plimsoll_core::Request::new("python3").image(image);
//! # Ok(()) }
//! ```
//!
//! It needs no root. Every call blocks, so from async code use `spawn_blocking`. Pulling from a registry
//! takes the `registry` feature.
#![forbid(unsafe_code)]

mod builder;
#[cfg(feature = "registry")]
mod credentials;
mod digest;
#[cfg(feature = "registry")]
mod download;
mod folder;
mod layer;
mod local;
mod manifest;
mod os;
mod padding;
mod ration;
#[cfg(feature = "registry")]
mod registry;
#[cfg(feature = "registry")]
mod retry;
mod store;
mod whiteout;

pub use builder::Progress;
pub use store::{Listed, Store};

/// An error for content that is not what it should be.
fn bad(why: impl Into<String>) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, why.into())
}

/// `None` if the name that was looked up is not there. Any other failure says nothing about the name.
fn if_present<T>(lookup: std::io::Result<T>) -> std::io::Result<Option<T>> {
    use std::io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
    match lookup {
        Err(cause) if matches!(cause.kind(), NotFound | NotADirectory | InvalidFilename) => {
            Ok(None)
        }
        lookup => lookup.map(Some),
    }
}

/// Says where `cause` arose.
fn within(place: impl std::fmt::Display, cause: std::io::Error) -> std::io::Error {
    let mut message = format!("{place}: ");
    // The tar reader's messages can hold an archive's raw bytes, and ours are quoted already.
    for character in cause.to_string().chars() {
        match character {
            '"' | '\'' | '\\' => message.push(character),
            _ => message.extend(character.escape_debug()),
        }
    }
    std::io::Error::new(cause.kind(), message)
}

#[cfg(test)]
mod tests {
    use super::{bad, within};

    #[test]
    fn a_message_is_escaped_once() {
        let error = within("a", within("b", bad("\"c\": \x1b")));
        assert_eq!(error.to_string(), r#"a: b: "c": \u{1b}"#);
    }
}
