//! Finds a project's secret files, its repositories, and the settings that other programs would run.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::os::open_regular;
use crate::request::{is_missing, lookup_failed};
use crate::resolve::hide::{MAX_NAMES, is_closed_to_caller};

/// At the project's top. Git, an editor, a shell or an agent on the host runs what they say.
#[rustfmt::skip]
const RUN_BY_HOST: [&str; 9] = [
    ".husky", ".githooks", ".pre-commit-config.yaml", ".envrc", ".vscode", ".idea", ".mcp.json", ".claude", ".cursor",
];
/// They go by name alone, so that the code cannot make a later run pass over a folder.
const NOT_SEARCHED: [&str; 6] = ["node_modules", "target", ".venv", "venv", ".tox", "__pycache__"];

#[rustfmt::skip]
const SECRET_FILES: [&str; 9] = [
    ".env", ".netrc", ".pypirc", ".git-credentials", ".pgpass", "id_rsa", "id_ecdsa", "id_ed25519", "credentials.json",
];
const SECRET_FOLDERS: [&str; 3] = [".ssh", ".aws", ".gnupg"];
/// The endings of `.env.*` that stand for a file without secrets.
const SAMPLES: [&str; 5] = ["example", "sample", "template", "dist", "defaults"];
const KEY_ENDINGS: [&str; 5] = ["pem", "key", "p12", "pfx", "tfstate"];
/// The keys in these are made for tests.
const TEST_FOLDERS: [&str; 6] = ["test", "tests", "__tests__", "testdata", "fixtures", "examples"];

#[derive(Default)]
pub(super) struct Survey {
    pub(super) read_only: Vec<PathBuf>,
    pub(super) secrets: Vec<PathBuf>,
    pub(super) dot_gits: Vec<PathBuf>,
}

impl Survey {
    pub(super) fn take(top: &Path) -> Result<Survey> {
        let mut survey = Survey {
            read_only: RUN_BY_HOST.map(|name| top.join(name)).into(),
            ..Survey::default()
        };
        let (mut pending, mut names) = (vec![(top.to_owned(), false)], 0);
        while let Some((folder, is_for_tests)) = pending.pop() {
            let failed = |cause| lookup_failed("look for secret files in", &folder, cause);
            let entries = match fs::read_dir(&folder) {
                Err(cause) if is_missing(&cause) || is_closed_to_caller(&folder) => continue,
                entries => entries.map_err(failed)?,
            };
            for entry in entries {
                let entry = entry.map_err(failed)?;
                let (path, name) =
                    (entry.path(), entry.file_name().to_string_lossy().to_lowercase());
                names += 1;
                if names > MAX_NAMES {
                    return Err(failed(io::Error::other(format!(
                        "the project has over {MAX_NAMES} names: name a smaller folder"
                    ))));
                } else if entry.file_name() == ".git" {
                    survey.dot_gits.push(path);
                } else if !entry.file_type().map_err(failed)?.is_dir() {
                    survey.secrets.extend(is_secret(&path, &name, is_for_tests).then_some(path));
                } else if SECRET_FOLDERS.contains(&&*name) {
                    survey.secrets.push(path);
                } else if !NOT_SEARCHED.contains(&&*name) {
                    pending.push((path, is_for_tests || TEST_FOLDERS.contains(&&*name)));
                }
            }
        }
        Ok(survey)
    }
}

fn is_secret(path: &Path, name: &str, is_for_tests: bool) -> bool {
    let ending = name.rsplit_once('.').map_or("", |(_, ending)| ending);
    let is_named = SECRET_FILES.contains(&name)
        || name.starts_with(".env.") && !SAMPLES.contains(&ending)
        || KEY_ENDINGS.contains(&ending) && !is_for_tests
        || name == ".npmrc" && may_have_token(path);
    is_named && path.is_file()
}

/// Most of these files have only settings that a build needs.
fn may_have_token(npmrc: &Path) -> bool {
    let text = open_regular(npmrc).and_then(|file| io::read_to_string(file.take(1 << 20)));
    text.map_or(true, |text| {
        ["_auth", "_password", "@"]
            .iter()
            .any(|sign| text.lines().any(|line| line.trim_start_matches('@').contains(sign)))
    })
}
