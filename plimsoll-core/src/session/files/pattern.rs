use std::path::Path;

use crate::error::{Error, Result};

/// A glob over relative paths. What matches a folder matches everything beneath it.
#[derive(Debug)]
pub(crate) struct Pattern(Vec<Part>);

#[derive(Debug)]
enum Part {
    AnyDepth,
    One(glob::Pattern),
}

impl Pattern {
    /// A pattern that starts at the top folder.
    pub(crate) fn anchored(text: &str) -> Result<Pattern> {
        let bad = |why: &str| Error::invalid(format!("cannot use the glob {text:?}: {why}"));
        if text.is_empty() || text.starts_with('/') || text.split('/').any(|part| part == "..") {
            return Err(bad("give a relative pattern without .., such as out/*.png"));
        }
        let parts =
            text.split('/').filter(|part| !matches!(*part, "" | ".")).map(|part| match part {
                "**" => Ok(Part::AnyDepth),
                _ => glob::Pattern::new(part).map(Part::One).map_err(|cause| bad(cause.msg)),
            });
        parts.collect::<Result<_>>().map(Pattern)
    }

    /// As in `.gitignore`: only a `/` before the end ties the pattern to the top folder.
    pub(crate) fn floating(text: &str) -> Result<Pattern> {
        let mut pattern = Pattern::anchored(text.strip_prefix('/').unwrap_or(text))?;
        if !text.trim_end_matches('/').contains('/') {
            pattern.0.insert(0, Part::AnyDepth);
        }
        Ok(pattern)
    }

    pub(crate) fn matches(&self, path: &Path) -> bool {
        self.positions_after(path)[self.0.len()]
    }

    /// Whether anything beneath `folder` could match.
    pub(crate) fn reaches_into(&self, folder: &Path) -> bool {
        self.positions_after(folder).contains(&true)
    }

    /// For each count of leading parts, whether those parts can account for `path`.
    fn positions_after(&self, path: &Path) -> Vec<bool> {
        let end = self.0.len();
        let skip_empty_runs = |mut at: Vec<bool>| {
            for (index, part) in self.0.iter().enumerate() {
                at[index + 1] |= at[index] && matches!(part, Part::AnyDepth);
            }
            at
        };
        let start = skip_empty_runs((0..=end).map(|index| index == 0).collect());
        path.iter().fold(start, |at, name| {
            let mut next = vec![false; end + 1];
            next[end] = at[end];
            for (index, part) in self.0.iter().enumerate().filter(|(index, _)| at[*index]) {
                match part {
                    Part::AnyDepth => next[index] = true,
                    Part::One(glob) => next[index + 1] |= glob.matches(&name.to_string_lossy()),
                }
            }
            skip_empty_runs(next)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn a_star_stays_in_one_folder_and_two_cross_folders() {
        let matches = |glob, path: &str| Pattern::anchored(glob).unwrap().matches(path.as_ref());
        assert!(matches("*.png", "a.png") && !matches("*.png", "out/a.png"));
        assert!(matches("**/*.png", "a.png") && matches("**/*.png", "out/deep/a.png"));
        assert!(matches("./out/", "out/deep/a.txt") && !matches("out", "outer/a.txt"));
    }

    #[test]
    fn an_exclusion_without_a_slash_matches_at_any_depth() {
        let matches = |glob, path: &str| Pattern::floating(glob).unwrap().matches(path.as_ref());
        assert!(matches("target/", "crate/target") && matches("*.pyc", "a/b/c.pyc"));
        assert!(matches("/target", "target") && !matches("/target", "crate/target"));
    }

    #[test]
    fn only_folders_that_can_hold_a_match_are_entered() {
        let pattern = Pattern::anchored("out/*.png").unwrap();
        assert!(pattern.reaches_into("out".as_ref()));
        assert!(!pattern.reaches_into("node_modules".as_ref()));
    }
}
