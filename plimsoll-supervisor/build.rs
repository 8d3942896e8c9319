//! Builds the supervisor as a static executable, for the library to embed.

use plimsoll_build::StaticProgram;

const SUPERVISOR: StaticProgram = StaticProgram {
    name: "supervisor",
    main: "src/guest/main.rs",
    sources: &["src/guest", "src/inspect", "src/wire"],
    override_variable: Some("PLIMSOLL_SUPERVISOR_BUILD"),
    has_own_start: false,
};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    if plimsoll_build::declare_platform() {
        SUPERVISOR.build()?;
    }
    Ok(())
}
