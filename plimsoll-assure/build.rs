//! Builds the acceptance test's probe as a static executable, so that it runs in any image.

use plimsoll_build::StaticProgram;

const PROBE: StaticProgram = StaticProgram {
    name: "probe",
    main: "src/probe/main.rs",
    sources: &["src/probe"],
    override_variable: None,
    has_own_start: false,
};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    if std::env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        PROBE.build()?;
    }
    Ok(())
}
