//! The runs of the soak that work in a session. Some are dropped, closed or killed at a random moment.

use std::time::Duration;

use plimsoll::{
    Command, Control, ExecutionResult, NoteKind, PortMapping, Script, Session, Spec, TerminalSize,
};
use plimsoll_conformance::open_folder;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::fates::{LONG, Run};
use crate::sabotage;

/// It adds its own token to what it is sent. A connection that sends nothing is a wait for its port.
const SERVER: &str = "
import _socket, os, sys
server = _socket.socket()
server.bind(('127.0.0.1', 8000))
server.listen()
while True:
    client = server._accept()[0]
    if asked := os.read(client, 100):
        os.write(client, asked + sys.argv[1].encode())
    os.close(client)
";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Work {
    Shell,
    Terminal,
    Port,
    Template,
    Snapshot,
    Fork,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    None,
    Dropped,
    Closed,
    Sabotaged,
}

/// After a fault, work may fail in any way. Wrong output is a panic all the same.
type Attempt<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

impl Work {
    pub(crate) const ALL: [Work; 6] =
        [Work::Shell, Work::Terminal, Work::Port, Work::Template, Work::Snapshot, Work::Fork];

    pub(crate) fn needs(self) -> Control {
        match self {
            Work::Shell => Control::DAEMONS,
            Work::Terminal => Control::TERMINAL,
            Work::Port => Control::PORTS,
            Work::Template => Control::TEMPLATES,
            Work::Snapshot => Control::SNAPSHOTS,
            Work::Fork => Control::FORKS,
        }
    }
}

impl Run {
    pub(crate) async fn work(&mut self, work: Work, fault: Fault, moment: Duration) {
        // The saboteur finds a sandbox by its mounts, or else by a command that has the token.
        let folder = open_folder();
        let grant = folder.path().join(&self.token);
        std::fs::create_dir(&grant).unwrap();
        let is_marked = matches!(fault, Fault::Sabotaged);
        let spec = if is_marked { Spec::new().read_only(grant) } else { Spec::new() };
        let session = match (work, &self.wall.template) {
            (Work::Template, Some(template)) => template.session().await.unwrap(),
            _ => self.wall.sandbox.session(spec).await.unwrap(),
        };
        let pick = self.rng.usize(..);
        let attempt = async {
            match work {
                Work::Shell => self.shell(&session).await,
                Work::Terminal => self.terminal(&session).await,
                Work::Port => self.port(&session).await,
                Work::Template => self.template(&session).await,
                Work::Snapshot => self.snapshot(&session).await,
                Work::Fork => self.fork(&session).await,
            }
        };
        match fault {
            Fault::None => attempt.await.unwrap(),
            Fault::Dropped => timeout(moment, attempt).await.unwrap_or(Ok(())).unwrap(),
            Fault::Closed => {
                let close = async {
                    sleep(moment).await;
                    session.close().await.unwrap();
                };
                drop(tokio::join!(attempt, close));
            }
            Fault::Sabotaged => {
                let strike = async {
                    sleep(moment).await;
                    timeout(Duration::from_secs(1), sabotage::kill_one(self.token.clone(), pick))
                        .await
                };
                drop(tokio::join!(attempt, strike));
            }
        }
    }

    fn line(&self, script: &str) -> Command {
        Command::new("sh").args(["-c", script, &self.token]).timeout(LONG)
    }

    /// A command that succeeded printed just this, with the token in place of each `@`. No command prints another's token.
    fn printed(&self, result: &ExecutionResult, expected: &str) -> Attempt {
        let both = result.stdout_text() + result.stderr_text();
        assert!(!both.replace(&self.token, "").contains("soak"), "{result:?}");
        assert_eq!(result.tier(), self.wall.tier);
        if !result.success() {
            return Err(format!("{result:?}").into());
        }
        assert_eq!(both, expected.replace('@', &self.token));
        Ok(())
    }

    async fn shell(&self, session: &Session) -> Attempt {
        let call = async |code: &str| session.shell(Script::new(code).timeout(LONG)).await;
        let first = format!("mkdir {0}; cd {0}; OWN={0}; sh -c 'sleep 600; :' $OWN &", self.token);
        let first = call(&first).await?;
        self.printed(&first, "")?;
        let second = call("echo $OWN ${PWD##*/}; ls .. >&2").await?;
        if [&first, &second]
            .iter()
            .flat_map(|call| call.notes())
            .any(|note| note.kind == NoteKind::STATE_LOST)
        {
            return Err("the shell lost its state".into());
        }
        self.printed(&second, "@ @\n@\n")
    }

    async fn terminal(&self, session: &Session) -> Attempt {
        let command = self.line("echo ready; read typed; echo $typed $0 $(stty size)");
        let job = session.background(command.tty(TerminalSize::default())).await?;
        job.wait_for_output("ready\\s+\\z", LONG).await?;
        job.resize(TerminalSize::new(100, 30)).await?;
        job.write(format!("{}\n", self.token)).await?;
        self.printed(&job.wait().await?, "ready\r\n@\r\n@ @ 30 100\r\n")
    }

    /// Every sandbox's server has the same port.
    async fn port(&self, session: &Session) -> Attempt {
        let server = Command::new("python3").args(["-ISc", SERVER, &self.token]);
        session.background(server).await?.wait_for_port(8000, LONG).await?;
        let published = session.publish(PortMapping::new(8000).host_port(0)).await?;
        let (mut stream, mut answer) =
            (TcpStream::connect(published.address).await?, String::new());
        // Once its session is closed, the host's port may be given to another run.
        if session.published().is_empty() {
            return Err("it was closed".into());
        }
        stream.write_all(b"?").await?;
        stream.read_to_string(&mut answer).await?;
        let expected = format!("?{}", self.token);
        assert!(expected.starts_with(&answer), "{answer}");
        if answer == expected { Ok(()) } else { Err("the answer was cut short".into()) }
    }

    async fn template(&self, session: &Session) -> Attempt {
        let code = "import os, sys; json = sys.modules['json']; print(vars(json).setdefault('own', sys.argv[1]), os.listdir())
open(sys.argv[1], 'x')";
        let python = Command::new("python3").args(["-c", code, &self.token]).timeout(LONG);
        self.printed(&session.run(python).await?, "@ []\n")
    }

    async fn snapshot(&self, session: &Session) -> Attempt {
        self.printed(&session.run(self.line("echo $0 > own; echo $0 > /tmp/own")).await?, "")?;
        let snapshot = session.snapshot(&self.wall.store).await?;
        let id = snapshot.id().to_owned();
        let restored = self.wall.sandbox.session(Spec::new().snapshot(snapshot)).await;
        self.wall.store.remove_snapshot(&id).unwrap();
        self.printed(&restored?.run(self.line("cat * /tmp/own")).await?, "@\n@\n")
    }

    async fn fork(&self, session: &Session) -> Attempt {
        self.printed(&session.run(self.line("echo $0 > own")).await?, "")?;
        let copy = session.fork().await?;
        self.printed(&copy.run(self.line("echo $0 >> own; cat *")).await?, "@\n@\n")?;
        self.printed(&session.run(self.line("cat *")).await?, "@\n")
    }
}
