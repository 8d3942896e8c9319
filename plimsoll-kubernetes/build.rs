//! Builds the loader as a static executable, for the library to embed.

use plimsoll_build::StaticProgram;

const LOADER: StaticProgram = StaticProgram {
    name: "loader",
    main: "src/loader/main.rs",
    sources: &["src/loader"],
    override_variable: None,
    has_own_start: true,
};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    if plimsoll_build::declare_platform() {
        LOADER.build()?;
    }
    Ok(())
}
