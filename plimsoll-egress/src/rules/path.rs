//! A service's paths. What is matched is what is sent, and has only one reading.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

const ENCODED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b':')
    .remove(b'@')
    .remove(b',')
    .remove(b'=')
    .remove(b'$')
    .remove(b'(')
    .remove(b')')
    .remove(b'\'')
    .remove(b'!');

/// Decoded, with no `.`, `..` or empty segment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Path {
    segments: Vec<String>,
    ends_in_slash: bool,
}

impl Path {
    /// It refuses what servers disagree about.
    pub(crate) fn normalise(raw: &str) -> Result<Path, &'static str> {
        let mut path = Path { segments: Vec::new(), ends_in_slash: raw.ends_with('/') };
        for segment in raw.split('/') {
            let segment =
                percent_decode_str(segment).decode_utf8().map_err(|_| "the path is not UTF-8")?;
            match &*segment {
                "" | "." => {}
                ".." => drop(path.segments.pop().ok_or("the path leaves the service")?),
                _ if segment.contains(|c: char| c.is_control() || "/\\%;?#".contains(c)) => {
                    return Err(
                        "a segment of the path has a control character, or one of / \\ % ; ? #",
                    );
                }
                // Some servers trim it, or fold its wide dots and slashes, and are left with `..`.
                _ if segment.chars().all(|c| c == '.' || c.is_whitespace())
                    || segment.contains([
                        '\u{2024}', '\u{2025}', '\u{fe52}', '\u{ff0e}', '\u{ff0f}', '\u{ff3c}',
                    ]) =>
                {
                    return Err("a segment of the path could be read as `..`");
                }
                _ => path.segments.push(segment.into()),
            }
        }
        Ok(path)
    }

    /// In `pattern`, `*` is any one segment, and a final `**` any number of them.
    pub(crate) fn matches(&self, pattern: &Path) -> bool {
        let (fixed, is_open) = match pattern.segments.split_last() {
            Some((last, fixed)) if last == "**" => (fixed, true),
            _ => (&pattern.segments[..], false),
        };
        (self.segments.len() == fixed.len() || is_open && self.segments.len() > fixed.len())
            && fixed.iter().zip(&self.segments).all(|(due, own)| due == "*" || due == own)
    }

    pub(crate) fn is_pattern(&self) -> bool {
        let is_fine = |(index, segment): (usize, &String)| {
            segment == "*"
                || !segment.contains('*')
                || segment == "**" && index + 1 == self.segments.len()
        };
        self.segments.iter().enumerate().all(is_fine)
    }

    /// Empty, or with a `/` before each segment.
    pub(crate) fn encoded(&self) -> String {
        let segments =
            self.segments.iter().map(|s| format!("/{}", percent_encode(s.as_bytes(), ENCODED)));
        segments.chain(self.ends_in_slash.then(|| "/".into())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Path;

    #[test]
    fn a_path_has_one_reading_or_is_refused() {
        for (raw, sent) in [
            ("/a//b/./c/", "/a/b/c/"),
            ("/a/../admin", "/admin"),
            ("/a/%2e%2E/%61dmin", "/admin"),
            ("/a%20b/x+y@z.org/é", "/a%20b/x%2By@z.org/%C3%A9"),
        ] {
            assert_eq!(Path::normalise(raw).unwrap().encoded(), sent);
        }
        for raw in [
            "/..",
            "/a/../..",
            "/a%2fb",
            "/a\\..",
            "/%252e%252e",
            "/..;/b",
            "/a%00",
            "/..%20",
            "/%c0%ae",
            "/a%3f",
            "/%ef%bc%8e.",
        ] {
            assert!(Path::normalise(raw).is_err(), "{raw}");
        }
    }

    #[test]
    fn stars_stand_for_whole_segments() {
        let matches = |path, pattern| {
            Path::normalise(path).unwrap().matches(&Path::normalise(pattern).unwrap())
        };
        assert!(matches("/a/7/", "/a/*") && matches("/a", "/a/**") && matches("/a/b/c", "/a/**"));
        assert!(
            !matches("/a", "/a/*")
                && !matches("/a/7/b", "/a/*")
                && !matches("/ab", "/a/**")
                && !matches("/A", "/a")
        );
    }
}
