//! The exam's file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use plimsoll_core::{Error, Result, Tier};

use super::case::{Case, Settings};
use crate::document::{self, Value};
use crate::storage;

#[derive(Debug)]
pub(super) struct Paper {
    pub(super) name: String,
    pub(super) floor: Tier,
    pub(super) image: Option<String>,
    pub(super) cases: Vec<Case>,
    /// The real paths of the files that hold answers: this one, expected outputs and checkers.
    pub(super) answers: BTreeSet<PathBuf>,
}

impl Paper {
    pub(super) fn load(path: &Path) -> Result<Paper> {
        let text = storage::read_text(path);
        let text = text
            .map_err(|cause| Error::invalid(format!("cannot read the exam {path:?}: {cause}")))?;
        document::read(path, &text, |top| {
            top.version(1);
            let own_name = path.file_stem().unwrap_or_default().to_string_lossy();
            let name = top.get("name", Value::text).unwrap_or(&own_name).to_owned();
            let floor =
                top.need("floor", "`floor = \"container\"`", |value| value.choice(Tier::ALL));
            let image = top.get("image", Value::text).map(Into::into);
            let (usual, mut names, mut count) =
                (Settings::read(top, &Settings::default()), BTreeSet::new(), 0);
            let cases = top.list("case", |value| {
                count += 1;
                let case = value.table(|table| Case::read(table, count, &usual))?;
                match names.insert(case.name.clone()) {
                    true => Ok(case),
                    false => Err(format!("another case is named {:?}: rename one", case.name)),
                }
            });
            if count == 0 {
                top.complain(
                    "there is no case: add [[case]], with `expected` or a `checker` below it",
                );
            }
            let answers = cases.iter().flat_map(Case::answers).map(PathBuf::as_path).chain([path]);
            let answers = answers.flat_map(Path::canonicalize).collect();
            Paper { name, floor: floor.unwrap_or(Tier::Vm), image, cases, answers }
        })
    }
}
