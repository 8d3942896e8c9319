//! Joins the standard streams of an `exec` to the pod's first process.
//!
//! Nothing rests on it. On the node's kernel the code can kill or stop it, and the pod then ends.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::cgroup::Counters;
use crate::connection::Connection;
use crate::sys::abi::{POLLIN, pollfd};
use crate::sys::{confine, fd, process};
use crate::wire::{self, CHUNK, FromPod, HEADER, HEARTBEAT, MAX_CALLER_SILENCE, ToPod};

/// How long the first process gets to listen, and at the end to exit.
const INIT_TIMEOUT: Duration = Duration::from_secs(10);
/// Under cgroup v1 the kernel kills one process at the memory limit, and the host ends the others.
const MEMORY_INTERVAL: Duration = Duration::from_millis(100);

struct Relay {
    channel: UnixStream,
    monitor: Connection,
    output: File,
    inbox: Vec<u8>,
    counters: Counters,
    /// What was last said of the counters, and when.
    told: ((u64, u64), Instant),
}

pub(crate) fn run() -> ! {
    process::set_name(c"sandbox-relay");
    match Relay::connect() {
        // The host sees for itself that the stream has ended.
        Ok(relay) => drop(relay.serve()),
        Err(cause) => {
            let _ = write!(io::stderr(), "cannot reach the pod's first process: {cause}");
            process::exit(1)
        }
    }
    // The kernel kills it with the code, so the stream's end tells the host that the code has ended.
    sleep(INIT_TIMEOUT);
    process::exit(1)
}

impl Relay {
    fn connect() -> io::Result<Relay> {
        // Otherwise the code could open its streams through `/proc`.
        confine::set_dumpable(false)?;
        let (address, began) = (super::address()?, Instant::now());
        let channel = loop {
            match UnixStream::connect_addr(&address) {
                Err(_) if began.elapsed() < INIT_TIMEOUT => sleep(Duration::from_millis(5)),
                connected => break connected?,
            }
        };
        Ok(Relay {
            channel,
            monitor: Connection::new(UnixStream::connect_addr(&address)?.into()),
            output: io::stdout().as_fd().try_clone_to_owned()?.into(),
            inbox: Vec::new(),
            counters: Counters::open(),
            told: ((0, 0), began),
        })
    }

    /// Returns when either side has ended.
    fn serve(mut self) -> io::Result<()> {
        let interval = if self.counters.has_kills() { MEMORY_INTERVAL } else { HEARTBEAT };
        let mut heard = Instant::now();
        while heard.elapsed() < MAX_CALLER_SILENCE && !self.monitor.ended() {
            let mut pollfds = [
                pollfd::new(Some(io::stdin()), POLLIN),
                pollfd::new(Some(&self.channel), POLLIN),
                self.monitor.pollfd(),
            ];
            fd::poll(&mut pollfds, Some(interval));
            if pollfds[0].revents != 0 {
                heard = Instant::now();
                self.pass_in()?;
            }
            self.pass_out(pollfds[1].revents != 0)?;
        }
        Ok(())
    }

    fn pass_in(&mut self) -> io::Result<()> {
        if fd::read_more(io::stdin(), &mut self.inbox, CHUNK)? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        while let Some((header, rest)) = self.inbox.split_first_chunk()
            && let Some(body) = rest.get(..u32::from_le_bytes(*header) as usize)
        {
            match wire::parse(body) {
                Some(ToPod::Channel { bytes }) => self.channel.write_all(&bytes)?,
                Some(ToPod::Limits { limits }) => self.monitor.queue(&limits),
                Some(ToPod::Close) | None => return Err(ErrorKind::UnexpectedEof.into()),
            }
            self.monitor.flush();
            self.inbox.drain(..HEADER + body.len());
        }
        Ok(())
    }

    /// A verdict or a kill is read after the channel and sent before it. So the host has it when it hears of the end.
    fn pass_out(&mut self, has_channel_data: bool) -> io::Result<()> {
        let (mut bytes, mut out) = (Vec::new(), Vec::new());
        if has_channel_data && fd::read_more(&self.channel, &mut bytes, CHUNK)? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        self.monitor.flush();
        self.monitor.fill(false);
        while let Some(report) = self.monitor.next() {
            wire::frame(&FromPod::Report { report }, &mut out);
        }
        let (kills, peak) = self.counters.read();
        let ((told_kills, told_peak), told_at) = self.told;
        if kills != told_kills
            || has_channel_data && peak != told_peak
            || told_at.elapsed() >= HEARTBEAT
        {
            wire::frame(&FromPod::Memory { kills, peak }, &mut out);
            self.told = ((kills, peak), Instant::now());
        }
        if has_channel_data {
            wire::frame(&FromPod::Channel { bytes }, &mut out);
        }
        self.output.write_all(&out)
    }
}
