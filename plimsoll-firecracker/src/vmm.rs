//! One build of Firecracker, and the device that it needs.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use plimsoll_core::Result;
use plimsoll_supervisor::{Answers, Log, Tool, unavailable};

const INSTALL: &str = "get it from https://github.com/firecracker-microvm/firecracker/releases";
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
        static ANSWERS: Answers<Vmm> = Answers::none();
        ANSWERS
            .of(Tool::find("firecracker", "PLIMSOLL_FIRECRACKER", named, INSTALL)?, Vmm::question)
    }

    fn question(tool: Tool) -> Result<Vmm> {
        let refuse = |why: String| unavailable(format!("cannot use {:?}: {why}", tool.path));
        let (mut command, mut head) = (Command::new(&tool.path), Vec::new());
        command.arg("--version");
        let asked = Log::ask([command]).and_then(|[said]| {
            File::open(&tool.path)?.take(4096).read_to_end(&mut head).map(|_| said)
        });
        let said = asked.map_err(|cause| refuse(cause.to_string()))?;
        let version = said.lines().find(|line| line.starts_with("Firecracker v"));
        let version = version
            .ok_or_else(|| refuse(format!("it does not say that it is Firecracker: {INSTALL}")))?;
        let is_static =
            head.starts_with(b"\x7fELF") && !head.windows(4).any(|word| word == b"/ld-");
        Ok(Vmm { version: version.trim().escape_default().to_string(), tool, is_static })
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
