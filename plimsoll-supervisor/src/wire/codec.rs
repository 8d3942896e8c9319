use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

/// The longest message that the host accepts.
pub const MAX_FRAME_BYTES: usize = 4 << 20;
/// The length of a frame's header.
pub const HEADER: usize = 4;

/// A value that can cross the channel. Decoding allocates only for bytes that are really there.
pub trait Wire: Sized {
    /// Appends the value.
    fn put(&self, out: &mut Vec<u8>);

    /// Takes a value from the front of `input`.
    fn take(input: &mut &[u8]) -> Option<Self>;

    /// Appends several values.
    fn put_all(items: &[Self], out: &mut Vec<u8>) {
        for item in items {
            item.put(out);
        }
    }

    /// Takes `count` values.
    fn take_all(count: usize, input: &mut &[u8]) -> Option<Vec<Self>> {
        (0..count).map(|_| Self::take(input)).collect()
    }
}

/// Appends `message` with its header.
pub fn frame(message: &impl Wire, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend([0; HEADER]);
    message.put(out);
    let length = (out.len() - start - HEADER) as u32;
    out[start..start + HEADER].copy_from_slice(&length.to_le_bytes());
}

/// Corrects a frame that ended in an empty list of bytes, and that `count` bytes have since been appended to.
pub fn count_appended(frame: &mut [u8], count: usize) {
    let (length, list) = ((frame.len() - HEADER) as u32, frame.len() - count);
    frame[..HEADER].copy_from_slice(&length.to_le_bytes());
    frame[list - size_of::<u32>()..list].copy_from_slice(&(count as u32).to_le_bytes());
}

/// The length that a header announces, unless it is too long.
pub fn frame_length(header: [u8; HEADER]) -> Option<usize> {
    Some(u32::from_le_bytes(header) as usize).filter(|length| *length <= MAX_FRAME_BYTES)
}

/// The message that fills `body` exactly.
pub fn parse<T: Wire>(mut body: &[u8]) -> Option<T> {
    T::take(&mut body).filter(|_| body.is_empty())
}

/// The message of the frame with which `bytes` start.
pub fn parse_first<T: Wire>(bytes: &[u8]) -> Option<T> {
    let (header, rest) = bytes.split_first_chunk()?;
    parse(rest.get(..frame_length(*header)?)?)
}

/// Declares structs and enums that cross the channel field by field.
macro_rules! wire {
    () => {};
    ($(#[$doc:meta])* $vis:vis struct $name:ident {
        $($(#[$field_doc:meta])* $field:ident: $kind:ty),* $(,)?
    } $($rest:tt)*) => {
        $(#[$doc])* #[derive(Clone, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "a field has a comment where its name is not enough")]
        $vis struct $name { $($(#[$field_doc])* $vis $field: $kind),* }

        impl $crate::wire::Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::wire::Wire::put(&self.$field, out);)*
            }
            fn take(input: &mut &[u8]) -> Option<Self> {
                Some($name { $($field: $crate::wire::Wire::take(input)?),* })
            }
        }
        wire!($($rest)*);
    };
    ($(#[$doc:meta])* $vis:vis enum $name:ident {
        $($(#[$case_doc:meta])* $case:ident $({ $($field:ident: $kind:ty),* $(,)? })?),* $(,)?
    } $($rest:tt)*) => {
        $(#[$doc])* #[derive(Clone, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "a case has a comment where its name is not enough")]
        $vis enum $name { $($(#[$case_doc])* $case $({ $($field: $kind),* })?),* }

        const _: () = {
            enum Tag { $($case),* }
            impl $crate::wire::Wire for $name {
                fn put(&self, out: &mut Vec<u8>) {
                    match self {$($name::$case $({ $($field),* })? => {
                        out.push(Tag::$case as u8);
                        $($($crate::wire::Wire::put($field, out);)*)?
                    })*}
                }
                fn take(input: &mut &[u8]) -> Option<Self> {
                    let tag = <u8 as $crate::wire::Wire>::take(input)?;
                    $(if tag == Tag::$case as u8 {
                        return Some($name::$case $({
                            $($field: $crate::wire::Wire::take(input)?),*
                        })?);
                    })*
                    None
                }
            }
        };
        wire!($($rest)*);
    };
}

macro_rules! integers {
    ($($kind:ty),*) => {$(
        impl Wire for $kind {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }
            fn take(input: &mut &[u8]) -> Option<Self> {
                let (bytes, rest) = input.split_first_chunk()?;
                *input = rest;
                Some(<$kind>::from_le_bytes(*bytes))
            }
        }
    )*};
}
integers!(i32, u16, u32, u64);

impl Wire for u8 {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(*self);
    }
    fn take(input: &mut &[u8]) -> Option<u8> {
        input.split_off_first().copied()
    }
    fn put_all(items: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(items);
    }
    fn take_all(count: usize, input: &mut &[u8]) -> Option<Vec<u8>> {
        input.split_off(..count).map(<[u8]>::to_vec)
    }
}

impl Wire for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }
    fn take(input: &mut &[u8]) -> Option<bool> {
        u8::take(input).filter(|byte| *byte < 2).map(|byte| byte == 1)
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        T::put_all(self.as_slice(), out);
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        if bool::take(input)? { T::take(input).map(Some) } else { Some(None) }
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        put_slice(self, out);
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        T::take_all(u32::take(input)? as usize, input)
    }
}

impl Wire for String {
    fn put(&self, out: &mut Vec<u8>) {
        put_slice(self.as_bytes(), out);
    }
    fn take(input: &mut &[u8]) -> Option<String> {
        String::from_utf8(Vec::take(input)?).ok()
    }
}

impl Wire for OsString {
    fn put(&self, out: &mut Vec<u8>) {
        put_slice(self.as_bytes(), out);
    }
    fn take(input: &mut &[u8]) -> Option<OsString> {
        Vec::take(input).map(OsString::from_vec)
    }
}

impl Wire for PathBuf {
    fn put(&self, out: &mut Vec<u8>) {
        put_slice(self.as_os_str().as_bytes(), out);
    }
    fn take(input: &mut &[u8]) -> Option<PathBuf> {
        OsString::take(input).map(PathBuf::from)
    }
}

fn put_slice<T: Wire>(items: &[T], out: &mut Vec<u8>) {
    (items.len() as u32).put(out);
    T::put_all(items, out);
}

#[cfg(test)]
mod tests {
    use super::{HEADER, frame, frame_length, parse};
    use crate::wire::GuestMessage;

    #[test]
    fn a_message_reads_back_and_no_part_of_it_does() {
        let report = GuestMessage::Output { id: 7, stderr: true, bytes: b"\xff\0".to_vec() };
        let mut bytes = Vec::new();
        frame(&report, &mut bytes);
        let body = &bytes[HEADER..];
        assert_eq!(frame_length(bytes[..HEADER].try_into().unwrap()), Some(body.len()));
        assert_eq!(parse(body), Some(report));
        assert!((0..body.len()).all(|end| parse::<GuestMessage>(&body[..end]).is_none()));
        assert_eq!(parse::<GuestMessage>(&[body, &[0]].concat()), None);
    }

    #[test]
    fn a_claimed_length_allocates_nothing() {
        assert_eq!(frame_length([0xff; HEADER]), None);
        assert_eq!(parse::<Vec<u8>>(&[0xff; 8]), None);
        assert_eq!(parse::<Vec<String>>(&[0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0]), None);
    }
}
