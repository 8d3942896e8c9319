//! Making a template, replacing it, and holding it to a policy.

use std::fs;
use std::sync::Arc;

use plimsoll::assure::{Policy, Verifier};
use plimsoll::{
    Cell, Control, ErrorKind, FirecrackerSandbox, GvisorSandbox, Language, Plimsoll, PoolConfig,
    Sandbox, Spec, Tier,
};
use plimsoll_conformance::{Outcome, Skip, Subject, Suite, checks, open_folder};
use serde_json::Value;

use crate::fixture::{AMPLE, Module, copies_whole, template, value};

pub(crate) fn add(suite: Suite, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, format!("{}::lifecycle", backend.name()), backend;
        it_imports_once_for_any_number_of_copies,
        what_cannot_be_saved_is_refused_with_the_reason,
        one_that_is_lost_is_replaced,
        one_whose_grant_was_replaced_is_made_again,
        a_class_must_allow_it_and_the_log_has_it,
    )
}

async fn it_imports_once_for_any_number_of_copies(subject: Subject) -> Outcome {
    let template = template(&subject, &["json"]).await?;
    let first = value(&template, "hash('seed')").await;
    let _pool =
        template.pool(PoolConfig::new(1).interpreter(Language::Python, [""; 0])).await.unwrap();
    let mut running = tokio::task::JoinSet::new();
    for template in vec![template; 3] {
        running.spawn(async move { value(&template, "json and hash('seed')").await });
    }
    assert_eq!(running.join_all().await, vec![first; 3]);
    Ok(())
}

async fn what_cannot_be_saved_is_refused_with_the_reason(subject: Subject) -> Outcome {
    subject.needs(Control::TEMPLATES)?;
    for (name, reason) in
        [("no_such", "No module named 'no_such'"), ("os; import sys", "cannot name a module")]
    {
        let error = subject.runner.template(Spec::new(), [name]).await.unwrap_err();
        assert!(error.to_string().contains(reason) && !error.may_have_run(), "{error}");
    }
    for (source, reason) in [
        (
            "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
            "started a thread",
        ),
        ("kept = open(__file__)", "own.py open"),
        ("import mmap; shared = mmap.mmap(-1, 4096)", "as shared memory"),
    ] {
        let module = Module::new(&subject, source)?;
        match module.template(&subject).await {
            Ok(template) if copies_whole(&subject) => {
                assert_eq!(value(&template, "own.__name__").await, "'own'")
            }
            made => assert!(
                made.as_ref().is_err_and(|error| error.to_string().contains(reason)),
                "{made:?}"
            ),
        }
    }
    if !copies_whole(&subject) {
        // Pages that are only read count against no limit, but each would be saved.
        let source = "import mmap; read = mmap.mmap(-1, 1 << 27, mmap.MAP_PRIVATE); read[0] = 1; read.find(b'x')";
        let module = Module::new(&subject, source)?;
        let error =
            subject.runner.template(module.spec().memory(64 << 20), ["own"]).await.unwrap_err();
        assert!(error.to_string().contains("larger than the limit on memory"), "{error}");
    }
    let endless = Module::new(&subject, "while True: pass")?;
    let spec = endless.spec().cpu_time(std::time::Duration::from_millis(300));
    let error = subject.runner.template(spec, ["own"]).await.unwrap_err();
    assert!(error.to_string().contains("limit on CPU time: raise"), "{error}");
    Ok(())
}

async fn one_that_is_lost_is_replaced(subject: Subject) -> Outcome {
    let state = tempfile::tempdir_in("/var/tmp").unwrap();
    fs::set_permissions(&state, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let builder = Plimsoll::builder(subject.tier());
    let sandbox = match subject.tier() {
        Tier::Kernel => builder.backend(GvisorSandbox::new().state_dir(state.path())).build(),
        Tier::Vm => builder.backend(FirecrackerSandbox::new().state_dir(state.path())).build(),
        _ => return Err(Skip("its template is a sealed file that has no name".into())),
    };
    let template = sandbox.template(Spec::new(), ["json"]).await.unwrap();
    let before = value(&template, "hash('seed')").await;
    sandbox.drain().await;
    // As a cleaner of old files would.
    let folders =
        fs::read_dir(&state).unwrap().flat_map(|own| fs::read_dir(own.unwrap().path()).unwrap());
    let removed = folders.filter(|folder| {
        fs::remove_dir_all(folder.as_ref().unwrap().path().join("checkpoint")).is_ok()
    });
    assert_eq!(removed.count(), 1);
    assert_ne!(value(&template, "json and hash('seed')").await, before);
    Ok(())
}

async fn one_whose_grant_was_replaced_is_made_again(subject: Subject) -> Outcome {
    let (module, aside) = (Module::new(&subject, "version = 1")?, open_folder());
    let template = module.template(&subject).await.unwrap();
    assert_eq!(value(&template, "own.version").await, "1");
    fs::rename(&module.folder, aside.path().join("old")).unwrap();
    fs::create_dir(&module.folder).unwrap();
    fs::write(module.folder.path().join("own.py"), "version = 2").unwrap();
    assert_eq!(value(&template, "own.version").await, "2");
    Ok(())
}

async fn a_class_must_allow_it_and_the_log_has_it(subject: Subject) -> Outcome {
    subject.needs(Control::TEMPLATES)?;
    let folder = open_folder();
    let (path, tier) = (folder.path().join("policy.toml"), subject.tier());
    let write = |allows| {
        fs::write(
            &path,
            format!("version = 1\n[class.a]\nfloor = \"{tier}\"\ntimeout = \"5m\"\n{allows}"),
        )
        .unwrap()
    };
    write("templates = true");
    let policy = Policy::load(&path).unwrap();
    let sandbox = Plimsoll::builder(tier).backend(subject.backend.clone()).policy(&policy).build();
    let template = sandbox.template(Spec::new().class("a"), ["json"]).await.unwrap();
    let seed = value(&template, "hash('seed')").await;

    // A refusal by the gate does not cost what was saved.
    write("templates = true\nrequire_acceptance = true");
    assert_eq!(
        template.eval(Cell::python("json")).await.unwrap_err().kind(),
        ErrorKind::NotAccepted
    );
    write("templates = true");
    assert_eq!(value(&template, "hash('seed')").await, seed);

    write("");
    let refusals = [
        template.eval(Cell::python("json").timeout(AMPLE)).await.unwrap_err(),
        sandbox.template(Spec::new().class("a"), ["json"]).await.unwrap_err(),
    ];
    for refusal in refusals {
        assert!(
            refusal.kind() == ErrorKind::NotAllowed && refusal.to_string().contains("`templates`"),
            "{refusal}"
        );
    }
    assert_eq!(Verifier::new(tier).check_file(policy.audit_log()).unwrap().runs, 2);
    let log = fs::read_to_string(policy.audit_log()).unwrap();
    let lines =
        Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!(
        Vec::from_iter(lines.iter().map(|line| &line["event"])),
        ["template", "start", "run", "refusal", "start", "run", "refusal", "refusal"]
    );
    assert_eq!(lines[2]["template"], true);
    Ok(())
}
