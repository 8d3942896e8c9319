//! Packs and unpacks the sandbox's own files, in a fork that is trusted as the supervisor is.
//!
//! The code may be changing them meanwhile, and an archive may be the work of other code. So every name is opened
//! one part at a time, no link is followed, and nothing is done at or beneath a skipped name, such as a grant.

mod pack;
mod unpack;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;

use crate::setup::Sandbox;
use crate::sys::{self, fd, process};
use crate::wire::{ArchiveAction, ArchiveRequest, CHUNK};

/// Exits with the error's number, or with 0. Standard error names the file that it failed at.
pub(crate) fn run(sandbox: &Sandbox, request: &ArchiveRequest) -> ! {
    let layers = [&sandbox.layers.root, &sandbox.layers.grants].into_iter().flatten();
    // Closing the exec socket tells the supervisor that it has started.
    // SAFETY: only these and the standard streams are used from here on, and this never returns.
    #[allow(unsafe_code)]
    unsafe {
        fd::close_others(&Vec::from_iter(layers.map(AsFd::as_fd)))
    };
    process::set_name(c"sandbox-files");
    let mut name = Default::default();
    match perform(sandbox, request, &mut name) {
        Ok(()) => process::exit(0),
        Err(cause) => {
            let _ = write!(io::stderr(), "/{}: {cause}", name.display());
            process::exit(sys::errno(&cause))
        }
    }
}

fn perform(sandbox: &Sandbox, request: &ArchiveRequest, name: &mut PathBuf) -> io::Result<()> {
    let skipped: BTreeSet<_> = request.skipped.iter().map(AsRef::as_ref).collect();
    // The process starts in the working folder.
    let scratch = fd::open("..", fd::FOLDER_HANDLE_FLAGS)?;
    let has_owners = sandbox.plan.wall.has_real_users();
    let output =
        BufWriter::with_capacity(CHUNK, File::from(io::stdout().as_fd().try_clone_to_owned()?));
    let mut packer = pack::Packer::new(output, &skipped, has_owners, name);
    match &request.action {
        ArchiveAction::Pack { with_scratch } => {
            sandbox.layers.root.iter().try_for_each(|layer| packer.add_layer(layer))?;
            if *with_scratch {
                packer.add_scratch(&scratch)?;
            }
            packer.finish()
        }
        ArchiveAction::PackGrants { known } => {
            packer.leave_out(known);
            sandbox.with_machine_capabilities(|| {
                sandbox.layers.grants.iter().try_for_each(|layer| packer.add_layer(layer))
            })?;
            packer.finish()
        }
        ArchiveAction::Unpack => {
            drop(packer);
            let root = sandbox.layers.root.as_ref().map(|_| File::open("/")).transpose()?;
            let input = BufReader::with_capacity(
                CHUNK,
                File::from(io::stdin().as_fd().try_clone_to_owned()?),
            );
            unpack::Unpacker::new(root, scratch, &skipped, has_owners).run(input, name)
        }
    }
}
