use std::path::PathBuf;

use super::hide::resolve_hidden;
use super::python::grant_python;
use crate::error::{Result, Setting};
use crate::isolation::{Note, NoteKind};
use crate::request::{Access, Grant, GrantIndex, Spec};

/// What a [`Spec`]'s paths lead to on the host.
pub(crate) struct Paths {
    pub(crate) grants: Vec<Grant>,
    pub(crate) first_on_path: Option<PathBuf>,
    pub(crate) notes: Vec<Note>,
}

impl Paths {
    /// Blocks on the file system if the spec names paths.
    pub(crate) fn look_up(spec: &Spec, inherited: &[Grant]) -> Result<Paths> {
        let mut grants = Vec::new();
        for (path, access) in spec.grants.iter().filter(|(_, access)| *access != Access::Hidden) {
            grants.extend(Grant::resolve(path, *access)?);
        }
        let mut notes = Vec::from_iter(single_file_note(&grants));
        let (hidden, unmatched) = resolve_hidden(spec, &grants, inherited)?;
        grants.extend(hidden);
        notes.extend(unmatched);
        let python = spec.python.as_ref().map(|given| grant_python(given, &mut grants));
        Ok(Paths { first_on_path: python.transpose()?, grants, notes })
    }
}

fn single_file_note(grants: &[Grant]) -> Option<Note> {
    let index = GrantIndex::new(grants);
    let is_alone = |grant: &&Grant| {
        let around = grant.path().parent().and_then(|folder| index.access_at(folder));
        grant.access() == Access::Writable && !grant.is_folder && around != Some(Access::Writable)
    };
    let text = format!(
        "{} {:?} grants a single file, so programs that replace it by a rename, such as sed -i and \
         most editors, fail on it: grant its folder instead",
        Setting::WRITABLE,
        grants.iter().find(is_alone)?.path()
    );
    Some(Note::new(NoteKind::SINGLE_FILE_GRANT, text))
}
