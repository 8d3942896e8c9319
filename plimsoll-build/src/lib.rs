//! What Plimsoll's build scripts share.
//!
//! **This crate is internal.** It is outside Plimsoll's compatibility promise, and the crates that use
//! it pin its exact version.
#![allow(clippy::print_stdout, reason = "a build script talks to Cargo on standard output")]

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

/// Sets `cfg(supported_platform)` if the target can have Plimsoll's walls, and returns whether it can.
#[doc(hidden)]
pub fn declare_platform() -> bool {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(supported_platform)");
    let system = env::var("CARGO_CFG_TARGET_OS").unwrap_or_default();
    let architecture = env::var("CARGO_CFG_TARGET_ARCH").unwrap_or_default();
    // The supervisor's manifest repeats this for its dependencies, since Cargo cannot see this `cfg`.
    let is_supported = system == "linux" && ["x86_64", "aarch64"].contains(&&*architecture);
    if is_supported {
        println!("cargo::rustc-cfg=supported_platform");
    }
    is_supported
}

/// A program that uses std alone, and that a library embeds as a static executable.
#[doc(hidden)]
#[derive(Debug)]
pub struct StaticProgram {
    /// The name of the executable in `OUT_DIR`.
    pub name: &'static str,
    /// Its `main.rs`, from the package's root.
    pub main: &'static str,
    /// Every folder that it has source in.
    pub sources: &'static [&'static str],
    /// An environment variable that can name a finished executable, to use instead.
    pub override_variable: Option<&'static str>,
    /// Whether it has a `_start` of its own, and so leaves out the C library's start-up.
    pub has_own_start: bool,
}

impl StaticProgram {
    /// Puts the executable into `OUT_DIR`.
    pub fn build(&self) -> Result<(), Box<dyn Error>> {
        for folder in self.sources {
            println!("cargo::rerun-if-changed={folder}");
        }
        let output = PathBuf::from(env::var("OUT_DIR")?).join(self.name);

        if let Some(variable) = self.override_variable {
            println!("cargo::rerun-if-env-changed={variable}");
            if let Some(own) = env::var_os(variable).map(PathBuf::from) {
                println!("cargo::rerun-if-changed={}", own.display());
                std::fs::copy(&own, output)
                    .map_err(|cause| format!("cannot read {own:?}: {cause}"))?;
                return Ok(());
            }
        }

        let mut rustc = Command::new(env::var("RUSTC")?);
        rustc
            .args([self.main, "--edition=2024"])
            .arg(format!("--crate-name=plimsoll_{}", self.name));
        rustc.arg(format!("--target={}", env::var("TARGET")?)).arg("-o").arg(&output);
        // A fixed address spares each launch the relocations. The program's memory is never shared
        // with the code, which gets its own layout at `execve`.
        rustc.args(["-Ctarget-feature=+crt-static", "-Crelocation-model=static", "-Cpanic=abort"]);
        rustc.args(["-Copt-level=s", "-Clto", "-Ccodegen-units=1", "-Cstrip=symbols"]);
        if self.has_own_start {
            rustc.arg("-Clink-arg=-nostartfiles");
        }
        if let Ok(linker) = env::var("RUSTC_LINKER") {
            rustc.arg(format!("-Clinker={linker}"));
        }
        if rustc.status()?.success() {
            return Ok(());
        }
        let mut message = format!(
            "cannot build the {}. It needs a static C library: install libc6-dev (Debian) or \
             glibc-static (Fedora)",
            self.name
        );
        if let Some(variable) = self.override_variable {
            message += &format!(", or name a build of your own in {variable}");
        }
        Err(message.into())
    }
}
