//! Builds and classifies the I/O errors that the store reports.

use std::io;

/// An error for content that is not what it should be.
pub(crate) fn invalid_data(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

/// `None` if the name that was looked up is not there. Any other failure says nothing about the name.
pub(crate) fn if_present<T>(lookup: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
    match lookup {
        Err(cause) if matches!(cause.kind(), NotFound | NotADirectory | InvalidFilename) => {
            Ok(None)
        }
        lookup => lookup.map(Some),
    }
}

/// Says where `cause` arose.
pub(crate) fn with_context(place: impl std::fmt::Display, cause: io::Error) -> io::Error {
    let mut message = format!("{place}: ");
    // The tar reader's messages can hold an archive's raw bytes, and ours are quoted already.
    for character in cause.to_string().chars() {
        match character {
            '"' | '\'' | '\\' => message.push(character),
            _ => message.extend(character.escape_debug()),
        }
    }
    io::Error::new(cause.kind(), message)
}

#[cfg(test)]
mod tests {
    use super::{invalid_data, with_context};

    #[test]
    fn a_message_is_escaped_once() {
        let error = with_context("a", with_context("b", invalid_data("\"c\": \x1b")));
        assert_eq!(error.to_string(), r#"a: b: "c": \u{1b}"#);
    }
}
