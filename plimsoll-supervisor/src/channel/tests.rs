//! The channel over an in-memory stream, with the test playing the supervisor.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::backend::{ArchiveTask, FileRequest, Instance, Process, async_trait};
use plimsoll_core::{Boundary, Command, ErrorKind, Output, Result, Termination, Tier};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex, split};
use tokio::sync::Notify;

use super::host_side::{Baseline, HostSide, Monitor, Teardown};
use super::reader::FrameReader;
use super::remote::RemoteInstance;
use super::running::RunningCommand;
use super::tunnel_table::TunnelTable;
use super::violation::Violation;
use crate::wire::{
    self, Ending, GuestMessage, HEADER, HostMessage, Kernel, Leftovers, Limit, MonitorReport,
    PROTOCOL_VERSION, Status, TUNNEL_PIECE, TunnelEvent, Verdict,
};

struct NotifyOnRemove(Arc<Notify>);

#[async_trait]
impl Teardown for NotifyOnRemove {
    async fn remove(&self) -> Result<()> {
        self.0.notify_one();
        Ok(())
    }

    fn abandon(&self) {}
}

/// The host's end, the supervisor's end of the stream, and a signal of the sandbox's removal.
fn connect(buffer: usize) -> (RemoteInstance, DuplexStream, Arc<Notify>) {
    connect_with(buffer, HostSide::detached(|cause, _| panic!("{cause:?}")))
}

fn connect_with(
    buffer: usize,
    mut host_side: HostSide,
) -> (RemoteInstance, DuplexStream, Arc<Notify>) {
    let (host, guest) = duplex(buffer);
    let (from, to) = split(host);
    let removed = Arc::new(Notify::new());
    host_side.teardown = Box::new(NotifyOnRemove(removed.clone()));
    let boundary = Boundary::new(Tier::Process, "1");
    let from = FrameReader::new(from);
    let instance =
        RemoteInstance::new(from, to, boundary, Default::default(), ".".into(), host_side, false);
    (instance, guest, removed)
}

fn framed(message: &GuestMessage) -> Vec<u8> {
    let mut bytes = Vec::new();
    wire::frame(message, &mut bytes);
    bytes
}

async fn send(guest: &mut DuplexStream, message: GuestMessage) {
    guest.write_all(&framed(&message)).await.unwrap();
}

async fn receive(guest: &mut DuplexStream) -> HostMessage {
    let mut body = vec![0; guest.read_u32_le().await.unwrap() as usize];
    guest.read_exact(&mut body).await.unwrap();
    wire::parse(&body).unwrap()
}

async fn start(instance: &dyn Instance, guest: &mut DuplexStream) -> (Box<dyn Process>, u64) {
    let command = Command::new("cat");
    let answer = async {
        let HostMessage::Spawn { id, exec, .. } = receive(guest).await else { panic!() };
        assert_eq!(exec.argv, ["cat"]);
        send(guest, GuestMessage::Started { id }).await;
        id
    };
    let (process, id) = tokio::join!(instance.spawn(&command), answer);
    (process.unwrap(), id)
}

#[tokio::test]
async fn a_command_runs_over_any_stream() {
    // The buffer is smaller than a frame, so each frame arrives in pieces.
    let (instance, mut guest, _) = connect(7);
    let (process, id) = start(&instance, &mut guest).await;

    process.write(b"in").await.unwrap();
    assert_eq!(receive(&mut guest).await, HostMessage::Input { id, bytes: b"in".into() });
    send(&mut guest, GuestMessage::Output { id, stderr: false, bytes: b"out".into() }).await;
    assert_eq!(process.read().await, Some(Output::Stdout(b"out".into())));

    let status = Status::Exited { code: 3 };
    let ending = Ending {
        wrote_nothing: false,
        status,
        elapsed_us: 1,
        cpu_us: 1,
        peak_memory: 1,
        leftovers: Leftovers::None,
    };
    send(&mut guest, GuestMessage::Ended { id, ending, scratch_full: false, input_read: None })
        .await;
    assert_eq!(process.wait().await.termination, Termination::Exited { code: 3 });
    instance.close().await.unwrap();
}

#[tokio::test]
async fn a_violation_removes_the_sandbox_and_ends_its_commands() {
    let (instance, mut guest, removed) = connect(1024);
    let (process, id) = start(&instance, &mut guest).await;

    send(&mut guest, GuestMessage::Started { id: id + 1 }).await;
    assert_eq!(process.wait().await.termination, Termination::SandboxLost);
    removed.notified().await;
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_never_started_does_not_hold_the_caller() {
    let (instance, _silent_guest, _) = connect(1024);
    let requests = async {
        let stat = instance.access("/a".as_ref(), FileRequest::Stat).await.map(drop);
        [stat, instance.archive(ArchiveTask::PackAll).await.map(drop)]
    };
    for outcome in tokio::time::timeout(Duration::from_secs(600), requests).await.unwrap() {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Closed);
    }
}

struct Reports(Arc<std::sync::Mutex<Vec<MonitorReport>>>);

impl Monitor for Reports {
    fn take_reports(&self) -> Vec<MonitorReport> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

#[tokio::test]
async fn a_cell_gets_the_verdict_that_has_already_ended_its_interpreter() {
    let (reports, mut host_side) =
        (Arc::default(), HostSide::detached(|cause, _| panic!("{cause:?}")));
    host_side.monitor = Box::new(Reports(Arc::clone(&reports)));
    let (instance, mut guest, _) = connect_with(1024, host_side);
    let (interpreter, id) = start(&instance, &mut guest).await;

    let verdict = Some(Verdict { limit: Limit::Disk, newest: id });
    reports.lock().unwrap().push(MonitorReport { peak_memory: 1, verdict });
    let ending = Ending {
        wrote_nothing: false,
        status: Status::Killed,
        elapsed_us: 1,
        cpu_us: 1,
        peak_memory: 1,
        leftovers: Leftovers::None,
    };
    send(&mut guest, GuestMessage::Ended { id, ending, scratch_full: false, input_read: None })
        .await;
    assert_eq!(interpreter.wait().await.termination, Termination::DiskLimit);

    drop(guest);
    let mut cell = Termination::Exited { code: 0 }.into();
    interpreter.end_cell(&mut cell).await;
    assert_eq!(cell.termination, Termination::DiskLimit);
}

#[tokio::test]
async fn a_bad_frame_has_a_reason() {
    let read = async |bytes: &[u8]| FrameReader::new(bytes).next().await;
    assert_eq!(read(&[0xff; HEADER]).await, Err(Violation::FrameTooLong));
    assert_eq!(read(&[1, 0, 0, 0, 0xff]).await, Err(Violation::MalformedFrame));
    assert_eq!(read(&[2, 0, 0, 0, 0xff]).await, Ok(None));
}

#[tokio::test]
async fn a_large_piece_of_a_tunnel_is_read_straight_into_a_pooled_buffer() {
    let bytes = (0..TUNNEL_PIECE - 1).map(|index| index as u8).collect();
    let piece = GuestMessage::Tunnel { id: 7, news: TunnelEvent::Data { bytes } };
    let stream = [framed(&piece), framed(&GuestMessage::Started { id: 1 })].concat();
    let mut reader = FrameReader::new(&stream[..]);
    let read = reader.next().await.unwrap().unwrap();
    assert!(read == piece);
    assert!(
        matches!(read, GuestMessage::Tunnel { news: TunnelEvent::Data { bytes }, .. } if bytes.capacity() == TUNNEL_PIECE)
    );
    assert_eq!(reader.next().await, Ok(Some(GuestMessage::Started { id: 1 })));
    assert_eq!(FrameReader::new(&stream[..1000]).next().await, Ok(None));
}

#[tokio::test]
async fn a_supervisor_of_another_version_is_recognized() {
    let kernel = Kernel { release: "6.1".into(), version: "#1".into() };
    let hello = GuestMessage::Hello { kernel };
    let mut bytes = framed(&hello);
    assert_eq!(FrameReader::new(&bytes[..]).next().await, Ok(Some(hello)));

    // The number follows the message's tag and four bytes of magic.
    let other = PROTOCOL_VERSION + 1;
    bytes[HEADER + 5..][..4].copy_from_slice(&other.to_le_bytes());
    assert_eq!(FrameReader::new(&bytes[..]).next().await, Err(Violation::OtherVersion(other)));
}

#[test]
fn a_message_beyond_what_was_asked_has_a_reason() {
    let (mut command, _start, _receivers) = RunningCommand::new(Baseline::default());
    assert_eq!(command.report_start(Ok(())), Ok(()));
    assert_eq!(command.report_start(Ok(())), Err(Violation::AlreadyStarted));
    assert_eq!(command.output(false, Vec::new()), Err(Violation::EmptyOutput));
    assert_eq!(command.input_taken(1), Err(Violation::InputBeyondWindow));

    assert_eq!(TunnelTable::new(None).route(1, TunnelEvent::Opened), Err(Violation::NoGateway));
    let (accept_queue, _accepted) = tokio::sync::mpsc::channel(1);
    let mut tunnels = TunnelTable::new(Some(accept_queue));
    let finished = || TunnelEvent::Finished { was_reset: false };
    assert_eq!(tunnels.route(1, TunnelEvent::Opened), Ok(()));
    assert_eq!(tunnels.route(1, TunnelEvent::Opened), Err(Violation::BadTunnelId));
    assert_eq!(tunnels.route(1, finished()), Ok(()));
    assert_eq!(tunnels.route(1, finished()), Err(Violation::UnrequestedTunnelEvent));
}

#[test]
fn a_tunnel_is_held_to_its_window_in_both_directions() {
    let mut tunnels = TunnelTable::new(None);
    let id = tunnels.open_from_host().id;
    assert_eq!(
        tunnels.route(id, TunnelEvent::Credit { cost: 1 }),
        Err(Violation::TunnelBeyondWindow)
    );
    let mut send = || tunnels.route(id, TunnelEvent::Data { bytes: vec![0; TUNNEL_PIECE] });
    assert_eq!([(); 2].map(|()| send()), [Ok(()); 2]);
    assert_eq!(send(), Err(Violation::TunnelBeyondWindow));
}

#[tokio::test]
async fn daemons_that_were_not_asked_for_end_the_sandbox() {
    let (instance, mut guest, removed) = connect(1024);
    let (process, id) = start(&instance, &mut guest).await;

    let status = Status::Exited { code: 0 };
    let ending = Ending {
        wrote_nothing: false,
        status,
        elapsed_us: 1,
        cpu_us: 1,
        peak_memory: 1,
        leftovers: Leftovers::Kept,
    };
    send(&mut guest, GuestMessage::Ended { id, ending, scratch_full: false, input_read: None })
        .await;
    assert_eq!(process.wait().await.termination, Termination::SandboxLost);
    removed.notified().await;
}
