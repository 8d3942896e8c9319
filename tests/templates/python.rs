//! The saved Python does what a new one would.

use std::sync::Arc;
use std::time::Duration;

use plimsoll::{Cell, Command, Language, Request, Sandbox, Termination};
use plimsoll_conformance::{Outcome, Subject, Suite, checks};

use crate::fixture::{AMPLE, Module, python, template, value, value_in};

/// Each is run as a script, with and without a template.
const SCRIPTS: &str = include_str!("scripts.txt");

pub(crate) fn add(suite: Suite, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, format!("{}::python", backend.name()), backend;
        scripts_behave_as_in_a_new_python,
        only_a_command_that_would_start_alike_gets_the_saved_python,
        a_module_of_the_codes_own_wins_over_the_templates,
        memory_and_signal_handlers_from_the_imports_still_work,
        a_session_keeps_its_imports_when_its_interpreter_is_replaced,
        a_script_is_held_to_its_timeout_and_takes_long_arguments,
    )
}

async fn scripts_behave_as_in_a_new_python(subject: Subject) -> Outcome {
    let template = template(&subject, &["json", "threading"]).await?;
    let scripts = SCRIPTS.split("\n---\n").map(|script| (vec!["main.py", "a b"], script));
    let others = [
        (vec!["-m", "main", "x"], "import sys; print(__name__, __spec__.name, sys.argv[1:])"),
        (vec!["-c", "import sys, main; print(sys.argv, __name__); 1 / 0", "x"], ""),
        (vec!["-m", "missing"], ""),
        (vec!["missing.py"], ""),
    ];
    for (words, script) in scripts.chain(others) {
        let request = python(&words)
            .file("main.py", script)
            .file("helper.py", "out = open('late', 'w'); out.write('kept')");
        let request = request.stdin("6\n7\n").collect("*t*e");
        let [new, copy] =
            [subject.run(request.clone()).await, template.run(request).await.unwrap()].map(
                |result| {
                    // At the process tier, each sandbox's folders have another path.
                    let is_shown =
                        |word: &&str| !word.contains("/work/") && !word.contains("python3");
                    let text =
                        |text: &str| Vec::from_iter(text.split(' ').filter(is_shown)).join(" ");
                    let files = Vec::from_iter(
                        result.files().iter().map(|file| (file.name.clone(), file.bytes.clone())),
                    );
                    (
                        result.termination(),
                        text(&result.stdout_text()),
                        text(&result.stderr_text()),
                        files,
                        result.stdin_read(),
                    )
                },
            );
        assert_eq!(copy, new, "{words:?}\n{script}");
    }
    Ok(())
}

async fn only_a_command_that_would_start_alike_gets_the_saved_python(subject: Subject) -> Outcome {
    let template = template(&subject, &["colorsys"]).await?;
    let code = "import sys; print('colorsys' in sys.modules)";
    for (request, expected) in [
        (python(&["-c", code]), "True"),
        (python(&["-c", code]).merge_stderr(), "True"),
        (python(&["-O", "-c", code]), "False"),
        (python(&["-c", code]).env("PYTHONHASHSEED", "1"), "False"),
        (Request::new("sh").args(["-c", "python3 -c \"$0\"", code]).timeout(AMPLE), "False"),
    ] {
        assert_eq!(
            template.run(request.clone()).await.unwrap().stdout_text().trim(),
            expected,
            "{request:?}"
        );
    }
    let refusal = template.run(python(&["-c", code]).memory(1 << 28)).await.unwrap_err();
    assert!(
        refusal.to_string().contains("give those to the template") && !refusal.may_have_run(),
        "{refusal}"
    );
    Ok(())
}

async fn memory_and_signal_handlers_from_the_imports_still_work(subject: Subject) -> Outcome {
    let source = "import mmap, signal\n\
                  large = bytearray(b'x' * (1 << 20))\n\
                  pages = mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE); pages[:] = b'x' * (1 << 20)\n\
                  sparse = mmap.mmap(-1, 1 << 28, mmap.MAP_PRIVATE); sparse[1 << 27] = 7\n\
                  heard = []; signal.signal(signal.SIGUSR1, lambda *_: heard.append(1))";
    let module = Module::new(&subject, source)?;
    let template = module.template(&subject).await.unwrap();
    for (code, expected) in [
        // The C library would extend this block in place.
        (
            "for _ in range(7): own.large += bytes(own.large)\nown.large.count(b'x') == 1 << 27",
            "True",
        ),
        // An allocator takes the pages for zeros if this succeeds.
        (
            "try: own.pages.madvise(own.mmap.MADV_DONTNEED)\nexcept OSError: own.pages[:] = bytes(1 << 20)\nown.pages[9]",
            "0",
        ),
        ("own.sparse[(1 << 27) - 1], own.sparse[1 << 27], own.sparse[-1]", "(0, 7, 0)"),
        ("own.signal.raise_signal(own.signal.SIGUSR1); own.heard", "[1]"),
    ] {
        assert_eq!(value(&template, code).await, expected, "{code}");
    }
    Ok(())
}

async fn a_session_keeps_its_imports_when_its_interpreter_is_replaced(subject: Subject) -> Outcome {
    let template = template(&subject, &["os.path", "statistics"]).await?;
    let session = template.session().await.unwrap();
    drop(template);
    assert_eq!(value_in(&session, "n = statistics.mean([5, 7]); os.path.sep").await, "'/'");
    let stopped = session
        .eval(Cell::python("while True: pass").timeout(Duration::from_secs(1)))
        .await
        .unwrap();
    assert_eq!(stopped.result.termination(), Termination::TimedOut);
    let copy = session.fork().await.unwrap();
    session.reset(Language::Python).await;
    for session in [&session, &copy] {
        assert_eq!(value_in(session, "statistics.mean([41, 43])").await, "42");
        let command =
            Command::new("python3").args(["-c", "print(input())"]).stdin("again").timeout(AMPLE);
        assert_eq!(session.run(command).await.unwrap().stdout_text(), "again\n");
    }
    Ok(())
}

async fn a_script_is_held_to_its_timeout_and_takes_long_arguments(subject: Subject) -> Outcome {
    let template = template(&subject, &[]).await?;
    let endless = python(&["-c", "while True: pass"]).timeout(Duration::from_secs(1));
    assert_eq!(template.run(endless).await.unwrap().termination(), Termination::TimedOut);
    let long = python(&["-c", "import sys; print(sum(map(len, sys.argv[1:])))"])
        .args(vec!["x".repeat(100_000); 10]);
    assert_eq!(template.run(long).await.unwrap().stdout_text(), "1000000\n");
    Ok(())
}

async fn a_module_of_the_codes_own_wins_over_the_templates(subject: Subject) -> Outcome {
    let template = template(&subject, &["queue"]).await?;
    let shadowed = python(&["main.py"])
        .file("main.py", "import queue; print(queue.own)")
        .file("queue.py", "own = 1");
    assert_eq!(template.run(shadowed).await.unwrap().stdout_text(), "1\n");

    let session = template.session().await.unwrap();
    let install =
        "site=$(python3 -m site --user-site); mkdir -p $site; echo own = 2 > $site/installed.py";
    assert!(
        session
            .run(Command::new("sh").args(["-c", install]).timeout(AMPLE))
            .await
            .unwrap()
            .success()
    );
    assert_eq!(value_in(&session, "import installed; queue and installed.own").await, "2");
    Ok(())
}
