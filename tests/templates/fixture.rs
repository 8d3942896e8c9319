//! A template with a module of the check's own.

use std::time::Duration;

use plimsoll::{Cell, Control, Enforcement, Evaluation, Request, Result, Session, Spec, Template};
use plimsoll_conformance::{Skip, Subject, open_folder};
use tempfile::TempDir;

/// Long enough for a guest under emulation.
pub(crate) const AMPLE: Duration = Duration::from_secs(300);

/// A granted folder with `own.py` in it.
pub(crate) struct Module {
    pub(crate) folder: TempDir,
}

impl Module {
    pub(crate) fn new(subject: &Subject, source: &str) -> Result<Module, Skip> {
        subject.needs(Control::TEMPLATES)?;
        subject.needs(Control::LIVE_GRANTS)?;
        let folder = open_folder();
        std::fs::write(folder.path().join("own.py"), source).unwrap();
        Ok(Module { folder })
    }

    pub(crate) fn spec(&self) -> Spec {
        Spec::new().read_only(self.folder.path()).env("PYTHONPATH", self.folder.path())
    }

    pub(crate) async fn template(&self, subject: &Subject) -> Result<Template> {
        subject.runner.template(self.spec(), ["own"]).await
    }
}

pub(crate) async fn template(subject: &Subject, imports: &[&str]) -> Result<Template, Skip> {
    subject.needs(Control::TEMPLATES)?;
    Ok(subject.runner.template(Spec::new(), imports.to_vec()).await.unwrap())
}

/// Whether its copies are of a whole sandbox, and not of one process.
pub(crate) fn copies_whole(subject: &Subject) -> bool {
    subject.declared.controls().get(&Control::MEMORY_FORKS) != Enforcement::Absent
}

pub(crate) fn python(words: &[&str]) -> Request {
    Request::new("python3").args(words).timeout(AMPLE)
}

pub(crate) async fn value(template: &Template, code: &str) -> String {
    value_of(template.eval(Cell::python(code).timeout(AMPLE)).await.unwrap())
}

pub(crate) async fn value_in(session: &Session, code: &str) -> String {
    value_of(session.eval(Cell::python(code).timeout(AMPLE)).await.unwrap())
}

fn value_of(Evaluation { result, value, .. }: Evaluation) -> String {
    assert!(result.success(), "{}: {}", result.termination(), result.stderr_text());
    value.unwrap_or_default()
}
