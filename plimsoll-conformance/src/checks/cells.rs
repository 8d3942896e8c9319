//! Snippets, cells, background jobs, and a session's lifetimes.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::{
    Cell, Command, Control, ErrorKind, Evaluation, Language, Sandbox, Session, Spec, Termination,
};

use super::{MIB, line};
use crate::{Outcome, Subject, Suite, checks, eventually};

const BRIEF: Duration = Duration::from_secs(1);
/// Under emulation, an interpreter takes long to start.
const AMPLE: Duration = Duration::from_secs(120);

pub(super) fn add(suite: Suite, label: &str, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, label, backend;
        a_snippet_runs_to_its_end_in_one_call,
        python_keeps_its_variables_across_errors,
        javascript_keeps_its_variables_across_errors,
        python_that_damages_its_streams_leaves_the_next_cell_whole,
        python_keeps_a_redirection_and_a_file_that_took_a_closed_descriptor,
        javascript_that_damages_its_streams_leaves_the_next_cell_whole,
        python_takes_what_a_notebook_takes,
        a_forked_child_sends_no_records,
        a_timeout_ends_the_call_and_says_whether_the_state_survived,
        a_dropped_or_flooding_cell_leaves_the_next_one_clean,
        an_interpreter_that_ends_is_replaced,
        a_background_job_is_kept_or_killed,
        a_session_ends_when_idle_or_old,
    )
}

async fn eval(session: &Session, language: Language, code: &str) -> Evaluation {
    let evaluation = session.eval(Cell::new(language, code).timeout(AMPLE)).await.unwrap();
    assert_eq!(evaluation.result.tier(), session.boundary().tier());
    evaluation
}

async fn value(session: &Session, language: Language, code: &str) -> String {
    let evaluation = eval(session, language, code).await;
    assert!(evaluation.result.success() && evaluation.state_kept, "{code}: {evaluation:?}");
    evaluation.value.unwrap_or_default()
}

async fn python_takes_what_a_notebook_takes(subject: Subject) -> Outcome {
    let session = subject.session(Spec::new()).await;
    let code = "%matplotlib inline\nfor name in ['a', 'b']:\n    !echo {name} \"it's\" \\\n  more\nlines = !echo 1; echo 2\n\
                text = \"\"\"\n!kept\n\"\"\"\n%cd /usr\n!false\n(7\n% 4, lines, text, __import__('os').getcwd())";
    let cell = eval(&session, Language::Python, code).await;
    assert_eq!(cell.result.stdout_text(), "a it's more\nb it's more\n", "{cell:?}");
    assert_eq!(cell.value.as_deref(), Some(r"(3, ['1', '2'], '\n!kept\n', '/usr')"));

    let code = "from IPython.display import display, Image, Markdown\nclass T:\n    def __repr__(self): return 'T'\n    \
                def _repr_html_(self): return '<table>'\n    def _repr_svg_(self): 1 / 0\n\
                display(1, Markdown('# é'), Image(b'png'))\nT()";
    let cell = eval(&session, Language::Python, code).await;
    let displays = Vec::from_iter(cell.displays.iter().map(|one| (&*one.media_type, &*one.text)));
    assert_eq!(displays, [("text/markdown", "# é"), ("text/html", "<table>")], "{cell:?}");
    assert_eq!(
        (&*cell.result.stdout_text(), &cell.pictures[..]),
        ("1\n# é\n<Image>\n", &[b"png".to_vec()][..])
    );

    for (code, why) in [
        ("%nonsense", "%nonsense is not supported"),
        ("!true\n1 +", "line 2"),
        ("%%bash\nexit 4", "status 4"),
    ] {
        let traceback = eval(&session, Language::Python, code).await.traceback.unwrap();
        assert!(traceback.contains(why), "{traceback}");
    }
    Ok(())
}

async fn a_snippet_runs_to_its_end_in_one_call(subject: Subject) -> Outcome {
    subject.needs_programs(&["node"]).await?;
    for (cell, value) in [
        (
            Cell::python("import threading\nthreading.Timer(0.05, print, ['late']).start()\n6 * 7"),
            Some("42"),
        ),
        (Cell::javascript("setTimeout(() => console.log('late'), 50); 6 * 7"), Some("42")),
        (Cell::shell("\u{feff}word=late\r\necho $word\r\n"), None),
    ] {
        let done = subject.runner.eval(Spec::new(), cell.timeout(AMPLE)).await.unwrap();
        assert_eq!(
            (done.value.as_deref(), done.result.stdout()),
            (value, &b"late\n"[..]),
            "{done:?}"
        );
        assert!(done.result.success() && !done.state_kept && done.result.tier() == subject.tier());
    }
    Ok(())
}

async fn python_keeps_its_variables_across_errors(subject: Subject) -> Outcome {
    subject.needs_files().await?;
    let (session, python) =
        (subject.session(Spec::new().env("GREETING", "hi")).await, Language::Python);
    session.write_file("traceback.py", "raise SystemExit('not the real one')").await.unwrap();
    session.write_file("own.py", "six = 6").await.unwrap();
    let first =
        eval(&session, python, "import os, own\nn = own.six\ndef f():\n    return n / 0").await;
    assert!(first.fresh && first.value.is_none() && first.result.success(), "{first:?}");

    let failed = eval(&session, python, "n += 1\nprint('so far', end='')\nf()").await;
    let traceback = failed.traceback.as_deref().unwrap();
    let frames: Vec<_> = traceback.lines().filter(|line| line.starts_with("  File")).collect();
    assert_eq!(
        frames,
        ["  File \"<cell 2>\", line 3, in <module>", "  File \"<cell 1>\", line 4, in f"]
    );
    assert!(
        traceback.contains("return n / 0")
            && traceback.ends_with("ZeroDivisionError: division by zero\n")
    );
    assert_eq!(
        (&*failed.result.stdout_text(), &*failed.result.stderr_text()),
        ("so far", traceback)
    );
    assert!(
        failed.state_kept
            && !failed.fresh
            && failed.result.termination() == Termination::Exited { code: 1 }
    );
    assert!(
        eval(&session, python, "n = 0\n)")
            .await
            .traceback
            .unwrap()
            .starts_with("  File \"<cell 3>\", line 2")
    );
    assert!(eval(&session, python, "input()").await.traceback.unwrap().contains("EOFError"));
    assert_eq!(
        eval(&session, python, "exit(3)").await.result.termination(),
        Termination::Exited { code: 3 }
    );

    assert_eq!(value(&session, python, "n * 6, os.environ['GREETING']").await, "(42, 'hi')");
    assert_eq!(
        value(&session, python, "import pickle\npickle.loads(pickle.dumps(f)) is f").await,
        "True"
    );
    assert_eq!(value(&session, python, "import asyncio\nawait asyncio.sleep(0, 'é')").await, "'é'");
    let raw = eval(&session, python, r#"_ = os.system("printf 'a\\0\\377'")"#).await;
    assert_eq!(raw.result.stdout(), b"a\0\xff");
    let picture = "class P:\n    def _repr_png_(self): return bytes(range(256)) * 99\nP()";
    assert_eq!(
        eval(&session, python, picture).await.pictures,
        [Vec::from_iter(0..=255).repeat(99)]
    );
    Ok(())
}

async fn javascript_keeps_its_variables_across_errors(subject: Subject) -> Outcome {
    subject.needs_programs(&["node"]).await?;
    let (session, js) = (subject.session(Spec::new()).await, Language::JavaScript);
    assert_eq!(
        value(&session, js, "let n = 6; const f = () => { throw new RangeError('no') }").await,
        ""
    );
    let failed = eval(&session, js, "n += 1; console.log('so far')\nf()").await;
    let traceback = failed.traceback.as_deref().unwrap();
    assert!(
        traceback.starts_with("RangeError: no\n    at f (cell-1:1:")
            && traceback.ends_with("at cell-2:2:1\n"),
        "{traceback}"
    );
    assert!(failed.state_kept && failed.result.stdout() == b"so far\n" && !failed.result.success());
    assert!(eval(&session, js, "n = 0\n)").await.traceback.unwrap().contains("at cell-3:2:1"));
    assert!(
        eval(&session, js, "await Promise.reject(new Error('later'))")
            .await
            .traceback
            .unwrap()
            .contains("later")
    );

    assert_eq!(
        value(&session, js, "const f = await Promise.resolve(n * 6); ({ f, big: 1n })").await,
        "{ f: 42, big: 1n }"
    );
    assert_eq!(
        value(&session, js, "new Promise((done) => setTimeout(done, 20, 'kept'))").await,
        "'kept'"
    );
    assert_eq!(
        value(&session, js, "import os, { EOL as end } from 'node:os'\nend + os.EOL").await,
        r"'\n\n'"
    );
    assert_eq!(
        value(&session, js, "(await import('node:path')).sep + require('fs').readFileSync(0)")
            .await,
        "'/'"
    );
    let quoted = "// import(\nconst text = `\nimport a from 'b'\nimport(`\nimport { sep } from 'path'\ntext + sep";
    assert_eq!(value(&session, js, quoted).await, r#""\nimport a from 'b'\nimport(/""#);
    let long = eval(&session, js, "console.log('x'.repeat(300000))").await;
    assert_eq!(long.result.stdout().len(), 300_001);
    Ok(())
}

async fn python_that_damages_its_streams_leaves_the_next_cell_whole(subject: Subject) -> Outcome {
    let (session, python) = (subject.session(Spec::new()).await, Language::Python);
    value(&session, python, "import asyncio, codecs, io, os, sys\nawait asyncio.sleep(0)").await;
    let probe = "print('é', flush=True)\nprint('err', file=sys.stderr)\nos.system('cat && echo child')\n\
                 await asyncio.get_running_loop().run_in_executor(None, sys.stdin.read)";
    for damage in [
        "sys.stdout.close(); sys.stderr.close(); sys.stdin.close()",
        "with sys.stdout as out: pass",
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding='utf-8')",
        "sys.stdout = io.TextIOWrapper(sys.stdout.detach(), encoding='utf-8')",
        "sys.stdout = os.fdopen(sys.stdout.fileno(), 'w', 1)",
        "sys.stdout = sys.__stdout__",
        "sys.stdout = codecs.getwriter('utf-8')(sys.stdout)",
        "with open('log', 'w') as sys.stdout: pass",
        "sys.stderr.detach(); sys.stdout = None; del sys.stdin",
        "open(0).close(); open(1, 'w').close(); os.close(2)",
        "os.dup2(0, 3); os.dup2(0, 4); os.dup2(0, 5)",
        "os.closerange(0, 65536)",
        "for n in range(2048):\n    try: os.close(n)\n    except OSError: pass",
        "os.set_blocking(1, False)\n'x' * 3000000",
    ] {
        // A model often sends the same preamble with each cell.
        for _ in 0..2 {
            value(&session, python, damage).await;
            let next = eval(&session, python, probe).await;
            assert_eq!(
                (&*next.result.stdout_text(), &*next.result.stderr_text(), next.value.as_deref()),
                ("é\nchild\n", "err\n", Some("''")),
                "{damage}"
            );
        }
    }
    assert_eq!(value(&session, python, "os.get_blocking(1)").await, "True");

    // Native code can still close the driver's descriptors. That is reported as a lost state.
    let native = "import ctypes\nfor n in range(3, 2048): ctypes.CDLL(None).close(n)";
    let lost = eval(&session, python, native).await;
    assert!(!lost.state_kept && !lost.result.stdout().contains(&0), "{lost:?}");
    assert_eq!(value(&session, python, "6 * 7").await, "42");
    Ok(())
}

async fn python_keeps_a_redirection_and_a_file_that_took_a_closed_descriptor(
    subject: Subject,
) -> Outcome {
    let (session, python) = (subject.session(Spec::new()).await, Language::Python);
    value(&session, python, "import io, os, sys\nsys.stdout = held = io.StringIO()").await;
    assert_eq!(value(&session, python, "print('in')\nheld.getvalue()").await, r"'in\n'");

    value(&session, python, "sys.stdout = sys.__stdout__\nos.close(1)\nf = open('f', 'w')").await;
    let code = "print('out')\nf.write('data')\nf.close()\nopen('f').read()";
    let next = eval(&session, python, code).await;
    assert_eq!((&*next.result.stdout_text(), next.value.as_deref()), ("out\n", Some("'data'")));
    Ok(())
}

async fn javascript_that_damages_its_streams_leaves_the_next_cell_whole(
    subject: Subject,
) -> Outcome {
    subject.needs_programs(&["node"]).await?;
    let (session, js) = (subject.session(Spec::new()).await, Language::JavaScript);
    let probe = "console.log('out'); process.stderr.write('err')\n\
                 await new Promise((done) => process.stdin.on('end', done).resume()); 42";
    for (damage, output) in [
        ("process.stdout.end('last'); process.stderr.end()", "last"),
        ("await new Promise((done) => process.stdout.end(done))", ""),
        ("await new Promise((done) => process.stdout.once('finish', done).end())", ""),
        ("process.stdout.destroy(); process.stderr.destroy(); process.stdin.destroy()", ""),
        ("process.stdout.cork(); console.log('held')", "held\n"),
        ("for (const fd of [0, 1, 2, 3]) require('fs').closeSync(fd)", ""),
        (
            "await new Promise((done) => fs.createWriteStream('', { fd: 1 }).on('close', done).end('a'))",
            "a",
        ),
    ] {
        let done = eval(&session, js, damage).await;
        assert!(done.result.success() && done.state_kept, "{damage}: {done:?}");
        assert_eq!(done.result.stdout_text(), output, "{damage}");
        let next = eval(&session, js, probe).await;
        assert_eq!(
            (&*next.result.stdout_text(), &*next.result.stderr_text(), next.value.as_deref()),
            ("out\n", "err", Some("42")),
            "{damage}"
        );
    }
    Ok(())
}

async fn a_forked_child_sends_no_records(subject: Subject) -> Outcome {
    subject.needs_files().await?;
    let (session, python) = (subject.session(Spec::new()).await, Language::Python);
    let code = "import os\nchild = os.fork()\nif child: os.waitpid(child, 0)\nbool(child)";
    assert_eq!(value(&session, python, code).await, "True");

    // This child reaches the end of its cell during the next one.
    let code = "r, w = os.pipe()\nchild = os.fork()\nif not child: os.read(r, 1); 1 / 0";
    value(&session, python, code).await;
    let next = eval(&session, python, "os.write(w, b'x')\nos.waitpid(child, 0)[1] >> 8").await;
    assert_eq!((next.value.as_deref(), next.result.stdout()), (Some("1"), &b""[..]));
    assert!(next.traceback.is_none() && next.result.stderr_text().contains("ZeroDivisionError"));

    // A child that is given node's own flags must run its file, and not a second driver.
    subject.needs_programs(&["node"]).await?;
    session.write_file("child.js", "process.send(42, () => process.exit())").await.unwrap();
    let code = "const cluster = require('cluster'); cluster.setupPrimary({ exec: 'child.js' })\n\
                new Promise((done) => cluster.fork().on('message', done).on('disconnect', done))";
    assert_eq!(value(&session, Language::JavaScript, code).await, "42");
    Ok(())
}

async fn a_timeout_ends_the_call_and_says_whether_the_state_survived(subject: Subject) -> Outcome {
    subject.needs_programs(&["node"]).await?;
    let session = subject.session(Spec::new()).await;
    let deaf = "import signal\nsignal.signal(2, signal.SIG_IGN)\nwhile True: pass";
    for (language, code, survives) in [
        (Language::Python, "while True: pass", true),
        (Language::Python, deaf, false),
        (Language::JavaScript, "while (true) {}", true),
        (Language::JavaScript, "await new Promise(() => {})", true),
        (Language::JavaScript, "await new Promise(setImmediate); while (true) {}", false),
    ] {
        value(&session, language, "kept = 1").await;
        let slow = session.eval(Cell::new(language, code).timeout(BRIEF)).await.unwrap();
        assert_eq!(
            (slow.result.termination(), slow.state_kept),
            (Termination::TimedOut, survives),
            "{code}"
        );
        let next = eval(&session, language, "kept").await;
        assert_eq!((next.value.is_some(), next.fresh), (survives, !survives), "{code}: {next:?}");
    }
    Ok(())
}

async fn a_dropped_or_flooding_cell_leaves_the_next_one_clean(subject: Subject) -> Outcome {
    let (session, python) = (subject.session(Spec::new()).await, Language::Python);
    let code =
        "import time\nkept = 1\nprint('stale')\nopen('started', 'w').close()\ntime.sleep(99)";
    tokio::select! {
        done = eval(&session, python, code) => panic!("{done:?}"),
        () = async { while !session.run(super::line("test -e started")).await.unwrap().success() {} } => {}
    }
    let next = eval(&session, python, "kept").await;
    assert_eq!(
        (next.value.as_deref(), next.result.stdout(), next.result.stderr()),
        (Some("1"), &b""[..], &b""[..])
    );

    let loud = session
        .eval(Cell::python("print('a' + 'x' * 3000000 + 'z', end='')").max_output(2))
        .await
        .unwrap();
    assert!(loud.result.stdout() == b"az" && loud.result.stdout_truncated() && loud.state_kept);
    Ok(())
}

async fn an_interpreter_that_ends_is_replaced(subject: Subject) -> Outcome {
    subject.needs(Control::MEMORY)?;
    let (session, python) =
        (subject.session(Spec::new().memory(128 * MIB)).await, Language::Python);
    let left = eval(&session, python, "import os\nprint('bye')\nos._exit(7)").await;
    assert_eq!(
        (left.result.termination(), left.result.stdout()),
        (Termination::Exited { code: 7 }, &b"bye\n"[..])
    );
    assert!(!left.state_kept && eval(&session, python, "kept = 1").await.fresh);
    session.reset(python).await;
    assert!(eval(&session, python, "kept").await.traceback.unwrap().contains("NameError"));

    let hog =
        eval(&session, python, "import time\nheld = b'x' * (320 << 20)\ntime.sleep(60)").await;
    assert_eq!((hog.result.termination(), hog.state_kept), (Termination::MemoryLimit, false));
    Ok(())
}

async fn a_background_job_is_kept_or_killed(subject: Subject) -> Outcome {
    let session = subject.session(Spec::new()).await;
    assert!(session.run(line("mkfifo ask tell")).await.unwrap().success());
    // More than any window holds, though nobody reads it.
    let serve = "head -c 4000000 /dev/zero; while read word < ask; do echo $word$word > tell; done";
    drop(session.background(line(serve)).await.unwrap());
    assert_eq!(session.run(line("echo ab > ask; cat tell")).await.unwrap().stdout(), b"abab\n");

    let job = session.background(line("echo up; sleep 300")).await.unwrap();
    eventually("the job printed", || job.take_output().0 == b"up\n").await;
    assert!(job.is_running() && job.take_output().0.is_empty());
    job.kill();
    let result = job.wait().await.unwrap();
    assert_eq!((result.termination(), result.stdout()), (Termination::Cancelled, &b"up\n"[..]));
    Ok(())
}

async fn a_session_ends_when_idle_or_old(subject: Subject) -> Outcome {
    let idle = subject.session(Spec::new().idle_timeout(BRIEF / 2)).await;
    assert!(idle.run(Command::new("sleep").arg("1")).await.unwrap().success());
    let job = idle.background(line("sleep 300")).await.unwrap();
    assert_eq!(job.wait().await.unwrap().termination(), Termination::Cancelled);

    let old = subject.session(Spec::new().lifetime(BRIEF)).await;
    assert_eq!(old.run(line("sleep 300")).await.unwrap().termination(), Termination::Cancelled);
    for (session, why) in [(idle, "after 500ms idle"), (old, "its 1s lifetime")] {
        let error = session.eval(Cell::python("1")).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Closed
                && !error.may_have_run()
                && error.to_string().contains(why),
            "{error}"
        );
    }
    Ok(())
}
