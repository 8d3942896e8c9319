//! The supervisor's loop. It never waits on the code, so a kill is always heard.

mod command_handle;
mod files;
mod input;
mod reclaim;
mod tunnels;

use std::collections::BTreeMap;

pub(crate) use command_handle::Slot;
use command_handle::{Progress, WATCHES};
use tunnels::Tunnels;

use crate::command::message::Word;
use crate::connection::Link;
use crate::setup::Sandbox;
use crate::sys::abi::{POLLIN, SIGCONT, pollfd};
use crate::sys::fd;
use crate::sys::process::{self, Reaped};
use crate::wire::{GuestMessage, HostMessage, SpawnError};

/// Returns when the channel ends, or when a keeper is lost.
pub(crate) fn until_closed(host: &mut Link, sandbox: &Sandbox, first: Slot) {
    let mut server =
        Server { sandbox, spare: Some(first), slots: BTreeMap::new(), tunnels: Tunnels::default() };
    loop {
        while let Some(order) = host.next() {
            server.obey(order, host);
        }
        host.flush();
        if host.ended() {
            return;
        }
        let mut watches = vec![host.watch(), pollfd::new(Some(&sandbox.child_events), POLLIN)];
        watches.push(server.spare.as_ref().map_or(pollfd::IGNORED, Slot::keeper_watch));
        watches.extend(server.slots.values().flat_map(Slot::watches));
        let (own, gateway) = (watches.len(), sandbox.gateway.as_ref());
        watches.extend(server.tunnels.watches(gateway));
        fd::poll(&mut watches, None);
        server.tunnels.turn(&watches[own..], gateway, host);

        // Before it has a command, a keeper speaks only if something has killed it or its process.
        let (mut seen, mut lost) = (watches[3..].chunks(WATCHES), watches[2].revents != 0);
        server.slots.retain(|id, slot| {
            let progress = slot.turn(*id, seen.next().unwrap_or_default(), sandbox, host);
            lost |= matches!(progress, Progress::Lost);
            matches!(progress, Progress::Running)
        });
        if lost {
            return host.flush();
        }
        if watches[1].revents != 0 {
            server.tend_keepers();
        }
        if watches[0].revents != 0 {
            host.fill(false);
        }
    }
}

struct Server<'a> {
    sandbox: &'a Sandbox,
    /// The slot that was observed at launch. The first command runs in it.
    spare: Option<Slot>,
    slots: BTreeMap<u64, Slot>,
    tunnels: Tunnels,
}

impl Server<'_> {
    fn obey(&mut self, order: HostMessage, host: &mut Link) {
        // An order can cross the report that its command has ended.
        let mut with = |id, act: &dyn Fn(&mut Slot)| self.slots.get_mut(&id).map_or((), act);
        match order {
            HostMessage::Input { id, bytes } => with(id, &|slot| slot.input.feed(&bytes)),
            HostMessage::EndInput { id } => with(id, &|slot| slot.input.end()),
            HostMessage::Credit { id, cost } => with(id, &|slot| slot.credit(cost as usize)),
            HostMessage::Kill { id } => with(id, &|slot| slot.tell_keeper(&Word::Kill)),
            HostMessage::Interrupt { id, after_ms } => {
                with(id, &|slot| slot.tell_keeper(&Word::Interrupt { after_ms }))
            }
            HostMessage::Signal { id, signal } => {
                with(id, &|slot| slot.tell_keeper(&Word::Signal { signal }))
            }
            HostMessage::Tunnel { id, order } => self.tunnels.obey(id, order, host),
            HostMessage::File { id, name, action } => {
                let answer = files::perform(&self.sandbox.work, &name, action);
                host.queue(&GuestMessage::File { id, answer });
            }
            HostMessage::Spawn { id, exec, backstop_ms } => {
                match self.spare.take().map_or_else(|| Slot::open(self.sandbox, false), Ok) {
                    Ok(slot) => self.slots.entry(id).or_insert(slot).start(&exec, backstop_ms),
                    Err(failure) => {
                        host.queue(&GuestMessage::NotStarted {
                            id,
                            obstacle: SpawnError::Setup { failure },
                        });
                    }
                }
            }
        }
    }

    fn tend_keepers(&mut self) {
        let _ = fd::read_more(&self.sandbox.child_events, &mut Vec::new(), 1024);
        while let Reaped::Child(pid, _) = process::reap(false) {
            self.slots.values_mut().filter(|slot| slot.keeper == pid).for_each(|s| s.keeper = 0);
        }
        // Where the code shares a keeper's user and pid namespace, it can stop it.
        for slot in self.slots.values().filter(|slot| slot.keeper != 0) {
            let _ = process::kill(slot.keeper, SIGCONT);
        }
    }
}
