//! Polls the limits that the kernel does not enforce.
//!
//! The monitor is the process that the host started. It stays outside the wall with the caller's rights, in
//! a session of its own, so it goes on polling while the caller is stopped or busy.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{fs, io};

use crate::connection::Connection;
use crate::inspect::tree::Tree;
use crate::inspect::walk;
use crate::process_tree;
use crate::sys::abi::{POLLIN, POLLRDHUP, SIGKILL, STDIN_FILENO, STDOUT_FILENO, pollfd};
use crate::sys::fd;
use crate::sys::process::{self, Pid};
use crate::wire::{CpuCounter, Limit, MAX_CALLER_SILENCE, MonitorReport, PolledLimits, Verdict};

const MAX_PAUSE: Duration = Duration::from_secs(1);
const WALKS_PER_UNLOCK: u64 = 32;

/// The host passes the monitor's socket as standard output, which every forked process would keep open.
pub(crate) fn take_connection() -> io::Result<Connection> {
    let connection = Connection::new(io::stdout().as_fd().try_clone_to_owned()?);
    fd::dup2(io::stderr(), STDOUT_FILENO)?;
    Ok(connection)
}

/// For a sandbox without namespaces. This process becomes the monitor, and only its child returns.
pub(crate) fn split_off() -> io::Result<()> {
    let connection = take_connection()?;
    process::setsid()?;
    process::set_child_subreaper()?;
    let Some(supervisor) = process::fork()? else { return Ok(()) };
    // The host must see the channel end when the supervisor does.
    if let Ok(ended) =
        fd::dup2(io::stderr(), STDIN_FILENO).and_then(|()| process::pidfd_open(supervisor))
    {
        run(Some(connection), &ended, None);
    }
    process_tree::end_descendants();
    process::exit(0)
}

/// Returns when the `supervisor` or the host has ended, or the host has hung up on `channel`.
pub(crate) fn run(
    connection: Option<Connection>,
    supervisor: &OwnedFd,
    channel: Option<&Connection>,
) {
    let host = process::pidfd_open(std::os::unix::process::parent_id() as Pid).ok();
    watch(connection, supervisor, channel, Caller::Local(host));
}

/// The same as a pod's first process. It also returns when the caller has gone silent, or does not act on a verdict.
pub(crate) fn run_in_pod(
    connection: Option<Connection>,
    supervisor: &OwnedFd,
    channel: &Connection,
) {
    watch(connection, supervisor, Some(channel), Caller::Remote { heard: Instant::now() });
}

fn watch(
    connection: Option<Connection>,
    supervisor: &OwnedFd,
    channel: Option<&Connection>,
    caller: Caller,
) {
    let now = Instant::now();
    let mut monitor = Monitor {
        connection,
        supervisor,
        channel,
        caller,
        cpu_start: (0, Duration::ZERO),
        is_over: false,
        limits: PolledLimits::default(),
        processes_due: now,
        disk_due: now,
        walks: 0,
        peak: 0,
        reported_peak: 0,
        reports: 0,
        judged: None,
    };
    while !monitor.is_over {
        let due = monitor.limits.newest.map(|_| monitor.processes_due.min(monitor.disk_due));
        let due = due.into_iter().chain(monitor.caller.deadline()).min();
        monitor.listen(due.map(|due| due.saturating_duration_since(Instant::now())));
        monitor.poll_processes();
        monitor.poll_disk();
    }
}

struct Monitor<'a> {
    connection: Option<Connection>,
    supervisor: &'a OwnedFd,
    channel: Option<&'a Connection>,
    caller: Caller,
    /// The last `restarts` of the CPU budget, and the time that had been used by then.
    cpu_start: (u32, Duration),
    is_over: bool,
    limits: PolledLimits,
    processes_due: Instant,
    disk_due: Instant,
    walks: u64,
    peak: u64,
    reported_peak: u64,
    reports: u64,
    judged: Option<Judged>,
}

/// How the monitor knows that the caller lives. A fork of it, or a proxy, keeps the channel open after its death.
enum Caller {
    /// Its pidfd.
    Local(Option<OwnedFd>),
    Remote {
        heard: Instant,
    },
}

impl Caller {
    fn deadline(&self) -> Option<Instant> {
        match self {
            Caller::Local(_) => None,
            Caller::Remote { heard } => Some(*heard + MAX_CALLER_SILENCE),
        }
    }
}

/// The newest command that has had a verdict, and when.
struct Judged {
    command: u64,
    at: Instant,
}

impl Monitor<'_> {
    fn listen(&mut self, timeout: Option<Duration>) {
        let host = if let Caller::Local(pidfd) = &self.caller { pidfd.as_ref() } else { None };
        let mut pollfds = [
            pollfd::new(Some(self.supervisor), POLLIN),
            pollfd::new(host, POLLIN),
            pollfd::new(self.channel, POLLRDHUP),
            self.connection.as_ref().map_or(pollfd::IGNORED, Connection::pollfd),
        ];
        fd::poll(&mut pollfds, timeout);
        let [supervisor_ended, host_ended, host_hung_up, has_events] =
            pollfds.map(|polled| polled.revents != 0);
        if let (Caller::Remote { heard }, true) = (&mut self.caller, has_events) {
            *heard = Instant::now();
        }
        let is_silent = self.caller.deadline().is_some_and(|deadline| deadline <= Instant::now());
        self.is_over |= supervisor_ended || host_ended || host_hung_up || is_silent;
        let Some(connection) = self.connection.as_mut().filter(|_| has_events) else { return };
        connection.flush();
        connection.fill(false);
        while let Some(limits) = connection.next::<PolledLimits>() {
            let soon = Instant::now() + Duration::from_millis(limits.pause_ms);
            if self.limits.newest.is_none() || limits.pause_ms < self.limits.pause_ms {
                self.processes_due = soon;
                self.disk_due = soon;
            }
            self.limits = limits;
        }
    }

    fn poll_processes(&mut self) {
        let began = Instant::now();
        let Some(newest) = self.limits.newest.filter(|_| began >= self.processes_due) else {
            return;
        };
        let passed = self.check_processes();
        self.processes_due = self.next_poll(began, 1);
        match passed {
            Some(limit) => self.enforce(Verdict { limit, newest }),
            // One at a time, so that a stopped host's socket always has room for a verdict.
            None if self.peak > self.reported_peak && self.has_host_read_reports() => {
                self.report(None)
            }
            None => {}
        }
    }

    fn check_processes(&mut self) -> Option<Limit> {
        let PolledLimits { memory, tasks, cpu, .. } = &self.limits;
        let mut used = cpu.as_ref().and_then(|budget| read_cpu(budget.counter.as_ref()?));
        if memory.is_some() || tasks.is_some() || cpu.is_some() && used.is_none() {
            let max_tasks = tasks.unwrap_or(u64::MAX);
            let tree = self.tree(max_tasks);
            if !tree.is_visible {
                return Some(Limit::Blind);
            }
            if tree.tasks > max_tasks {
                return Some(Limit::Tasks);
            }
            if let Some(limit) = *memory {
                let resident = tree.memory(self.peak.min(limit));
                self.peak = self.peak.max(resident);
                if resident > limit {
                    return Some(Limit::Memory);
                }
            }
            used = used.or(Some(tree.cpu));
        }
        let (used, budget) = used.zip(cpu.as_ref())?;
        if budget.restarts != self.cpu_start.0 {
            self.cpu_start = (budget.restarts, used);
        }
        (used > self.cpu_start.1 + Duration::from_micros(budget.micros)).then_some(Limit::CpuTime)
    }

    fn poll_disk(&mut self) {
        let began = Instant::now();
        let Some(newest) = self.limits.newest.filter(|_| began >= self.disk_due) else { return };
        let Some(budget) = self.limits.scratch.clone() else {
            self.disk_due = began + MAX_PAUSE;
            return;
        };
        let unlinked = self.tree(u64::MAX).unlinked_in(&budget.seen_as);
        self.walks += 1;
        // A program can notice that its locked folder was opened, so that is done only now and then.
        let unlock = self.walks.is_multiple_of(WALKS_PER_UNLOCK);
        // The code can make a walk slow, which must not delay the other polls.
        let stored = walk::measure(&budget.path, unlock, &mut || self.poll_processes());
        self.disk_due = self.next_poll(began, 2);
        if stored + unlinked > budget.bytes {
            self.enforce(Verdict { limit: Limit::Disk, newest });
        }
    }

    /// The verdict is sent first, so the host has it by the time that it hears of the command's end.
    fn enforce(&mut self, verdict: Verdict) {
        let processes = self.tree(u64::MAX).ids;
        self.listen(Some(Duration::ZERO));
        let since = match &self.judged {
            Some(judged) if judged.command == verdict.newest => judged.at,
            _ => {
                self.report(Some(verdict));
                let at = Instant::now();
                self.judged = Some(Judged { command: verdict.newest, at });
                at
            }
        };
        // A command that has started since the poll began is not to blame, and shows that the host runs.
        let is_current = self.limits.newest == Some(verdict.newest);
        let timeout = Duration::from_millis(self.limits.patience_ms);
        if is_current && !self.has_host_read_reports() && since.elapsed() >= timeout {
            if let Caller::Remote { .. } = self.caller {
                // The code may have stopped the relay.
                return self.is_over = true;
            }
            for pid in processes {
                // It may have ended.
                let _ = process_tree::signal_descendant(pid as Pid, SIGKILL);
            }
        }
    }

    fn report(&mut self, verdict: Option<Verdict>) {
        if let Some(connection) = &mut self.connection {
            connection.queue(&MonitorReport { peak_memory: self.peak, verdict });
            connection.flush();
        }
        self.reports += 1;
        self.reported_peak = self.peak;
    }

    fn has_host_read_reports(&self) -> bool {
        self.limits.heard >= self.reports
    }

    /// Each kind of poll gets about a fifth of one CPU at the most.
    fn next_poll(&self, began: Instant, pauses: u32) -> Instant {
        let least = Duration::from_millis(self.limits.pause_ms) * pauses;
        Instant::now() + (began.elapsed() * 4).max(least).min(MAX_PAUSE)
    }

    fn tree(&self, max_tasks: u64) -> Tree {
        Tree::read(std::process::id(), self.limits.own_generations as usize, max_tasks)
    }
}

fn read_cpu(counter: &CpuCounter) -> Option<Duration> {
    let read_counter = |path, key| {
        fs::read_to_string(path).ok()?.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
    };
    match counter {
        CpuCounter::V1 { path } => read_counter(path, "").map(Duration::from_nanos),
        CpuCounter::V2 { path } => read_counter(path, "usage_usec ").map(Duration::from_micros),
    }
}
