//! The file that holds a template's Python, for the tiers on the host's kernel.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use plimsoll_core::backend::TemplateStep;
use plimsoll_core::internal::{Checkpoint, clip};
use plimsoll_core::{Control, Error, ErrorKind, Result, Setting, message};

use super::builder::Launch;
use super::spawn_error;
use crate::host::error::failed;
use crate::wire::{self, PythonFile, SAVE_REPORT_BYTES, SaveReport};

/// The control, on the one CPU architecture whose processes the supervisor can save.
pub const TEMPLATES: Option<Control> =
    if cfg!(target_arch = "x86_64") { Some(Control::TEMPLATES) } else { None };

/// It is sealed, so no copy can change what the next one gets.
struct SavedPython(Arc<File>);

impl Launch {
    /// Gives the supervisor the file, if this sandbox prepares a template or is a copy of one.
    pub fn plan_template(&mut self) -> Result<()> {
        if self.admitted.template() == Some(TemplateStep::Prepare) {
            let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
            let file = self
                .step("make a file for the template", |_| Ok(memfd_create(c"template", flags)?))?;
            self.python_file = Some(File::from(file).into());
            self.plan.python_file =
                Some(PythonFile::Write { max_bytes: self.admitted.limits().memory() });
        } else if let Some(SavedPython(file)) =
            self.admitted.checkpoint().and_then(|saved| saved.0.downcast_ref())
        {
            self.python_file = Some(file.clone());
            self.plan.python_file = Some(PythonFile::Read);
        }
        Ok(())
    }
}

/// Call it once Python has forked.
pub(super) fn seal(file: &Arc<File>) -> Result<Checkpoint> {
    let seals = SealFlag::F_SEAL_WRITE
        | SealFlag::F_SEAL_GROW
        | SealFlag::F_SEAL_SHRINK
        | SealFlag::F_SEAL_SEAL;
    let mut head = vec![0; SAVE_REPORT_BYTES];
    fcntl(file, FcntlArg::F_ADD_SEALS(seals))
        .map_err(io::Error::from)
        .and_then(|_| file.read_at(&mut head, 0))
        .map_err(|cause| failed("seal the template's file", cause))?;
    let unsupported = |why| Error::from_message(ErrorKind::Unsupported, why);
    Err(match wire::parse_first(&head) {
        Some(SaveReport::Saved { .. }) => {
            return Ok(Checkpoint(Arc::new(SavedPython(file.clone()))));
        }
        Some(SaveReport::TooLarge) => Error::invalid_setting(message![
            "with its libraries, the template is larger than the limit on memory: raise ",
            Setting::MEMORY
        ]),
        Some(SaveReport::SharesMemory { name }) => unsupported(message![format!(
            "an import has mapped {:?} as shared memory, which all copies could write to: leave that module out, or use \
             the kernel tier",
            clip(&name.to_string_lossy(), 200)
        )]),
        Some(SaveReport::Failed { failure }) => {
            unsupported(spawn_error::failed(&failure).message().clone())
        }
        None => unsupported(message![
            "this host forbids ptrace, which a template needs on this tier: set the sysctl kernel.yama.ptrace_scope to 1, \
             and run outside any debugger or filter that forbids it. Or use a pool"
        ]),
    })
}
