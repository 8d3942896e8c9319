//! Sets `cfg(supported_platform)`.

fn main() {
    plimsoll_build::declare_platform();
}
