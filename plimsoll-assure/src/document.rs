//! Reads TOML that people wrote, and finds all of its mistakes in one pass.

use std::cell::RefCell;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use plimsoll_core::internal::{clip, units};
use plimsoll_core::{Error, Result};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const MAX_ERRORS_SHOWN: usize = 50;
/// What word processors put in, and what looks right on the screen.
const LOOK_ALIKES: [char; 5] = ['\u{a0}', '‘', '’', '“', '”'];

/// A value, or what to write instead.
pub(crate) type Parsed<T> = std::result::Result<T, String>;

struct Document<'a> {
    folder: &'a Path,
    /// Each with the offset of its text.
    problems: RefCell<Vec<(usize, String)>>,
}

/// One table. Its keys match in any letter case, and with `-` for `_`.
pub(crate) struct Table<'a> {
    document: &'a Document<'a>,
    at: usize,
    entries: Vec<(&'a str, Value<'a>)>,
    known: Vec<&'static str>,
    missing: Vec<(&'static str, String)>,
}

#[derive(Clone, Copy)]
pub(crate) struct Value<'a> {
    document: &'a Document<'a>,
    spanned: &'a Spanned<DeValue<'a>>,
}

/// Gives what `read` makes of the text of the file at `path`, or else every problem with it.
pub(crate) fn read<T>(
    path: &Path,
    text: &str,
    read: impl FnOnce(&mut Table<'_>) -> T,
) -> Result<T> {
    let whole = std::path::absolute(path).unwrap_or_default();
    let document =
        Document { folder: whole.parent().unwrap_or(&whole), problems: RefCell::default() };
    let (top, mistakes) = DeTable::parse_recoverable(text);
    let made = Table::new(&document, 0, top.get_ref()).read(read);

    let starts: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
    let line = |at: usize| starts.partition_point(|end| *end < at) + 1;
    let mut problems: Vec<_> = (mistakes.iter())
        .map(|mistake| {
            (line(mistake.span().map_or(0, |span| span.start)), mistake.message().into())
        })
        .collect();
    // What follows from broken syntax is no further mistake.
    problems.sort_by_key(|(line, _)| *line);
    problems.dedup_by_key(|(line, _)| *line);
    for (line, what) in problems.iter_mut().take(MAX_ERRORS_SHOWN) {
        if text.lines().nth(*line - 1).is_some_and(|line| line.contains(LOOK_ALIKES)) {
            *what = "it has a no-break space or a curly quote: type a plain one".into();
        }
    }
    let broken: Vec<_> = problems.iter().map(|(line, _)| *line).collect();
    let others = document.problems.take().into_iter().map(|(at, what)| (line(at), what));
    problems.extend(others.filter(|(line, _)| broken.binary_search(line).is_err()));
    problems.sort_by_key(|(line, _)| *line);
    if problems.is_empty() {
        return Ok(made);
    }
    let count = problems.len();
    let mut message = format!("{path:?} has {count} error{}:", if count == 1 { "" } else { "s" });
    for (line, what) in problems.iter().take(MAX_ERRORS_SHOWN) {
        message += &format!("\n  line {line}: {}", clip(what, 1000));
    }
    Err(Error::invalid(message + if count > MAX_ERRORS_SHOWN { "\n  …" } else { "" }))
}

/// Completes a message about an unknown `word`.
pub(crate) fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    match closest(word, &known) {
        Some(closest) => format!("did you mean {closest:?}?"),
        None => format!("use one of {}", clip(&known.join(", "), 800)),
    }
}

pub(crate) fn closest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let word = clip(word, 100).to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let is_part = word.len() > 2 && name.contains(&word);
        strsim::normalized_damerau_levenshtein(&word, &name).max(if is_part { 0.6 } else { 0.0 })
    };
    let ranked = known.iter().map(|name| (likeness(name), *name));
    ranked.filter(|(like, _)| *like >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

impl<'a> Table<'a> {
    fn new(document: &'a Document<'a>, at: usize, table: &'a DeTable<'a>) -> Table<'a> {
        let mut entries: Vec<_> = table
            .iter()
            .map(|(key, spanned)| (&**key.get_ref(), Value { document, spanned }))
            .collect();
        entries.sort_by_key(|(_, value)| value.spanned.span().start);
        Table { document, at, entries, known: Vec::new(), missing: Vec::new() }
    }

    fn read<T>(mut self, read: impl FnOnce(&mut Table<'a>) -> T) -> T {
        let made = read(&mut self);
        for (key, value) in &self.entries {
            value
                .report_error(format!("unknown key {key:?}: {}", suggest(key, self.known.clone())));
        }
        for (key, example) in &self.missing {
            // A misspelling of it has just been reported as that.
            if !self.entries.iter().any(|(name, _)| closest(name, &[key]).is_some()) {
                self.report_error(format!("`{key}` is missing: add {example}"));
            }
        }
        made
    }

    /// Notes a problem with the table as a whole.
    pub(crate) fn report_error(&self, what: impl Display) {
        self.document.problems.borrow_mut().push((self.at, what.to_string()));
    }

    /// Like [`complain`](Table::complain), for what may only follow from a problem that has been noted.
    pub(crate) fn report_error_if_first(&self, what: &str) {
        if self.entries.is_empty() && self.document.problems.borrow().is_empty() {
            self.report_error(what);
        }
    }

    /// `None` if the key is absent, or wrong.
    pub(crate) fn get<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(Value<'a>) -> Parsed<T>,
    ) -> Option<T> {
        self.known.push(key);
        let is_it = |(name, _): &mut (&str, _)| name.replace('-', "_").eq_ignore_ascii_case(key);
        let found: Vec<_> = self.entries.extract_if(.., is_it).map(|(_, value)| value).collect();
        let (first, others) = found.split_first()?;
        for value in others {
            value.report_error(format!("`{key}` is given twice: keep one"));
        }
        read(*first).inspect_err(|why| first.report_error(format!("`{key}`: {why}"))).ok()
    }

    /// Like [`get`](Table::get), for a key that must be there.
    pub(crate) fn need<T>(
        &mut self,
        key: &'static str,
        example: &str,
        read: impl FnOnce(Value<'a>) -> Parsed<T>,
    ) -> Option<T> {
        let before = self.entries.len();
        let made = self.get(key, read);
        if self.entries.len() == before {
            self.missing.push((key, example.to_owned()));
        }
        made
    }

    /// Takes the file's `version`, which must be `known`.
    pub(crate) fn version(&mut self, known: u32) {
        self.need("version", &format!("`version = {known}` at the top"), |value| {
            match value.count()? {
                version if version == known => Ok(()),
                other => {
                    Err(format!("this Plimsoll reads {known}, not {other}: correct it, or upgrade"))
                }
            }
        });
    }

    /// Each item of a list. One item may stand without brackets.
    pub(crate) fn list<T>(
        &mut self,
        key: &'static str,
        mut read: impl FnMut(Value<'a>) -> Parsed<T>,
    ) -> Vec<T> {
        let items = self.get(key, |value| Ok(value.items())).into_iter().flatten();
        let read = |item| {
            read(item).inspect_err(|why| Value::report_error(&item, format!("`{key}`: {why}"))).ok()
        };
        items.filter_map(read).collect()
    }

    /// Each entry of a table whose keys are the writer's own names.
    pub(crate) fn named<T>(
        &mut self,
        key: &'static str,
        mut read: impl FnMut(&'a str, Value<'a>) -> Parsed<T>,
    ) -> Vec<T> {
        let entries =
            self.get(key, |value| value.table(|table| std::mem::take(&mut table.entries)));
        let read = |(name, value): (_, Value<'a>)| {
            read(name, value)
                .inspect_err(|why| value.report_error(format!("{key} {name:?}: {why}")))
                .ok()
        };
        entries.into_iter().flatten().filter_map(read).collect()
    }
}

impl<'a> Value<'a> {
    pub(crate) fn report_error(&self, what: String) {
        self.document.problems.borrow_mut().push((self.spanned.span().start, what));
    }

    pub(crate) fn table<T>(self, read: impl FnOnce(&mut Table<'a>) -> T) -> Parsed<T> {
        let table = self.spanned.get_ref().as_table().ok_or_else(|| self.wanted("a table"))?;
        Ok(Table::new(self.document, self.spanned.span().start, table).read(read))
    }

    pub(crate) fn text(self) -> Parsed<&'a str> {
        self.spanned.get_ref().as_str().ok_or_else(|| self.wanted("text in quotes"))
    }

    /// Text, or a number as it was written.
    pub(crate) fn word(self) -> Parsed<String> {
        self.figure().map_err(|_| self.wanted("text in quotes"))
    }

    /// The items of a list, or else the value itself.
    pub(crate) fn items(self) -> impl Iterator<Item = Value<'a>> {
        let items = self.spanned.get_ref().as_array().map(|array| &array[..]);
        let items = items.unwrap_or(std::slice::from_ref(self.spanned));
        items.iter().map(move |spanned| Value { spanned, ..self })
    }

    /// One of a few words, in any letter case.
    pub(crate) fn choice<T: Display>(self, all: impl IntoIterator<Item = T>) -> Parsed<T> {
        let word = self.text()?.trim();
        let mut names = Vec::new();
        let mut is_it = |one: &T| names.push_mut(one.to_string()).eq_ignore_ascii_case(word);
        let found = all.into_iter().find(|one| is_it(one));
        found.ok_or_else(|| {
            format!("{word:?} is unknown: {}", suggest(word, names.iter().map(|n| &**n)))
        })
    }

    /// Relative to the file.
    pub(crate) fn path(self) -> Parsed<PathBuf> {
        match self.text()? {
            "" => Err("give a path, such as \".\"".into()),
            path if path.starts_with('~') => Err("~ is not expanded: write the path out".into()),
            path => Ok(self.document.folder.join(path).components().collect()),
        }
    }

    pub(crate) fn flag(self) -> Parsed<bool> {
        self.spanned.get_ref().as_bool().ok_or_else(|| self.wanted("true or false, without quotes"))
    }

    pub(crate) fn count(self) -> Parsed<u32> {
        self.figure()?.trim().parse().map_err(|_| "give a whole number".into())
    }

    pub(crate) fn number(self) -> Parsed<f64> {
        self.figure()?.trim().parse().map_err(|_| "give a number".into())
    }

    pub(crate) fn size(self) -> Parsed<u64> {
        units::size(&self.figure()?)
    }

    pub(crate) fn time(self) -> Parsed<Duration> {
        units::time(&self.figure()?)
    }

    /// A number as text, whether or not it was in quotes.
    fn figure(self) -> Parsed<String> {
        match self.spanned.get_ref() {
            DeValue::Integer(whole) if whole.radix() == 10 => Ok(whole.as_str().into()),
            DeValue::Float(number) => Ok(number.as_str().into()),
            DeValue::String(text) => Ok(text.to_string()),
            _ => Err(self.wanted("a decimal number")),
        }
    }

    fn wanted(&self, what: &str) -> String {
        format!("give {what}, not this {}", self.spanned.get_ref().type_str())
    }
}
