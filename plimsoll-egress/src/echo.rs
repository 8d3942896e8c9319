//! Finds a secret in a reply, as it is or in the encodings that servers apply without being asked.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use memchr::memmem;
use percent_encoding::percent_decode;

/// Each form of one secret, folded.
#[derive(Clone)]
pub(crate) struct Echoes(Vec<Vec<u8>>);

impl Echoes {
    pub(crate) fn of(secret: &[u8]) -> Echoes {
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
        let mut forms: Vec<_> = forms.iter().map(|form| fold(form)).collect();
        forms.sort();
        forms.dedup();
        Echoes(forms)
    }

    pub(crate) fn are_in(&self, text: &[u8]) -> bool {
        let decoded: Vec<_> = percent_decode(&unescape(text)).collect();
        [text, &decoded]
            .map(fold)
            .iter()
            .any(|text| self.0.iter().any(|form| memmem::find(text, form).is_some()))
    }
}

/// Letter case, wrapped lines, UTF-16's zero bytes and backslashes hide nothing.
fn fold(text: &[u8]) -> Vec<u8> {
    text.iter().filter(|byte| !b"\0\r\n\\".contains(byte)).map(u8::to_ascii_lowercase).collect()
}

/// Undoes JSON's and HTML's escapes of ASCII.
fn unescape(mut text: &[u8]) -> Vec<u8> {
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
    let mut plain = Vec::with_capacity(text.len());
    while let Some(first) = text.first() {
        let (byte, length) = escape(text).unwrap_or((*first, 1));
        plain.push(byte);
        text = &text[length..];
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_in_each_usual_encoding() {
        let secret = "sk/Live+9&9?>>x";
        let echoes = Echoes::of(secret.as_bytes());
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
