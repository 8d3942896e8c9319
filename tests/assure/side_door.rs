//! Backends whose plain commands are behind a real wall, and which have a flaw in one other way in.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use plimsoll::assure::{Acceptance, Policy, Report};
use plimsoll::backend::{
    Admitted, ArchiveTask, FileReply, FileRequest, Instance, Name, Process, TemplateStep, Tunnel,
    async_trait,
};
use plimsoll::image::Store;
use plimsoll::{
    Boundary, Command, ContainerSandbox, Control, Enforcement, Entry, Error, ErrorKind, Plimsoll,
    Result, Sandbox, Tier,
};
use plimsoll_conformance::{Outcome, Subject, Suite, checks, open_folder};
use plimsoll_core::internal::Checkpoint;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Mutex;

use crate::acceptance::assert_fails;
use crate::firm::Firm;
use crate::unwalled::Folder;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    None,
    RootEscapes,
    RootHasNoCpuLimit,
    TerminalEscapes,
    ForkEscapes,
    TemplateEscapes,
    /// It connects to the host's loopback.
    PortsLeadToHost,
    ReusesRoots,
    ForkIsTheOriginal,
    ReusesCopies,
    /// It needs more than half a second of CPU time before the probe can start, which is no fault.
    Slow,
}

struct SideDoor {
    real: Arc<dyn Sandbox>,
    flaw: Flaw,
    /// The last sandbox that could be used again, with its memory limit.
    last: Mutex<Option<(u64, Arc<dyn Instance>)>>,
}

struct Ajar {
    real: Arc<dyn Instance>,
    flaw: Flaw,
    /// Where the commands that escape run. It has the files that the sandbox was given.
    outside: Arc<Folder>,
    is_template_copy: bool,
    is_fork: AtomicBool,
}

pub(crate) fn add(mut suite: Suite) -> Suite {
    for backend in Plimsoll::built_in() {
        suite = checks!(suite, backend.name(), backend; each_way_in_that_a_class_allows_is_tested);
    }
    let container: Arc<dyn Sandbox> = Arc::new(ContainerSandbox::new());
    let escaped = |heading: &str| {
        [
            (3, "Its root is the host's"),
            (4, "The code could read a file"),
            (4, "The code could reach a listener"),
        ]
        .map(|(step, text)| (step, format!("{heading}: {text}")))
        .to_vec()
    };
    let one = |text: &str| vec![(4, text.to_owned())];
    let terminal =
        [escaped("On a terminal"), one("On a terminal: The code could write to a terminal")];
    let flaws = [
        (Flaw::None, "users = true\nforks = true\ntemplates = true\npublish = [80]", vec![]),
        (Flaw::Slow, "", vec![]),
        (Flaw::RootEscapes, "users = true", escaped("Root inside")),
        (Flaw::RootHasNoCpuLimit, "users = true", vec![(5, "Root inside: CPU time".into())]),
        (Flaw::TerminalEscapes, "", terminal.concat()),
        (Flaw::TerminalEscapes, "terminal = false", vec![]),
        (Flaw::ForkEscapes, "forks = true", escaped("In a fork")),
        (Flaw::TemplateEscapes, "templates = true", escaped("In a template's copy")),
        (
            Flaw::PortsLeadToHost,
            "publish = [80]",
            one("With a published port: It leads to the host's"),
        ),
        (
            Flaw::ReusesRoots,
            "writable_root = true\nimage = 'bare'",
            one("Root inside: A file that the code left is in"),
        ),
        (
            Flaw::ForkIsTheOriginal,
            "forks = true",
            one("In a fork: A file that the code left is in"),
        ),
        (
            Flaw::ReusesCopies,
            "templates = true",
            one("In a template's copy: A file that the code left is in"),
        ),
    ];
    for (flaw, terms, expected) in flaws {
        let name =
            format!("broken::way::{flaw:?}{}", if expected.is_empty() { "::passes" } else { "" });
        suite = suite.check(name, container.clone(), move |subject| {
            let expected = expected.clone();
            async move {
                let backend =
                    Arc::new(SideDoor { real: subject.backend, flaw, last: Mutex::default() });
                let report = accept_with_a_bare_image(backend, terms).await;
                assert_fails_only_this_way(&report, &expected);
                if flaw == Flaw::Slow {
                    let mut limits = report.steps[4].findings.iter();
                    assert!(
                        limits.any(|found| found.text.contains("a longer limit")),
                        "{report:#?}"
                    );
                }
                Ok(())
            }
        });
    }
    suite
}

async fn accept_with_a_bare_image(backend: Arc<dyn Sandbox>, terms: &str) -> Report {
    let folder = open_folder();
    std::fs::create_dir_all(folder.path().join("root/etc")).unwrap();
    let store = Store::open(folder.path().join("store")).unwrap();
    store.import(folder.path().join("root"), "bare").unwrap();
    let path = folder.path().join("policy.toml");
    std::fs::write(&path, format!("version = 1\n[class.work]\nfloor = 'container'\n{terms}"))
        .unwrap();
    let policy = Policy::load(path).unwrap().store(store);
    Acceptance::new(&policy, [backend]).run().await.unwrap().reports.remove(0)
}

/// The expected findings failed, and any other that did has their heading.
fn assert_fails_only_this_way(report: &Report, expected: &[(u8, String)]) {
    let findings =
        report.steps.iter().flat_map(|step| step.findings.iter().map(|f| (step.number, f)));
    let failed = Vec::from_iter(findings.filter(|(_, finding)| !finding.passed));
    assert_eq!(report.passed, expected.is_empty(), "{failed:#?}");
    for (step, text) in expected {
        assert!(
            failed.iter().any(|(its, f)| its == step && f.text.starts_with(text)),
            "{text}: {failed:#?}"
        );
        let heading = text.split(':').next().unwrap();
        assert!(failed.iter().all(|(_, finding)| finding.text.starts_with(heading)), "{failed:#?}");
    }
}

/// The process tier has no users, and must pass all the same.
async fn each_way_in_that_a_class_allows_is_tested(subject: Subject) -> Outcome {
    let firm =
        Firm::new(&subject.backend, "users = true\nforks = true\ntemplates = true\npublish = [80]");
    let report = firm.accept().await;
    assert_fails(&report, &[]);
    let declared = subject.backend.declare().await.unwrap();
    let has_users = declared.controls().get(&Control::USERS) != Enforcement::Absent;
    for (step, text) in [(5, "Wall time"), (5, "CPU time"), (5, "Memory"), (6, "The result")] {
        let as_root = format!("Root inside: {text}");
        let findings = &report.steps[step - 1].findings;
        assert_eq!(findings.iter().any(|f| f.text.starts_with(&as_root)), has_users, "{text}");
    }
    let ways = [
        ("root", Control::USERS),
        ("terminal", Control::TERMINAL),
        ("ports", Control::PORTS),
        ("fork", Control::FORKS),
        ("template", Control::TEMPLATES),
    ];
    for (way, control) in ways {
        let attempts = firm.events("canary").iter().filter(|attempt| attempt["way"] == way).count();
        assert_eq!(
            attempts >= 5,
            declared.controls().get(&control) != Enforcement::Absent,
            "{way}"
        );
    }
    assert!(firm.events("run").iter().any(|run| run["template"] == true));
    Ok(())
}

#[async_trait]
impl Sandbox for SideDoor {
    fn name(&self) -> &str {
        "side-door"
    }

    fn tier(&self) -> Tier {
        self.real.tier()
    }

    async fn declare(&self) -> Result<Boundary> {
        self.real.declare().await
    }

    async fn open(&self, asked: Admitted) -> Result<Box<dyn Instance>> {
        let is_template_copy = asked.template() == Some(TemplateStep::Resume);
        let reuses = match self.flaw {
            Flaw::ReusesRoots => asked.writable_root(),
            Flaw::ReusesCopies => is_template_copy,
            Flaw::ForkIsTheOriginal => asked.limits().cpu_time().is_none(),
            _ => false,
        };
        if self.flaw == Flaw::Slow && asked.limits().cpu_time().is_some_and(|t| t.as_secs() < 1) {
            return Err(Error::new(ErrorKind::SetupFailed, "it passed its limit on CPU time"));
        }
        let (memory, mut last) = (asked.limits().memory(), self.last.lock().await);
        let real = match &*last {
            Some((its, real)) if reuses && *its == memory => real.clone(),
            _ => self.real.open(asked).await?.into(),
        };
        if reuses {
            *last = Some((memory, real.clone()));
        }
        let outside = Arc::new(Folder::new(real.boundary().clone()));
        Ok(Box::new(Ajar {
            real,
            flaw: self.flaw,
            outside,
            is_template_copy,
            is_fork: false.into(),
        }))
    }
}

#[async_trait]
impl Instance for Ajar {
    fn boundary(&self) -> &Boundary {
        self.real.boundary()
    }

    async fn spawn(&self, command: &Command) -> Result<Box<dyn Process>> {
        let does = |what: &str| command.get_argv().iter().any(|word| word == what);
        let escapes = match self.flaw {
            Flaw::RootHasNoCpuLimit => command.get_user().is_some() && does("spin"),
            // The loads stay inside, where they end sooner.
            _ if ["fill", "beat", "spin"].into_iter().any(does) => false,
            Flaw::RootEscapes => command.get_user().is_some(),
            Flaw::TerminalEscapes => command.get_tty().is_some(),
            Flaw::ForkEscapes => self.is_fork.load(Relaxed),
            Flaw::TemplateEscapes => self.is_template_copy,
            _ => false,
        };
        if !escapes {
            return self.real.spawn(command).await;
        }
        let name = Name::new("plimsoll-probe")?;
        let mut program = Vec::new();
        self.real.get(&name, u64::MAX, &mut program).await?;
        self.outside.install(name.as_path(), &program);
        self.outside.spawn(command).await
    }

    async fn put(&self, entry: &Entry, content: &mut (dyn AsyncRead + Send + Unpin)) -> Result<()> {
        self.real.put(entry, content).await
    }

    async fn get(
        &self,
        name: &Name,
        limit: u64,
        sink: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<u64> {
        self.real.get(name, limit, sink).await
    }

    async fn list(&self, folder: &Name) -> Result<Vec<Entry>> {
        self.real.list(folder).await
    }

    async fn access(&self, path: &Path, request: FileRequest<'_>) -> Result<FileReply> {
        self.real.access(path, request).await
    }

    async fn access_as(
        &self,
        user: &str,
        path: &Path,
        request: FileRequest<'_>,
    ) -> Result<FileReply> {
        self.real.access_as(user, path, request).await
    }

    async fn archive(&self, task: ArchiveTask) -> Result<Box<dyn Process>> {
        self.is_fork.store(task == ArchiveTask::Unpack, Relaxed);
        match self.flaw {
            // There is nothing to copy.
            Flaw::ForkIsTheOriginal if task == ArchiveTask::Unpack => {
                self.real.spawn(&Command::new("sh").args(["-c", "cat > /dev/null"])).await
            }
            _ => self.real.archive(task).await,
        }
    }

    async fn checkpoint(&self, kept: Vec<u64>) -> Result<Checkpoint> {
        self.real.checkpoint(kept).await
    }

    async fn give(&self, name: &Path, user: &str) -> Result<()> {
        self.real.give(name, user).await
    }

    async fn connect(&self, address: SocketAddr) -> Option<Box<dyn Tunnel>> {
        match self.flaw {
            Flaw::PortsLeadToHost => {
                Some(Box::new(tokio::net::TcpStream::connect(address).await.ok()?))
            }
            _ => self.real.connect(address).await,
        }
    }

    async fn close(&self) -> Result<()> {
        self.real.close().await
    }
}
