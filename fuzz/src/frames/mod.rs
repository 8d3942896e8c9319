//! The host's end of the channel, under core, against a supervisor that sends anything at all.
//!
//! The first byte chooses what the caller does. The rest is the supervisor's [`script`].

mod backend;
mod script;
mod seeds;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::{
    Command, ErrorKind, ExecutionResult, Explain, Request, Result, Runner, Session, Spec,
    TerminalSize, Tier,
};
use plimsoll_egress::Egress;
use plimsoll_image::Store;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::canary::Canary;
use backend::{Hostile, USES, Use};
pub(crate) use seeds::{seeds, traps};

const MAX_OUTPUT: u64 = 64;
const DISK: u64 = 1 << 20;
const TIMEOUT: Duration = Duration::from_millis(100);

pub(crate) fn feed(bytes: &[u8]) -> bool {
    let Some((choice, script)) = bytes.split_first() else { return false };
    let Some(canary) = Canary::new("frames", script) else { return false };
    let (purpose, own) = (USES[usize::from(*choice) % USES.len()], canary.inner.join("own"));
    let runner = Runner::new(Tier::Process).backend(Arc::new(Hostile::new(purpose, script)));
    let before = canary.guarded(|name| name.starts_with("own"));
    let outcome = crate::finish(async {
        let session = || runner.session(Spec::new().disk(DISK).explain(Explain::ForModel));
        match purpose {
            Use::Run | Use::RunInPod => run(&runner, &own).await,
            Use::Terminal => use_terminal(session().await?).await,
            Use::Files => use_files(session().await?).await,
            Use::Port => use_port(session().await?).await,
            Use::Snapshot => session().await?.snapshot(&Store::open(&own)?).await.map(|_| true),
            Use::Fork | Use::ForkWithMemory => session().await?.fork().await.map(|_| true),
            Use::Template => runner.template(Spec::new(), ["any"]).await.map(|_| true),
        }
    });
    assert_eq!(canary.guarded(|name| name.starts_with("own")), before);
    outcome.unwrap_or_else(|error| {
        assert!(!error.to_string().contains(char::is_control), "{error:?}");
        error.kind() == ErrorKind::SetupFailed && purpose == Use::Run
    })
}

async fn run(runner: &Runner, into: &Path) -> Result<bool> {
    // The network allows nothing, so a tunnel leads nowhere.
    let request = Request::new("any").file("in", "a").stdin("b").network(Egress::new());
    let request = request.timeout(TIMEOUT).max_output(MAX_OUTPUT).disk(DISK);
    let result = runner.run(request.collect("**").collect_into(into)).await?;
    check(&result);
    let is_inside = |name| into.join(name).canonicalize().unwrap().starts_with(into);
    assert!(result.files().iter().map(|file| &file.name).all(is_inside));
    Ok(result.success() && !result.files().is_empty())
}

/// The second command gets any note on the first one's daemons.
async fn use_terminal(session: Session) -> Result<bool> {
    let command = Command::new("any").timeout(TIMEOUT).max_output(MAX_OUTPUT);
    let first = session.run(command.clone().tty(TerminalSize::default()).keep_daemons()).await?;
    check(&first);
    let second = session.run(command).await?;
    check(&second);
    Ok(!first.notes().is_empty() && second.success())
}

async fn use_files(session: Session) -> Result<bool> {
    let folder = Path::new("/data");
    for entry in session.list(folder).await? {
        assert!(entry.path().parent() == Some(folder) && entry.path().file_name().is_some());
    }
    assert_eq!(session.stat("/data/a").await?.path(), folder.join("a"));
    assert!(session.read_range("/data/a", 0, 4).await?.len() <= 4);
    session.write_file("/data/a", "new").await.map(|()| true)
}

async fn use_port(session: Session) -> Result<bool> {
    let (mut connection, mut answer) = (session.connect(80).await?, Vec::new());
    let exchange = async {
        connection.write_all(b"question").await?;
        connection.read_to_end(&mut answer).await
    };
    Ok(matches!(tokio::time::timeout(TIMEOUT, exchange).await, Ok(Ok(1..))))
}

fn check(result: &ExecutionResult) {
    assert!(result.tier() == Tier::Process && result.stdout().len() as u64 <= MAX_OUTPUT);
    for note in result.notes() {
        assert!(!note.text.contains(char::is_control), "{note:?}");
    }
    serde_json::to_string(result).unwrap();
}
