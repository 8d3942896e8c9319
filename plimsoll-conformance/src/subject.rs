use std::fs::Permissions;
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::sync::Arc;
use std::time::{Duration, Instant};

use plimsoll_core::internal::with_template;
use plimsoll_core::{
    Boundary, Control, Enforcement, Error, ErrorKind, ExecutionResult, Request, Runner, Sandbox,
    Session, Spec, Tier,
};
use tempfile::TempDir;

/// A check passes, panics, or is skipped.
pub type Outcome = Result<(), Skip>;

/// Why a check cannot be carried out here.
#[derive(Debug)]
pub struct Skip(pub String);

impl Skip {
    /// Skips for want of a program, unless `PLIMSOLL_REQUIRE` lists `programs`.
    pub fn for_lack_of(program: &str) -> Skip {
        assert!(!is_required("programs"), "{program} is missing");
        Skip(format!("{program} is missing"))
    }
}

/// The backend under test.
#[derive(Clone)]
pub struct Subject {
    /// The backend itself.
    pub backend: Arc<dyn Sandbox>,
    /// Runs on it alone, with its own tier as the floor.
    pub runner: Runner,
    /// What it declares.
    pub declared: Boundary,
}

impl Subject {
    pub(crate) async fn new(backend: Arc<dyn Sandbox>) -> Result<Subject, Skip> {
        let runner = Runner::new(backend.tier()).backend(backend.clone());
        // A backend can often tell only by launching. One launch answers for all of its checks.
        static LAUNCHED: std::sync::Mutex<Vec<Arc<dyn Sandbox>>> =
            std::sync::Mutex::new(Vec::new());
        if !LAUNCHED.lock().unwrap().iter().any(|known| Arc::ptr_eq(known, &backend)) {
            match runner.check().await.remove(0).outcome {
                Ok(_) => LAUNCHED.lock().unwrap().push(backend.clone()),
                Err(error)
                    if error.kind() == ErrorKind::Unavailable && !is_required(backend.name()) =>
                {
                    return Err(Skip(error.to_string()));
                }
                Err(error) => panic!("the {} backend does not start: {error}", backend.name()),
            }
        }
        Ok(Subject { declared: backend.declare().await.unwrap(), backend, runner })
    }

    pub(crate) fn in_templates(self) -> Result<Subject, Skip> {
        self.needs(Control::TEMPLATES)?;
        Ok(Subject { runner: with_template(&self.runner, Vec::new()).unwrap(), ..self })
    }

    pub(crate) async fn is_in_templates(&self) -> bool {
        self.run(Request::new("true")).await.evidence().contains_key("template")
    }

    /// The backend's tier.
    pub fn tier(&self) -> Tier {
        self.backend.tier()
    }

    /// Skips the check unless the backend declares `control`.
    pub fn needs(&self, control: Control) -> Outcome {
        match self.declared.controls().get(&control) {
            Enforcement::Absent => Err(Skip(format!("the backend has no {control} control"))),
            _ => Ok(()),
        }
    }

    /// Skips the check unless the code has a `/tmp`, a `/proc`, ptys and a loopback, be they real or emulated.
    pub(crate) fn needs_own_places(&self) -> Outcome {
        self.needs(Control::PRIVATE_VIEW).or_else(|_| self.needs(Control::PORTS))
    }

    /// Skips the check unless the backend moves files, which is optional.
    pub(crate) async fn needs_files(&self) -> Outcome {
        if self.needs(Control::FILE_ACCESS).is_ok() {
            return Ok(());
        }
        match self.runner.run(Request::new("true").file("any", "")).await {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                Err(Skip("the backend moves no files".into()))
            }
            _ => Ok(()),
        }
    }

    /// Skips a check of what the public traits cannot do.
    pub(crate) fn needs_supervisor(&self) -> Outcome {
        match self.backend.name() {
            "process" | "container" | "gvisor" | "firecracker" | "kubernetes" => Ok(()),
            _ => Err(Skip("it takes Plimsoll's own supervisor".into())),
        }
    }

    /// Skips the check unless the sandbox sees these programs.
    pub async fn needs_programs(&self, names: &[&str]) -> Outcome {
        let script = "for name; do command -v $name > /dev/null || printf '%s ' $name; done";
        let missing = self.output(Request::new("sh").args(["-c", script, "sh"]).args(names)).await;
        if missing.is_empty() { Ok(()) } else { Err(Skip::for_lack_of(&missing)) }
    }

    /// The result of a request that must not be refused.
    pub async fn run(&self, request: Request) -> ExecutionResult {
        self.runner.run(request).await.unwrap_or_else(|error| panic!("refused: {error}"))
    }

    /// The standard output of a request that must succeed.
    pub async fn output(&self, request: Request) -> String {
        let result = self.run(request).await;
        assert!(
            result.success(),
            "{}: {}{}",
            result.termination(),
            result.stdout_text(),
            result.stderr_text()
        );
        result.stdout_text().into_owned()
    }

    /// The error for a request that must be refused, with nothing run.
    pub async fn refusal(&self, request: Request) -> Error {
        let error = self.runner.run(request).await.expect_err("the request was not refused");
        assert!(!error.may_have_run(), "{error}");
        error
    }

    /// A session that must open.
    pub async fn session(&self, spec: Spec) -> Session {
        self.runner.session(spec).await.unwrap_or_else(|error| panic!("refused: {error}"))
    }
}

/// Whether the tests run as root.
#[cfg(unix)]
pub fn is_root() -> bool {
    std::fs::metadata("/proc/self").unwrap().uid() == 0
}

/// A temporary folder that any user can pass through and read, so that only a wall closes it.
#[cfg(unix)]
pub fn open_folder() -> TempDir {
    let folder = tempfile::Builder::new().prefix("canary-").tempdir().unwrap();
    std::fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
    folder
}

/// Waits for something that nothing announces, and panics if it does not come about.
pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came about that {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

fn is_required(name: &str) -> bool {
    std::env::var("PLIMSOLL_REQUIRE").is_ok_and(|names| names.split(',').any(|n| n.trim() == name))
}
