//! What an honest supervisor would send for each use, and some things that it would not.

use plimsoll_supervisor::wire::{
    Attempt, Ending, FIRST_HOST_TUNNEL, Failure, FileAnswer, FromPod, GuestMessage, Leftovers,
    Limit, Listed, ListedKind, MonitorReport, PodFacts, SpawnError, Status, Step, TraceEvent,
    TunnelEvent, Verdict, frame,
};

use super::backend::{Use, observation};
use super::script::{AWAIT_QUESTION, ECHO, PAUSE, TO_LINK, answer, say, started};

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let step = Step::CloneIdmappedTree { path: "/data".into() };
    let obstacle = SpawnError::Setup { failure: Failure { step, errno: 1 } };
    let refusal = [file(1, FileAnswer::Done), answer(GuestMessage::NotStarted { id: 2, obstacle })];
    let frozen = answer(GuestMessage::Frozen { commands: vec![1], daemons: vec![2] });
    let prepared = [vec![ECHO], frozen.clone()];
    let scripts = [
        (Use::Run, run("..a")),
        (Use::Run, refusal.concat()),
        (Use::RunInPod, [pod(), run("..a")].concat()),
        (Use::Terminal, terminal()),
        (Use::Files, files()),
        (Use::Port, port()),
        (Use::Snapshot, command(1, b"archive")),
        (Use::Fork, command(1, b"archive")),
        (Use::ForkWithMemory, frozen),
        (Use::Template, prepared.concat()),
    ];
    scripts.map(|(purpose, script)| [vec![purpose as u8], script].concat()).into()
}

pub(crate) fn traps() -> Vec<Vec<u8>> {
    let listing = |name| {
        let mut bytes = Vec::new();
        frame(&listed(name, ListedKind::Folder), &mut bytes);
        bytes
    };
    let leftovers = Leftovers::Killed { count: 1, first_names: vec!["\x1b[2J".into()] };
    let long_read = [command(1, b""), command(2, &listing("a")), command(3, b"too long")];
    let scripts = [
        (Use::Run, run("..")),
        (Use::Files, Vec::new()),
        (Use::Files, command(1, &listing("../a"))),
        (Use::Files, long_read.concat()),
        (Use::Terminal, [started(1), ended(1, 0, leftovers)].concat()),
    ];
    scripts.map(|(purpose, script)| [vec![purpose as u8], script].concat()).into()
}

fn run(folder: &str) -> Vec<u8> {
    let listing = |id, name, kind| {
        file(id, FileAnswer::Listing { entries: vec![listed(name, kind)], next: None })
    };
    let leftovers = Leftovers::Killed { count: 1, first_names: vec!["sleep".into()] };
    [
        file(1, FileAnswer::Done),
        started(2),
        tunnel(1, TunnelEvent::Opened),
        tunnel(1, TunnelEvent::Data { bytes: b"GET / HTTP/1.1\r\n\r\n".into() }),
        tunnel(1, TunnelEvent::Finished { was_reset: false }),
        say(GuestMessage::InputTaken { id: 2, count: 1 }),
        say(GuestMessage::Output { id: 2, stderr: false, bytes: b"out".into() }),
        ended(2, 0, leftovers),
        listing(3, folder, ListedKind::Folder),
        listing(4, "b", ListedKind::File { size: 1, executable: false }),
        file(5, FileAnswer::Content { size: 1, bytes: vec![7] }),
    ]
    .concat()
}

fn pod() -> Vec<u8> {
    let facts = PodFacts {
        kernel: observation().kernel,
        landlock_abi: 1,
        memory_limit: Some(1),
        has_listeners: false,
        volumes: vec!["/data".into()],
        env: vec!["A=b".into()],
    };
    let verdict = Some(Verdict { limit: Limit::Tasks, newest: 1 });
    [
        say(GuestMessage::HelloFromPod { facts }),
        answer(GuestMessage::Ready { sight: observation() }),
        vec![TO_LINK],
        say(FromPod::Memory { kills: 0, peak: 1 }),
        vec![TO_LINK],
        say(FromPod::Report { report: MonitorReport { peak_memory: 1, verdict } }),
    ]
    .concat()
}

fn terminal() -> Vec<u8> {
    let traced = |event| say(GuestMessage::Traced { id: 1, event });
    let failed = |attempt| traced(TraceEvent::Failed { process: 1, attempt });
    [
        started(1),
        say(GuestMessage::Output { id: 1, stderr: false, bytes: b"\x1b[1mout\r\n".into() }),
        failed(Attempt::Path { path: "/srv/a/b".into(), errno: 2, is_write: false }),
        failed(Attempt::Path { path: "/usr/a".into(), errno: 30, is_write: true }),
        failed(Attempt::Resolve { name: "a.invalid".into() }),
        failed(Attempt::Connect { address: "192.0.2.1:80".into() }),
        failed(Attempt::Call { number: 165, first: 0, second: 0 }),
        traced(TraceEvent::Found { process: 2, name: "b".into() }),
        traced(TraceEvent::Succeeded { process: 2 }),
        say(GuestMessage::InputClosed { id: 1 }),
        ended(1, 1, Leftovers::Kept),
        say(GuestMessage::DaemonsEnded { id: 1 }),
        command(2, b""),
    ]
    .concat()
}

fn files() -> Vec<u8> {
    let mut listing = Vec::new();
    frame(&listed("..a", ListedKind::Link { target: "b".into() }), &mut listing);
    [command(1, &listing), command(2, &listing), command(3, b"text"), command(4, b"")].concat()
}

fn port() -> Vec<u8> {
    let events = [
        TunnelEvent::Connected { is_open: true },
        TunnelEvent::Credit { cost: 1 },
        TunnelEvent::Data { bytes: b"answer".into() },
        TunnelEvent::WriteFailed,
        TunnelEvent::Finished { was_reset: false },
    ];
    [vec![AWAIT_QUESTION], events.map(|news| tunnel(FIRST_HOST_TUNNEL + 1, news)).concat()].concat()
}

/// One that prints this, and succeeds.
fn command(id: u64, printed: &[u8]) -> Vec<u8> {
    let mut script = started(id);
    if !printed.is_empty() {
        script.extend(say(GuestMessage::Output { id, stderr: false, bytes: printed.into() }));
    }
    [script, ended(id, 0, Leftovers::None)].concat()
}

fn ended(id: u64, code: u8, leftovers: Leftovers) -> Vec<u8> {
    let status = Status::Exited { code };
    let ending = Ending {
        wrote_nothing: false,
        status,
        elapsed_us: 1,
        cpu_us: 1,
        peak_memory: 1,
        leftovers,
    };
    say(GuestMessage::Ended { id, ending, scratch_full: false, input_read: Some(1) })
}

fn listed(name: &str, kind: ListedKind) -> Listed {
    Listed { name: name.into(), kind, mode: 0o644, modified_ns: Some(1) }
}

fn tunnel(id: u64, news: TunnelEvent) -> Vec<u8> {
    [say(GuestMessage::Tunnel { id, news }), vec![PAUSE]].concat()
}

fn file(id: u64, content: FileAnswer) -> Vec<u8> {
    answer(GuestMessage::File { id, answer: content })
}
