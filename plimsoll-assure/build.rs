//! Builds the acceptance test's probe as a static executable, so that it runs in any image.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/probe");
    if env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    let output = PathBuf::from(env::var("OUT_DIR")?).join("probe");
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args(["src/probe/main.rs", "--edition=2024", "--crate-name=plimsoll_probe"]);
    rustc.arg(format!("--target={}", env::var("TARGET")?)).arg("-o").arg(&output);
    rustc.args(["-Ctarget-feature=+crt-static", "-Crelocation-model=static", "-Cpanic=abort"]);
    rustc.args(["-Copt-level=s", "-Clto", "-Cstrip=symbols"]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    if !rustc.status()?.success() {
        return Err(
            "cannot build the probe. It needs a static C library: install libc6-dev (Debian) \
                    or glibc-static (Fedora)"
                .into(),
        );
    }
    Ok(())
}
