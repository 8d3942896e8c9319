//! Finds what a Python interpreter needs from the host, without running it.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result, Setting};
use crate::message;
use crate::os::open_regular;
use crate::request::{Access, Grant, GrantIndex, lookup_failed};

/// Adds the grants for `given`, and returns the folder to put first on `PATH`.
pub(crate) fn grant_python(given: &Path, grants: &mut Vec<Grant>) -> Result<PathBuf> {
    let failed = |cause| lookup_failed("use the interpreter", given, cause);
    let mut interpreter = std::path::absolute(given).map_err(failed)?;
    if interpreter.is_dir() {
        let is_bin = interpreter.join("python3").is_file();
        interpreter.push(if is_bin { "python3" } else { "bin/python3" });
    }
    if !interpreter.exists() {
        return Err(Error::invalid_setting(message![
            format!("there is no interpreter at {interpreter:?}: give "),
            Setting::PYTHON,
            " the path of one, or of a virtual environment",
        ]));
    }
    let real = interpreter.canonicalize().map_err(failed)?;
    let bin = interpreter.parent().unwrap_or(&interpreter).to_owned();

    let mut needed = Vec::new();
    let mut bases: Vec<PathBuf> = real.ancestors().nth(2).map(Path::to_owned).into_iter().collect();
    if let Some((venv, home)) = bin.parent().and_then(|venv| Some((venv, venv_home(venv)?))) {
        needed.push(venv.to_owned());
        bases.extend(home.parent().map(Path::to_owned));
    }
    // Earlier code may have written the environment, so what it points at must be a Python install.
    bases.retain(|base| has_standard_library(base));
    if bases.is_empty() {
        return Err(Error::invalid(format!(
            "cannot use the interpreter {given:?}: it belongs to no Python install. If it is a shim, \
             name what `python3 -c 'import sys; print(sys.executable)'` prints"
        )));
    }
    needed.extend(bases.iter().flat_map(|base| parts_of(base)));
    for path in needed {
        let real = path.canonicalize().map_err(failed)?;
        let access = GrantIndex::new(grants).access_at(&real).unwrap_or(Access::ReadOnly);
        grants.extend(Grant::resolve(&path, access)?);
    }

    // The interpreter's own rule changes no access. It carries the links that lead to it.
    match GrantIndex::new(grants).access_at(&real) {
        Some(access) if access != Access::Hidden => {
            grants.extend(Grant::resolve(&interpreter, access)?);
            Ok(bin)
        }
        _ => Err(Error::invalid(format!(
            "cannot use the interpreter {given:?}: it leads to {real:?}, which is hidden or lies \
             outside its install"
        ))),
    }
}

/// The folder of the interpreter that a virtual environment was made from.
fn venv_home(venv: &Path) -> Option<PathBuf> {
    let config = open_regular(&venv.join("pyvenv.cfg").canonicalize().ok()?).ok()?;
    let text = std::io::read_to_string(config.take(1 << 20)).ok()?;
    let mut settings =
        text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split_once('='));
    let (_, home) = settings.find(|(key, _)| key.trim().eq_ignore_ascii_case("home"))?;
    Some(PathBuf::from(home.trim()))
}

fn has_standard_library(prefix: &Path) -> bool {
    let entries = ["lib", "lib64"].into_iter().flat_map(|lib| fs::read_dir(prefix.join(lib)));
    let mut entries = Vec::from_iter(entries.flatten().flatten());
    // `/usr/lib` has hundreds of names, and every launch looks.
    entries.sort_by_cached_key(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"py"));
    entries.iter().any(|entry| entry.path().join("os.py").is_file())
}

/// The parts of an install. Its prefix as a whole could be a home folder, or `/`.
fn parts_of(prefix: &Path) -> impl Iterator<Item = PathBuf> {
    let real = prefix.canonicalize().ok();
    ["bin", "lib", "lib64", "include", "ssl"].into_iter().map(|part| prefix.join(part)).filter(
        move |part| match (part.canonicalize(), &real) {
            (Ok(part), Some(prefix)) => part.starts_with(prefix),
            _ => false,
        },
    )
}
