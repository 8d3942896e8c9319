//! Finds a secret in a reply, as it is or in the encodings that servers apply without being asked.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use memchr::memmem;

/// The most bytes that [`decode_first`] looks at: a `%` and two digits, each as `&#0000037;`.
pub(crate) const MAX_ESCAPE: usize = 30;

/// Finds one secret. It holds each encoding of it, normalised by [`fold`].
#[derive(Clone)]
pub(crate) struct SecretScanner(Vec<Vec<u8>>);

impl SecretScanner {
    pub(crate) fn of(secret: &[u8]) -> SecretScanner {
        let mut forms = SecretScanner::encode(secret);
        // The secret may include a scheme such as `Bearer`, which a server could leave out of an echo.
        if let Some(last) = secret.rsplit(|byte| *byte == b' ').next()
            && last.len() >= 8
        {
            forms.extend(SecretScanner::encode(last));
        }
        forms.sort();
        forms.dedup();
        SecretScanner(forms)
    }

    fn encode(secret: &[u8]) -> Vec<Vec<u8>> {
        let hex: String = secret.iter().map(|byte| format!("{byte:02x}")).collect();
        let mut forms = vec![secret.to_vec(), hex.into()];
        // Inside a longer text, its base64 depends on where it starts, and its neighbours blur both ends.
        for (shift, engine) in
            (0..3).flat_map(|shift| [(shift, STANDARD_NO_PAD), (shift, URL_SAFE_NO_PAD)])
        {
            let text = engine.encode([&[0; 2][..shift], secret].concat());
            let own = text.get((shift * 8).div_ceil(6)..(shift + secret.len()) * 8 / 6);
            forms.extend(own.filter(|own| own.len() >= 8).map(Into::into));
        }
        forms.iter().map(|form| fold(form)).collect()
    }

    pub(crate) fn forms(&self) -> &[Vec<u8>] {
        &self.0
    }

    pub(crate) fn are_in(&self, text: &[u8]) -> bool {
        let mut decoded = Vec::new();
        let mut rest = text;
        while !rest.is_empty() {
            let (byte, length) = decode_first(rest);
            decoded.push(byte);
            rest = &rest[length..];
        }
        self.is_in_folded(&fold(text)) || self.is_in_folded(&fold(&decoded))
    }

    pub(crate) fn is_in_folded(&self, text: &[u8]) -> bool {
        self.0.iter().any(|form| memmem::find(text, form).is_some())
    }
}

pub(crate) fn fold(text: &[u8]) -> Vec<u8> {
    text.iter().copied().filter_map(fold_byte).collect()
}

/// Normalises a byte, so that letter case, line breaks, UTF-16's zero bytes and backslashes cannot hide
/// a secret.
pub(crate) fn fold_byte(byte: u8) -> Option<u8> {
    (!matches!(byte, b'\0' | b'\r' | b'\n' | b'\\')).then_some(byte.to_ascii_lowercase())
}

/// The first byte of a text that is not empty, with the escapes of JSON or HTML undone and then those of
/// a URL, and how many bytes stood for it.
pub(crate) fn decode_first(text: &[u8]) -> (u8, usize) {
    let digit = |at: usize| {
        let (byte, length) = unescape_first(text.get(at..).filter(|rest| !rest.is_empty())?);
        Some((char::from(byte).to_digit(16)? as u8, at + length))
    };
    let (byte, length) = unescape_first(text);
    if byte == b'%'
        && let Some((high, next)) = digit(length)
        && let Some((low, end)) = digit(next)
    {
        return (high << 4 | low, end);
    }
    (byte, length)
}

/// Undoes JSON's and HTML's escapes of ASCII.
fn unescape_first(text: &[u8]) -> (u8, usize) {
    const NAMED: [(&str, u8); 4] =
        [("&amp;", b'&'), ("&lt;", b'<'), ("&gt;", b'>'), ("&quot;", b'"')];
    let escape = |text: &[u8]| {
        let number =
            |digits: &[u8], radix| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
        match text {
            [b'\\', b'u', rest @ ..] => Some((number(rest.get(..4)?, 16)?, 6)),
            [b'&', b'#', rest @ ..] => {
                match &rest[..rest.iter().take(8).position(|byte| *byte == b';')?] {
                    [b'x' | b'X', digits @ ..] => Some((number(digits, 16)?, digits.len() + 4)),
                    digits => Some((number(digits, 10)?, digits.len() + 3)),
                }
            }
            [b'&', ..] => NAMED
                .iter()
                .find(|(name, _)| text.starts_with(name.as_bytes()))
                .map(|(n, b)| (*b, n.len())),
            _ => None,
        }
    };
    escape(text).unwrap_or((text[0], 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_in_each_usual_encoding() {
        let secret = "sk/Live+9&9?>>x";
        let echoes = SecretScanner::of(secret.as_bytes());
        let wide: Vec<_> = secret.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let mut texts = vec![wide, secret.to_uppercase().into()];
        texts.extend(
            [
                r"sk\/Live+9\u00269?\u003e\u003Ex",
                "sk%2FLive%2B9%269%3F%3E%3Ex",
                "sk&#x2F;Live&#43;9&amp;9?&gt;&gt;x",
            ]
            .map(Into::into),
        );
        for before in ["", "a", "Bearer: "] {
            texts.extend(
                [STANDARD_NO_PAD, URL_SAFE_NO_PAD]
                    .map(|engine| engine.encode(format!("{before}{secret}!")).into()),
            );
        }
        for text in texts {
            assert!(
                echoes.are_in(&[b"before ", &text[..], b" after"].concat()),
                "{}",
                text.escape_ascii()
            );
        }
        assert!(!echoes.are_in(br"sk/Live+9&9 \u12 &#; &#x; %"));
    }
}
