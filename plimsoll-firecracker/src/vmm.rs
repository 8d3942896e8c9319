//! One build of Firecracker, and the device that it needs.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use plimsoll_core::Result;
use plimsoll_supervisor::{Log, Tool, ToolCache, unavailable};
use semver::Version;

const INSTALL: &str = "get it from https://github.com/firecracker-microvm/firecracker/releases";
/// 1.16.0 can hang a restored guest.
const MIN_VERSION: Version = Version::new(1, 16, 1);
pub(crate) const KVM: &str = "/dev/kvm";

#[derive(Debug)]
pub(crate) struct Vmm {
    pub(crate) tool: Tool,
    /// Such as `Firecracker v1.16.1`.
    pub(crate) version: String,
    /// The official releases are static, and need none of the host's libraries.
    pub(crate) is_static: bool,
}

impl Vmm {
    /// It blocks.
    pub(crate) fn find(named: Option<&Path>) -> Result<Arc<Vmm>> {
        static CACHE: ToolCache<Vmm> = ToolCache::empty();
        let tool = Tool::find("firecracker", "PLIMSOLL_FIRECRACKER", named, INSTALL)?;
        CACHE.get_or_probe(tool, Vmm::probe)
    }

    fn probe(tool: Tool) -> Result<Vmm> {
        let refuse = |why: String| unavailable(format!("cannot use {:?}: {why}", tool.path));
        let mut command = Command::new(&tool.path);
        let mut head = Vec::new();
        command.arg("--version");
        let asked = Log::ask([command]).and_then(|[said]| {
            File::open(&tool.path)?.take(4096).read_to_end(&mut head).map(|_| said)
        });
        let said = asked.map_err(|cause| refuse(cause.to_string()))?;
        let version = check_version(&said).map_err(|why| refuse(format!("{why}: {INSTALL}")))?;
        let is_static =
            head.starts_with(b"\x7fELF") && !head.windows(4).any(|word| word == b"/ld-");
        Ok(Vmm { version, tool, is_static })
    }
}

/// Takes what `firecracker --version` printed, and returns its line with the version.
fn check_version(said: &str) -> std::result::Result<String, String> {
    let number = said.lines().find_map(|line| line.strip_prefix("Firecracker v"));
    let number = number.ok_or("it does not say that it is Firecracker")?.trim();
    let name = format!("Firecracker v{}", number.escape_default());
    match Version::parse(number) {
        // A suffix such as `-dirty` marks a build from source, so only the numbers count.
        Ok(found) if Version::new(found.major, found.minor, found.patch) >= MIN_VERSION => Ok(name),
        _ => Err(format!("it is {name}, and {MIN_VERSION} or later is needed")),
    }
}

pub(crate) fn check_kvm() -> Result<()> {
    File::options().read(true).write(true).open(KVM).map(drop).map_err(|cause| {
        let fix = match cause.kind() {
            ErrorKind::PermissionDenied => "Add this user to the kvm group",
            _ => "Switch on virtualisation, nested if this is a VM, and load the kvm module",
        };
        unavailable(format!("cannot open {KVM}: {cause}. {fix}")).with_source(cause)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Finds a stand-in for Firecracker that prints this version.
    fn find(version: &str) -> Result<Arc<Vmm>> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("firecracker");
        // Another process writes it, so that no child of this one can still hold it open for writing.
        let script = r#"printf '#!/bin/sh\necho Firecracker v%s\n' "$1" > "$0" && chmod +x "$0""#;
        let mut write = Command::new("sh");
        assert!(write.args(["-c", script]).arg(&path).arg(version).status().unwrap().success());
        Vmm::find(Some(&path))
    }

    #[test]
    fn a_version_before_the_documented_one_is_refused_with_the_fix() {
        for old in ["1.16.0", "1.16.0-dev", "1.9.9", "0.25.2", "unknown"] {
            let message = find(old).unwrap_err().to_string();
            let cause = format!("it is Firecracker v{old}, and 1.16.1 or later is needed");
            assert!(message.contains(&cause) && message.contains(INSTALL), "{message}");
        }
        for new in ["1.16.1", "1.16.1-dirty", "1.16.10", "1.17.0-dev", "2.0.0"] {
            assert_eq!(find(new).unwrap().version, format!("Firecracker v{new}"));
        }
    }
}
