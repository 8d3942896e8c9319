//! One case of an exam.

use std::ffi::OsString;

use plimsoll_core::internal::Bounds;

use super::source::Source;
use crate::document::{Parsed, Table, Value};
use crate::limits::StatedLimits;

/// What a checker finds in its working folder.
const RESERVED_NAMES: [&str; 4] = ["input", "output", "expected", "collected"];

#[derive(Debug)]
pub(super) struct Case {
    pub(super) name: String,
    pub(super) args: Vec<String>,
    pub(super) stdin: Option<Content>,
    pub(super) expected: Option<Content>,
    pub(super) settings: Settings,
}

/// What the top of the file says for all cases, and a case may say for itself.
///
/// A case's `files` and `checker_files` are only those that it adds to the top's.
#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    pub(super) command: Vec<String>,
    pub(super) files: Vec<Source>,
    pub(super) collect: Vec<String>,
    pub(super) checker: Vec<String>,
    pub(super) checker_files: Vec<Source>,
    pub(super) is_exact: bool,
    pub(super) limits: Bounds,
    /// One of the reserved names, if a file here or at the top has it.
    reserved_name: Option<OsString>,
}

#[derive(Clone, Debug)]
pub(super) enum Content {
    Text(String),
    File(Source),
}

impl Case {
    pub(super) fn read(table: &mut Table<'_>, number: usize, defaults: &Settings) -> Case {
        let case = Case {
            name: table
                .get("name", Value::text)
                .map_or_else(|| format!("case {number}"), Into::into),
            args: table.list("args", Value::word),
            stdin: Content::read(table, "stdin", "stdin_file"),
            expected: Content::read(table, "expected", "expected_file"),
            settings: Settings::read(table, defaults),
        };
        if case.settings.command.first().is_none_or(String::is_empty) {
            table.report_error_if_first(
                "it has no command: add `command = [\"python3\", \"{submission}\"]` at the top",
            );
        }
        if case.expected.is_none() && case.settings.checker.is_empty() {
            table.report_error_if_first(
                "nothing judges it: add `expected`, `expected_file` or a `checker`",
            );
        }
        if let [_, flag, line, _] = &case.settings.command[..]
            && flag == "-c"
            && !line.contains('$')
            && !case.args.is_empty()
        {
            table.report_error("its `args` would be lost: put \"$@\" into the command's line");
        }
        if let Some(name) = &case.settings.reserved_name
            && !case.settings.checker.is_empty()
        {
            table.report_error(format!(
                "a checker is given a file of the name of {name:?}: rename it"
            ));
        }
        case
    }

    pub(super) fn answers(&self) -> impl Iterator<Item = &Source> {
        let expected = match &self.expected {
            Some(Content::File(source)) => Some(source),
            _ => None,
        };
        expected.into_iter().chain(&self.settings.checker_files)
    }
}

impl Settings {
    pub(super) fn read(table: &mut Table<'_>, defaults: &Settings) -> Settings {
        let collect = table.list("collect", Value::word);
        let compare = table.get("compare", |value| value.choice(["lines", "exact"]));
        let own_command = table.get("command", command);
        let files = table.list("files", existing);
        let checker = table.get("checker", command);
        let checker_files = table.list("checker_files", existing);
        let mut names = files.iter().chain(&checker_files).map(|source| &source.name);
        let reserved_name = names.find(|name| RESERVED_NAMES.iter().any(|own| name == own));
        Settings {
            reserved_name: reserved_name.or(defaults.reserved_name.as_ref()).cloned(),
            command: own_command.unwrap_or_else(|| defaults.command.clone()),
            files,
            collect: if collect.is_empty() { defaults.collect.clone() } else { collect },
            checker: checker.unwrap_or_else(|| defaults.checker.clone()),
            checker_files,
            is_exact: compare.map_or(defaults.is_exact, |how| how == "exact"),
            limits: StatedLimits::read(table, defaults.limits.clone()).bounds,
        }
    }
}

impl Content {
    fn read(
        table: &mut Table<'_>,
        text_key: &'static str,
        file_key: &'static str,
    ) -> Option<Content> {
        let text = table.get(text_key, Value::word).map(Content::Text);
        let file = table.get(file_key, existing).map(Content::File);
        if text.is_some() && file.is_some() {
            table.report_error(format!("keep one of `{text_key}` and `{file_key}`"));
        }
        text.or(file)
    }

    /// It blocks.
    pub(super) fn bytes(&self) -> plimsoll_core::Result<Vec<u8>> {
        match self {
            Content::Text(text) => Ok(text.clone().into()),
            Content::File(source) => source.read(),
        }
    }
}

fn existing(value: Value<'_>) -> Parsed<Source> {
    let path = value.path()?;
    Source::resolve(&path).map_err(|cause| format!("cannot use {path:?}: {cause}"))
}

/// One string is a line for the shell.
fn command(value: Value<'_>) -> Parsed<Vec<String>> {
    match value.text() {
        Ok(line) => Ok(["sh", "-c", line, "sh"].map(Into::into).into()),
        Err(_) => value.items().map(Value::word).collect(),
    }
}
