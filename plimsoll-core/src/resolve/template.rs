//! Which commands a template's Python can stand in for.

use std::sync::Arc;

use crate::request::{Command, Defaults, TemplateStep, list_imports};

/// What a sandbox knows of its template.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TemplateTerms {
    pub(crate) step: TemplateStep,
    pub(crate) imports: Arc<[String]>,
    /// What that Python was started with.
    pub(crate) defaults: Defaults,
    /// Whether `python` is another name for `python3`, as in a virtual environment.
    pub(crate) has_short_name: bool,
}

impl TemplateTerms {
    /// For the evidence of a result.
    pub(crate) fn describe(&self) -> String {
        let imports = list_imports(&self.imports);
        format!(
            "imports {imports}. Its Python has the same address layout and hash seed in every copy"
        )
    }

    /// Whether a new Python for `command`, which has its defaults by now, would start as the template's did.
    pub(crate) fn covers(&self, command: &Command) -> bool {
        let [program, first, rest @ ..] = command.get_argv() else { return false };
        let is_python = program == "python3" || self.has_short_name && program == "python";
        let names_code = match first.as_encoded_bytes() {
            b"-c" | b"-m" => !rest.is_empty(),
            script => !script.starts_with(b"-"),
        };
        let Defaults { env, cwd, user } = &self.defaults;
        is_python
            && names_code
            && command.get_tty().is_none()
            && (env, cwd, user) == (&command.env, &command.cwd, &command.user)
    }
}
