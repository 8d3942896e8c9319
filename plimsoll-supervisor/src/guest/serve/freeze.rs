//! Standing still between two messages, while the host saves the sandbox's kernel.

use std::collections::BTreeMap;

use super::command_handle::CommandHandle;
use crate::connection::Connection;
use crate::setup::{self, Sandbox};
use crate::sys::{self, process};
use crate::wire::{GuestMessage, HostMessage};

/// Returns whether this is now a copy. The channel may be another by then.
pub(super) fn until_thawed(
    host: &mut Connection,
    sandbox: &Sandbox,
    commands: &mut BTreeMap<u64, CommandHandle>,
) -> bool {
    let (daemons, running) = commands.keys().partition(|id| commands[id].has_ended);
    let frozen = GuestMessage::Frozen { commands: running, daemons };
    let (time_ns, copy) = loop {
        host.send(&frozen);
        let mut message = host.receive();
        if message.is_none() && sandbox.plan.machine.is_some() {
            let (channel, answer) = setup::call_host(&frozen);
            (*host, message) = (channel, Some(answer));
        }
        match message {
            Some(HostMessage::Thaw { time_ns, copy }) => break (time_ns, copy),
            // The host of a copy asks whether it is there.
            Some(_) => {}
            None => return false,
        }
    };
    if sandbox.plan.machine.is_some() {
        let seed = copy.as_ref().map(|copy| &copy.seed[..]);
        let catch_up =
            || setup::catch_up(seed, time_ns).map_err(|failure| sys::error(failure.errno));
        // A copy must not go on with its original's randomness.
        if sandbox.with_machine_capabilities(catch_up).is_err() {
            process::exit(1);
        }
    }
    let Some(copy) = copy else { return false };
    // A keeper kills its command once its handle is gone.
    commands.retain(|id, command| command.has_ended || copy.kept.contains(id));
    commands.values_mut().for_each(CommandHandle::restart_in_copy);
    true
}
