//! The supervisor's loop. It never waits on the code, so it can always act on a kill.

mod command_handle;
mod files;
mod freeze;
mod input;
mod reclaim;
mod streams;
mod terminal;
mod tunnels;
mod wake;

use std::collections::BTreeMap;

pub(crate) use command_handle::CommandHandle;
use command_handle::{POLLFDS_PER_COMMAND, Progress};
use streams::Streams;
use tunnels::Tunnels;
use wake::WakeSocket;

use crate::command::account::Account;
use crate::command::role::Role;
use crate::connection::Connection;
use crate::setup::{MemoryCgroup, Sandbox};
use crate::step::step;
use crate::sys::abi::{POLLIN, SIGCONT, pollfd};
use crate::sys::confine;
use crate::sys::fd;
use crate::sys::process::{self, Reaped};
use crate::wire::{Exec, Failure, GuestMessage, HostMessage, SpawnError, Step, TemplateStep};

/// Returns when the channel ends, or when a keeper is lost.
pub(crate) fn until_closed(host: &mut Connection, sandbox: &Sandbox, first: CommandHandle) {
    let mut server = Server {
        sandbox,
        spare: Some(first),
        python: None,
        commands: BTreeMap::new(),
        tunnels: Tunnels::default(),
    };
    loop {
        while let Some(message) = host.next() {
            server.handle(message, host);
        }
        host.flush();
        if host.ended() {
            return;
        }
        let mut pollfds = vec![host.pollfd(), pollfd::new(Some(&sandbox.child_events), POLLIN)];
        pollfds.push(server.spare.as_ref().map_or(pollfd::IGNORED, CommandHandle::keeper_pollfd));
        pollfds.push(sandbox.memory.as_ref().map_or(pollfd::IGNORED, MemoryCgroup::pollfd));
        pollfds.extend(server.commands.values().flat_map(|command| command.pollfds(host)));
        let first_tunnel = pollfds.len();
        let gateway = sandbox.gateway.as_ref();
        pollfds.extend(server.tunnels.pollfds(gateway, host));
        let repeats = server.commands.values_mut().map(|one| one.streams.repeat_end_of_input());
        fd::poll(&mut pollfds, repeats.flatten().min());
        let (own, tunnels) = pollfds.split_at(first_tunnel);
        let [channel, children, spare, memory, commands @ ..] = own else { unreachable!() };
        server.tunnels.handle_events(tunnels, gateway, host);

        // Before it has a command, a keeper sends a message only if something has killed it or its process.
        let mut lost = spare.revents != 0;
        let mut polled = commands.chunks(POLLFDS_PER_COMMAND);
        server.commands.retain(|id, command| {
            let progress =
                command.handle_events(*id, polled.next().unwrap_or_default(), sandbox, host);
            lost |= matches!(progress, Progress::Lost);
            matches!(progress, Progress::Running)
        });
        if lost {
            return host.flush();
        }
        if let Some(cgroup) = sandbox.memory.as_ref().filter(|_| memory.revents != 0) {
            cgroup.stop_thrashing();
        }
        if children.revents != 0 {
            server.reap_keepers();
        }
        if channel.revents != 0 {
            host.fill(false);
        }
    }
}

struct Server<'a> {
    sandbox: &'a Sandbox,
    /// The process that was observed at launch. It becomes the first command.
    spare: Option<CommandHandle>,
    /// Behind a runtime: the template's Python, which the first command that can use it wakes.
    python: Option<CommandHandle>,
    commands: BTreeMap<u64, CommandHandle>,
    tunnels: Tunnels,
}

impl Server<'_> {
    fn handle(&mut self, message: HostMessage, host: &mut Connection) {
        // The host may have sent this before it learned that the command has ended.
        let mut with = |id, act: &dyn Fn(&mut CommandHandle)| {
            if let Some(command) = self.commands.get_mut(&id) {
                act(command);
            }
        };
        match message {
            HostMessage::Input { id, bytes } => {
                with(id, &|command| command.streams.input.feed(&bytes))
            }
            HostMessage::EndInput { id } => with(id, &|command| command.streams.input.end()),
            HostMessage::Credit { id, cost } => {
                with(id, &|command| command.streams.credit(cost as usize))
            }
            HostMessage::Kill { id } => with(id, &CommandHandle::kill),
            HostMessage::MarkChildren { id } => {
                with(id, &|command| command.mark_children(self.sandbox))
            }
            HostMessage::Interrupt { id, after_ms } => {
                with(id, &|command| command.interrupt(after_ms))
            }
            HostMessage::Signal { id, signal } => with(id, &|command| command.signal(signal)),
            HostMessage::Resize { id, size } => with(id, &|command| {
                if let Some(terminal) = &mut command.streams.terminal {
                    terminal.resize(size);
                }
            }),
            HostMessage::Tunnel { id, order } => {
                self.tunnels.handle(id, order, &self.sandbox.plan, host)
            }
            HostMessage::File { id, name, action } => {
                let answer = files::perform(&self.sandbox.work, &name, action);
                host.queue(&GuestMessage::File { id, answer });
            }
            HostMessage::Freeze => {
                let waiting =
                    self.commands.extract_if(.., |_, command| command.can_be_woken()).next();
                self.python = self.python.take().or(waiting.map(|(_, command)| command));
                if freeze::until_thawed(host, self.sandbox, &mut self.commands) {
                    self.tunnels = Tunnels::default();
                }
            }
            HostMessage::Thaw { .. } => {}
            HostMessage::Spawn { id, exec, backstop_ms } => {
                let has_users = self.sandbox.plan.wall.users.is_some();
                let account = exec.user.as_deref().map(|name| {
                    Account::find(name).filter(|_| has_users).ok_or(SpawnError::NoUser)
                });
                let spawned = account.transpose().and_then(|account| {
                    self.spawn(id, &exec, account.as_ref(), backstop_ms, host)
                        .map_err(|failure| SpawnError::Setup { failure })
                });
                if let Err(obstacle) = spawned {
                    host.queue(&GuestMessage::NotStarted { id, obstacle });
                }
            }
        }
    }

    fn spawn(
        &mut self,
        id: u64,
        exec: &Exec,
        account: Option<&Account>,
        backstop_ms: u64,
        host: &mut Connection,
    ) -> Result<(), Failure> {
        let open = || Streams::open(self.sandbox, exec);
        let has_real_users = self.sandbox.plan.wall.has_real_users();
        let (streams, mut ends) = match account.filter(|own| has_real_users && !own.is_default()) {
            // Only their owner can open them again as `/dev/stdout`.
            Some(account) => {
                step(Step::BecomeCodeUser, || confine::as_effective_user(account.ids.uid, open))?
            }
            None => open(),
        }?;
        if let Some(mut python) =
            self.python.take_if(|_| exec.template == Some(TemplateStep::Resume))
            && python.can_be_woken()
        {
            python.start(exec, streams, &ends, backstop_ms);
            self.commands.insert(id, python);
            host.queue(&GuestMessage::Started { id });
            return Ok(());
        }
        let wake_socket =
            step(Step::MakeCommandSockets, || WakeSocket::open(self.sandbox, exec, &mut ends))?;
        // The spare was confined before this pty's Landlock rule was added, so it is dropped, and ends.
        let has_new_rule = exec.terminal.is_some() && self.sandbox.plan.wall.pty_rights.is_some();
        let role = Role::of(exec, account);
        // It would count against the limit on tasks beside another user's command, so that drops it too.
        let spare = self.spare.take_if(|_| role != Role::Archiver);
        let mut command = match spare.filter(|_| !has_new_rule && role == Role::Default) {
            Some(spare) => spare,
            None => CommandHandle::open(self.sandbox, role)?,
        };
        command.wake_socket = wake_socket;
        command.start(exec, streams, &ends, backstop_ms);
        self.commands.insert(id, command);
        Ok(())
    }

    fn reap_keepers(&mut self) {
        fd::drain_signalfd(&self.sandbox.child_events);
        while let Reaped::Child(pid, _) = process::reap(false) {
            for command in self.commands.values_mut() {
                command.keeper.take_if(|keeper| *keeper == pid);
            }
        }
        // Where the code shares a keeper's user and pid namespace, it can stop it.
        for keeper in self.commands.values().filter_map(|command| command.keeper) {
            let _ = process::kill(keeper, SIGCONT);
        }
    }
}
