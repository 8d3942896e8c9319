//! One case of an exam.

use std::path::PathBuf;

use plimsoll_core::internal::Bounds;

use crate::document::{Reading, Table, Value};
use crate::limits::Stated;

#[derive(Debug)]
pub(super) struct Case {
    pub(super) name: String,
    pub(super) args: Vec<String>,
    pub(super) stdin: Option<Content>,
    pub(super) expected: Option<Content>,
    pub(super) settings: Settings,
}

/// What the top of the file says for all cases, and a case may say for itself.
#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    pub(super) command: Vec<String>,
    pub(super) files: Vec<PathBuf>,
    pub(super) collect: Vec<String>,
    pub(super) checker: Vec<String>,
    pub(super) checker_files: Vec<PathBuf>,
    pub(super) is_exact: bool,
    pub(super) limits: Bounds,
}

#[derive(Clone, Debug)]
pub(super) enum Content {
    Text(String),
    File(PathBuf),
}

impl Case {
    pub(super) fn read(table: &mut Table<'_>, number: usize, usual: &Settings) -> Case {
        let case = Case {
            name: table
                .get("name", Value::text)
                .map_or_else(|| format!("case {number}"), Into::into),
            args: table.list("args", Value::word),
            stdin: Content::read(table, "stdin", "stdin_file"),
            expected: Content::read(table, "expected", "expected_file"),
            settings: Settings::read(table, usual),
        };
        if case.settings.command.is_empty() {
            table.complain_unless_told(
                "it has no command: add `command = [\"python3\", \"{submission}\"]` at the top",
            );
        }
        if case.expected.is_none() && case.settings.checker.is_empty() {
            table.complain_unless_told(
                "nothing judges it: add `expected`, `expected_file` or a `checker`",
            );
        }
        if let [_, flag, line, _] = &case.settings.command[..]
            && flag == "-c"
            && !line.contains('$')
            && !case.args.is_empty()
        {
            table.complain("its `args` would be lost: put \"$@\" into the command's line");
        }
        let is_taken = |path: &&PathBuf| {
            ["input", "output", "expected", "collected"].iter().any(|own| path.ends_with(own))
        };
        let Settings { files, checker_files, checker, .. } = &case.settings;
        if let Some(path) =
            files.iter().chain(checker_files).find(is_taken).filter(|_| !checker.is_empty())
        {
            table.complain(format!("a checker is given a file of the name of {path:?}: rename it"));
        }
        case
    }

    pub(super) fn answers(&self) -> impl Iterator<Item = &PathBuf> {
        let expected = match &self.expected {
            Some(Content::File(path)) => Some(path),
            _ => None,
        };
        expected.into_iter().chain(&self.settings.checker_files)
    }
}

impl Settings {
    pub(super) fn read(table: &mut Table<'_>, usual: &Settings) -> Settings {
        let collect = table.list("collect", Value::word);
        let compare = table.get("compare", |value| value.choice(["lines", "exact"]));
        Settings {
            command: table.get("command", command).unwrap_or_else(|| usual.command.clone()),
            files: [usual.files.clone(), table.list("files", existing)].concat(),
            collect: if collect.is_empty() { usual.collect.clone() } else { collect },
            checker: table.get("checker", command).unwrap_or_else(|| usual.checker.clone()),
            checker_files: [usual.checker_files.clone(), table.list("checker_files", existing)]
                .concat(),
            is_exact: compare.map_or(usual.is_exact, |how| how == "exact"),
            limits: Stated::read(table, usual.limits.clone()).bounds,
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
            table.complain(format!("keep one of `{text_key}` and `{file_key}`"));
        }
        text.or(file)
    }

    /// It blocks.
    pub(super) fn bytes(&self) -> plimsoll_core::Result<Vec<u8>> {
        let read = |path: &PathBuf| match path.metadata()? {
            found if found.is_file() && found.len() <= 256 << 20 => std::fs::read(path),
            _ => Err(std::io::Error::other("it is no regular file of at most 256 MiB")),
        };
        match self {
            Content::Text(text) => Ok(text.clone().into()),
            Content::File(path) => read(path).map_err(|cause| {
                plimsoll_core::Error::invalid(format!("cannot read {path:?}: {cause}"))
            }),
        }
    }
}

fn existing(value: Value<'_>) -> Reading<PathBuf> {
    let path = value.path()?;
    path.metadata().map_err(|cause| format!("cannot use {path:?}: {cause}")).map(|_| path)
}

/// One string is a line for the shell.
fn command(value: Value<'_>) -> Reading<Vec<String>> {
    match value.text() {
        Ok(line) => Ok(["sh", "-c", line, "sh"].map(Into::into).into()),
        Err(_) => value.items().map(Value::word).collect(),
    }
}
