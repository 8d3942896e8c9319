//! The shell commands that install an AppArmor profile which allows user namespaces, and restricts nothing.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(super) const FOR_CONTAINERS: &str = "plimsoll-containers";

/// The profile is named for the whole path, so two programs with one file name each keep their own.
pub(super) fn install_for(program: &Path) -> String {
    let bytes = program.as_os_str().as_bytes();
    let plain = |byte: &u8| {
        Some(char::from(*byte)).filter(|c| c.is_ascii_alphanumeric() || "._-+/".contains(*c))
    };
    let name = String::from_iter(
        bytes.iter().map(|byte| plain(byte).filter(|c| !"+/.".contains(*c)).unwrap_or('-')),
    );
    // Any other byte could mean something to AppArmor or to the shell.
    let pattern = String::from_iter(
        bytes.iter().map(|byte| plain(byte).map_or(format!("\\x{byte:02x}"), String::from)),
    );
    install(&format!("plimsoll{name}"), &format!(" {pattern}"))
}

pub(super) fn install_for_containers() -> String {
    install(FOR_CONTAINERS, "")
}

fn install(name: &str, attachment: &str) -> String {
    let file = format!("/etc/apparmor.d/{name}");
    format!(
        "printf '%s\\n' 'abi <abi/4.0>, profile {name}{attachment} flags=(unconfined) {{ userns, }}' | sudo tee {file} && \
         sudo apparmor_parser --replace {file}"
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_stays_one_word_of_the_profile_and_of_the_shell() {
        let command = super::install_for("/opt/my app's/[v2]".as_ref());
        assert!(
            command.contains(
                r"profile plimsoll-opt-my-app-s--v2- /opt/my\x20app\x27s/\x5bv2\x5d flags="
            ),
            "{command}"
        );
    }
}
