use std::collections::BTreeMap;
use std::path::PathBuf;

use super::hide::resolve_hidden;
use super::project::{Project, grant_folder};
use super::python::grant_python;
use super::toolchain::{Install, grant_toolchain};
use crate::error::{Result, Setting};
use crate::isolation::{Note, NoteKind};
use crate::request::{Access, Grant, GrantIndex, Spec, Toolchain};

/// What a [`Spec`]'s paths lead to on the host.
pub(crate) struct Paths {
    pub(crate) grants: Vec<Grant>,
    pub(crate) first_on_path: Option<PathBuf>,
    pub(crate) notes: Vec<Note>,
    /// With the note on what was chosen.
    pub(crate) project: Option<(Project, Note)>,
    pub(crate) toolchains: BTreeMap<Toolchain, Install>,
}

impl Paths {
    /// Blocks on the file system if the spec names paths.
    pub(crate) fn look_up(spec: &Spec, inherited: &[Grant]) -> Result<Paths> {
        let mut grants = Vec::new();
        for (path, access) in spec.grants.iter().filter(|(_, access)| *access != Access::Hidden) {
            grants.extend(Grant::resolve(path, *access)?);
        }
        let folder = spec.project.as_deref().map(grant_folder).transpose()?;
        grants.extend(folder.clone());
        let mut notes = Vec::from_iter(single_file_note(&grants));
        let (hidden, unmatched) = resolve_hidden(spec, &grants, inherited)?;
        grants.extend(hidden);
        notes.extend(unmatched);
        let project =
            folder.map(|top| Project::protect(top.path(), &mut grants, inherited)).transpose()?;
        let python = spec.python.as_ref().map(|given| grant_python(given, &mut grants));
        let first_on_path = python.transpose()?;
        let mut toolchains = BTreeMap::new();
        for toolchain in &spec.toolchains {
            toolchains.insert(*toolchain, grant_toolchain(*toolchain, &mut grants, inherited)?);
        }
        Ok(Paths { first_on_path, grants, notes, project, toolchains })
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
