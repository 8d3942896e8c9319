use crate::error::{Error, Result};
use crate::text::clip;

const MAX_IMPORTS: usize = 1024;
const MAX_NAME_BYTES: usize = 256;

/// What a sandbox, or one of its commands, has to do with a template.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TemplateStep {
    /// Python imports the modules here, and is saved.
    Prepare,
    /// The saved Python goes on here.
    Resume,
}

/// Names them for a message.
pub(crate) fn list_imports(imports: &[String]) -> String {
    if imports.is_empty() { "nothing".into() } else { clip(&imports.join(", "), 200) }
}

pub(crate) fn validate_imports(imports: &[String]) -> Result<()> {
    let is_identifier = |part: &str| {
        part.starts_with(|first: char| !first.is_numeric())
            && part.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    if imports.len() > MAX_IMPORTS {
        return Err(Error::invalid(format!(
            "a template imports at most {MAX_IMPORTS} modules: import one that imports the rest"
        )));
    }
    match imports
        .iter()
        .find(|name| name.len() > MAX_NAME_BYTES || !name.split('.').all(is_identifier))
    {
        Some(name) => Err(Error::invalid(format!(
            "{:?} cannot name a module: give each name as it would follow `import`, such as \"scipy.stats\"",
            clip(name, 100)
        ))),
        None => Ok(()),
    }
}
