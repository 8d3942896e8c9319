//! The Python packages that some measures need.

use std::path::PathBuf;
use std::process::Command;

use super::{Fallible, TOP};

/// The interpreter of a virtual environment in the build folder, into which `package` is installed on first use.
pub(super) fn python_with(package: &str) -> Fallible<PathBuf> {
    let venv = PathBuf::from(format!("{TOP}/target/bench-packages/{package}"));
    let (python, done) = (venv.join("bin/python3"), venv.join("installed"));
    if !done.exists() {
        Command::new("/usr/bin/python3").args(["-m", "venv"]).arg(&venv).status()?;
        let installed =
            Command::new(&python).args(["-m", "pip", "install", "--quiet", package]).status()?;
        installed.success().then_some(()).ok_or_else(|| format!("{package} does not install"))?;
        std::fs::write(done, "")?;
    }
    Ok(python)
}
