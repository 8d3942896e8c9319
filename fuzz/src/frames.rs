//! The host's end of the channel, under core, against a supervisor that sends anything at all.
//!
//! The input is a row of pieces, each with its length in one byte. A piece is sent as one frame. Length 0
//! waits for the host's next question instead, 253 waits a moment, 254 sends the rest as it is, and 255 hangs up.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::backend::{Admitted, Instance, async_trait};
use plimsoll_core::{
    Boundary, Control, Enforcement, ErrorKind, Request, Result, Runner, Sandbox, Tier,
};
use plimsoll_egress::Egress;
use plimsoll_supervisor::wire::{
    Ending, Failure, FileAnswer, GuestMessage, HostMessage, Leftovers, Listed, ListedKind,
    SpawnError, Status, Step, TunnelEvent, Wire, parse,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

struct Hostile(Vec<u8>);

pub(crate) fn feed(bytes: &[u8]) -> bool {
    let top = tempfile::tempdir().unwrap();
    let into = top.path().join("into");
    // The network allows nothing, so a tunnel leads nowhere.
    let request = Request::new("any").file("in", "a").stdin("b").network(Egress::new());
    let request = request.timeout(Duration::from_millis(100)).max_output(64).disk(1 << 20);
    let runner = Runner::new(Tier::Process).backend(Arc::new(Hostile(bytes.into())));
    let outcome = crate::finish(runner.run(request.collect("**").collect_into(&into)));
    assert_eq!(top.path().read_dir().unwrap().count(), 1, "a file was collected beside its folder");
    match outcome {
        Ok(result) => {
            assert!(result.tier() == Tier::Process && result.stdout().len() <= 64);
            let is_inside = |name| {
                into.join(name).canonicalize().unwrap().starts_with(into.canonicalize().unwrap())
            };
            assert!(result.files().iter().map(|file| &file.name).all(is_inside));
            serde_json::to_string(&result).unwrap();
            result.success() && !result.files().is_empty()
        }
        Err(error) => {
            assert!(!error.to_string().contains(char::is_control), "{error:?}");
            error.kind() == ErrorKind::SetupFailed
        }
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let say = |message: GuestMessage| {
        let mut piece = vec![0];
        message.put(&mut piece);
        piece[0] = piece.len() as u8 - 1;
        piece
    };
    let answer = |message| [vec![0], say(message)].concat();
    let file = |id, content| answer(GuestMessage::File { id, answer: content });
    let tunnel = |news| [say(GuestMessage::Tunnel { id: 1, news }), vec![253]].concat();
    let listing = |id, name: &str, kind| {
        let entries = vec![Listed { name: name.into(), kind, mode: 0o644, modified_ns: Some(1) }];
        file(id, FileAnswer::Listing { entries, next: None })
    };
    let leftovers = Leftovers::Killed { count: 1, first_names: vec!["sleep".into()] };
    let ending = Ending {
        wrote_nothing: false,
        status: Status::Exited { code: 0 },
        elapsed_us: 1,
        cpu_us: 1,
        peak_memory: 1,
        leftovers,
    };
    let whole = [
        file(1, FileAnswer::Done),
        answer(GuestMessage::Started { id: 2 }),
        tunnel(TunnelEvent::Opened),
        tunnel(TunnelEvent::Data { bytes: b"GET / HTTP/1.1\r\n\r\n".into() }),
        tunnel(TunnelEvent::Finished { was_reset: false }),
        say(GuestMessage::InputTaken { id: 2, count: 1 }),
        say(GuestMessage::Output { id: 2, stderr: false, bytes: b"out".into() }),
        say(GuestMessage::Ended { id: 2, ending, scratch_full: false, input_read: Some(1) }),
        listing(3, "..a", ListedKind::Folder),
        listing(4, "b", ListedKind::File { size: 1, executable: false }),
        file(5, FileAnswer::Content { size: 1, bytes: vec![7] }),
    ];
    let step = Step::CloneIdmappedTree { path: "/data".into() };
    let obstacle = SpawnError::Setup { failure: Failure { step, errno: 1 } };
    let refusal = [file(1, FileAnswer::Done), answer(GuestMessage::NotStarted { id: 2, obstacle })];
    vec![whole.concat(), refusal.concat()]
}

#[async_trait]
impl Sandbox for Hostile {
    fn name(&self) -> &str {
        "hostile"
    }

    fn tier(&self) -> Tier {
        Tier::Process
    }

    async fn declare(&self) -> Result<Boundary> {
        Ok(Boundary::new(Tier::Process, "1")
            .with_controls([Control::EGRESS, Control::DISK], Enforcement::Enforced))
    }

    async fn open(&self, _: Admitted) -> Result<Box<dyn Instance>> {
        let (near, far) = UnixStream::pair().unwrap();
        // The paused clock jumps to the next timer even while bytes are on their way. These are nearer.
        tokio::spawn(async {
            for _ in 0..150 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        });
        tokio::spawn(play(self.0.clone(), far));
        Ok(plimsoll_supervisor::host_end(near, self.declare().await?))
    }
}

/// When it has nothing more to send, it keeps the stream open.
async fn play(script: Vec<u8>, mut stream: UnixStream) -> std::io::Result<()> {
    let mut rest = &script[..];
    while let Some(length) = rest.split_off_first() {
        match *length {
            0 => loop {
                let mut request = vec![0; stream.read_u32_le().await? as usize];
                stream.read_exact(&mut request).await?;
                if let HostMessage::Spawn { .. } | HostMessage::File { .. } =
                    parse(&request).unwrap()
                {
                    break;
                }
            },
            253 => tokio::time::sleep(Duration::from_millis(5)).await,
            254 => stream.write_all(std::mem::take(&mut rest)).await?,
            255 => return Ok(()),
            length => {
                let body = rest.split_off(..rest.len().min(length.into())).unwrap();
                stream.write_all(&[&(body.len() as u32).to_le_bytes(), body].concat()).await?;
            }
        }
    }
    std::future::pending().await
}
