//! Modules of CPython's own regression tests, which use much of what a kernel offers.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::{Control, Request, Sandbox};
use serde_json::Value;

use super::python;
use crate::{Outcome, Skip, Subject, Suite};

pub(super) fn add(suite: Suite, label: &str, backend: &Arc<dyn Sandbox>) -> Suite {
    let modules: Vec<Value> =
        serde_json::from_str(include_str!("../../data/cpython.json")).unwrap();
    modules.into_iter().fold(suite, |suite, module| {
        let name = format!("{label}::{}", module["module"].as_str().unwrap());
        suite.check(name, backend.clone(), |subject| passes(subject, module))
    })
}

async fn passes(subject: Subject, module: Value) -> Outcome {
    subject.needs_own_places()?;
    let installed = "import importlib.util as u; assert u.find_spec('test.test_pty')";
    if !subject.run(python(installed)).await.success() {
        return Err(Skip::for_lack_of("CPython's test suite"));
    }
    let words = [&module["module"]].into_iter().chain(module["args"].as_array().unwrap());
    let request =
        Request::new("python3").args(["-m", "test", "-W"]).timeout(Duration::from_secs(600));
    // Without namespaces there is no UDP, and `/` cannot be listed.
    let lacking = subject
        .needs(Control::PRIVATE_VIEW)
        .err()
        .map(|_| ["-i", "BasicUDPTest", "-i", "test.test_os.Pep383Tests.test_listdir"]);
    subject
        .output(
            request
                .args(words.map(|word| word.as_str().unwrap()))
                .args(lacking.into_iter().flatten()),
        )
        .await;
    Ok(())
}
