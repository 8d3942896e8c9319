//! The `plimsoll` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    // This path still works after an upgrade has replaced the program's file.
    plimsoll_cli::main(vec!["/proc/self/exe".into()], std::env::args_os().skip(1).collect()).into()
}
