//! Builds the supervisor as a static executable, for the library to embed.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/guest");
    println!("cargo::rerun-if-changed=src/inspect");
    println!("cargo::rerun-if-changed=src/wire");
    println!("cargo::rerun-if-env-changed=PLIMSOLL_SUPERVISOR_BUILD");
    let (system, processor) =
        (env::var("CARGO_CFG_TARGET_OS")?, env::var("CARGO_CFG_TARGET_ARCH")?);
    if system != "linux" || !["x86_64", "aarch64"].contains(&&*processor) {
        return Ok(());
    }
    let output = PathBuf::from(env::var("OUT_DIR")?).join("supervisor");

    if let Some(own) = env::var_os("PLIMSOLL_SUPERVISOR_BUILD").map(PathBuf::from) {
        println!("cargo::rerun-if-changed={}", own.display());
        std::fs::copy(&own, output).map_err(|cause| format!("cannot read {own:?}: {cause}"))?;
        return Ok(());
    }

    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args(["src/guest/main.rs", "--edition=2024", "--crate-name=plimsoll_supervisor"]);
    rustc.arg(format!("--target={}", env::var("TARGET")?)).arg("-o").arg(&output);
    // A fixed address spares each launch the relocations. The supervisor's memory is never shared
    // with the code, which gets its own layout at `execve`.
    rustc.args(["-Ctarget-feature=+crt-static", "-Crelocation-model=static", "-Cpanic=abort"]);
    rustc.args(["-Copt-level=s", "-Clto", "-Ccodegen-units=1", "-Cstrip=symbols"]);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    if !rustc.status()?.success() {
        return Err("cannot build the supervisor. It needs a static C library: install libc6-dev \
                    (Debian) or glibc-static (Fedora), or name a build of your own in \
                    PLIMSOLL_SUPERVISOR_BUILD"
            .into());
    }
    Ok(())
}
