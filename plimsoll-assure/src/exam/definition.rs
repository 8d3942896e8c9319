//! The exam's file, parsed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use plimsoll_core::{Error, Result, Tier};

use super::case::{Case, Settings};
use crate::document::{self, Value};
use crate::storage;

#[derive(Debug)]
pub(super) struct ExamDefinition {
    pub(super) name: String,
    pub(super) floor: Tier,
    pub(super) image: Option<String>,
    /// What the top of the file says.
    pub(super) defaults: Settings,
    pub(super) cases: Vec<Case>,
    /// The real paths of the files that hold answers: this one, expected outputs and checkers.
    pub(super) answers: Arc<BTreeSet<PathBuf>>,
}

impl ExamDefinition {
    pub(super) fn load(path: &Path) -> Result<ExamDefinition> {
        let unreadable = |cause| Error::invalid(format!("cannot read the exam {path:?}: {cause}"));
        let text = storage::read_text(path).map_err(unreadable)?;
        let real = path.canonicalize().map_err(unreadable)?;
        document::read(path, &text, |top| {
            top.version(1);
            let own_name = path.file_stem().unwrap_or_default().to_string_lossy();
            let name = top.get("name", Value::text).unwrap_or(&own_name).to_owned();
            let floor =
                top.need("floor", "`floor = \"container\"`", |value| value.choice(Tier::ALL));
            let image = top.get("image", Value::text).map(Into::into);
            let defaults = Settings::read(top, &Settings::default());
            let mut names = BTreeSet::new();
            let mut count = 0;
            let cases = top.list("case", |value| {
                count += 1;
                let case = value.table(|table| Case::read(table, count, &defaults))?;
                match names.insert(case.name.clone()) {
                    true => Ok(case),
                    false => Err(format!("another case is named {:?}: rename one", case.name)),
                }
            });
            if count == 0 {
                top.report_error(
                    "there is no case: add [[case]], with `expected` or a `checker` below it",
                );
            }
            let answers = cases.iter().flat_map(Case::answers).chain(&defaults.checker_files);
            let answers = answers.map(|source| source.real.clone()).chain([real]);
            let answers = Arc::new(answers.collect());
            ExamDefinition {
                name,
                floor: floor.unwrap_or(Tier::Vm),
                image,
                defaults,
                cases,
                answers,
            }
        })
    }

    /// A file or folder with answers that lies within the real path `shown`, or holds it.
    pub(super) fn answer_seen_through(&self, shown: &Path) -> Option<&PathBuf> {
        // Paths sort by their components, so everything beneath one comes right after it.
        let next = self.answers.range(shown.to_owned()..).next();
        let beneath = next.filter(|answer| answer.starts_with(shown));
        beneath.or_else(|| shown.ancestors().find_map(|above| self.answers.get(above)))
    }
}
