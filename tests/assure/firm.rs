//! A folder with a policy in it.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use plimsoll::assure::{Acceptance, Policy, Report};
use plimsoll::{Error, Plimsoll, Request, Sandbox, Tier};
use plimsoll_conformance::open_folder;
use serde_json::Value;
use tempfile::TempDir;

pub(crate) struct Firm {
    folder: TempDir,
    backend: Arc<dyn Sandbox>,
    pub(crate) policy: Policy,
    pub(crate) sandbox: Plimsoll,
}

impl Firm {
    /// Its class `work` has the backend's tier as its floor, and then `more`.
    pub(crate) fn new(backend: &Arc<dyn Sandbox>, more: &str) -> Firm {
        let folder = open_folder();
        let path = folder.path().join("policy.toml");
        let text = format!("version = 1\n[class.work]\nfloor = '{}'\n{more}\n", backend.tier());
        fs::write(&path, text).unwrap();
        let policy = Policy::load(path).unwrap();
        let sandbox =
            Plimsoll::builder(Tier::Process).backend(backend.clone()).policy(&policy).build();
        Firm { folder, backend: backend.clone(), policy, sandbox }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn edit(&self, from: &str, to: &str) {
        let text = fs::read_to_string(self.path("policy.toml")).unwrap();
        assert!(text.contains(from));
        fs::write(self.path("policy.toml"), text.replace(from, to)).unwrap();
    }

    pub(crate) async fn accept(&self) -> Report {
        let mut outcome =
            Acceptance::new(&self.policy, [self.backend.clone()]).run().await.unwrap();
        let report = outcome.reports.pop().unwrap_or_else(|| panic!("{:?}", outcome.untested));
        assert_eq!(outcome.passed, report.passed);
        report
    }

    pub(crate) async fn output(&self, request: Request) -> String {
        self.sandbox.run(request.class("work")).await.unwrap().stdout_text().into()
    }

    pub(crate) async fn refusal(&self, request: Request) -> Error {
        let error = self.sandbox.run(request.class("work")).await.unwrap_err();
        assert!(!error.may_have_run(), "{error}");
        error
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.policy.audit_log()).unwrap()
    }

    pub(crate) fn events(&self, name: &str) -> Vec<Value> {
        let events = self
            .log()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect::<Vec<Value>>();
        events.into_iter().filter(|event| event["event"] == name).collect()
    }
}

pub(crate) fn sh(script: &str) -> Request {
    Request::new("sh").args(["-c", script])
}
