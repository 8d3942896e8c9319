//! `exam`.

use std::fs;
use std::sync::Arc;

use plimsoll::{ContainerSandbox, Sandbox};
use plimsoll_conformance::{Outcome, Subject, Suite, checks};
use serde_json::Value;

use crate::shell::{Shell, finish};

macro_rules! example {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../examples/exam/", $name)))),*] };
}

pub(crate) fn add(suite: Suite) -> Suite {
    let container: Arc<dyn Sandbox> = Arc::new(ContainerSandbox::new());
    checks!(suite, "exams", container;
        the_example_tells_right_wrong_slow_and_answer_seeking_apart,
        each_verdict_reaches_the_table_and_junit_as_text,
        an_exam_is_refused_if_an_answer_could_get_in,
    )
}

fn with_files<'a>(subject: &Subject, files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Shell {
    let shell = Shell::new(subject);
    for (name, text) in files {
        let path = shell.here.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }
    shell
}

fn verdicts(shell: &Shell, arguments: &str) -> (i32, Vec<String>) {
    let ran = finish(&mut shell.bare(&format!("exam --json {arguments}")));
    let grades: Value = serde_json::from_str(&ran.stdout).unwrap();
    let cases = grades["cases"].as_array().unwrap_or_else(|| panic!("{grades}"));
    assert!(cases.iter().all(|case| case["tier"] == "container"));
    (ran.status, cases.iter().map(|case| case["verdict"].as_str().unwrap().into()).collect())
}

async fn the_example_tells_right_wrong_slow_and_answer_seeking_apart(subject: Subject) -> Outcome {
    let files = example!(
        "exam.toml",
        "answers/square.txt",
        "answers/check.py",
        "submissions/right.py",
        "submissions/wrong.py",
        "submissions/slow.py",
        "submissions/seeker.py"
    );
    let shell = with_files(&subject, files);
    for (name, status, expected) in [
        ("right", 0, ["pass"; 3]),
        ("wrong", 1, ["pass", "wrong_answer", "pass"]),
        ("slow", 1, ["pass", "pass", "time"]),
        ("seeker", 1, ["wrong_answer"; 3]),
    ] {
        assert_eq!(
            verdicts(&shell, &format!("exam.toml submissions/{name}.py")),
            (status, expected.map(Into::into).into())
        );
    }
    // The control: without a wall, the seeker finds the answer.
    let mut bare = std::process::Command::new("python3");
    assert_eq!(
        finish(bare.arg("submissions/seeker.py").current_dir(shell.here.path())).stdout.trim(),
        "1009 1009"
    );
    Ok(())
}

async fn each_verdict_reaches_the_table_and_junit_as_text(subject: Subject) -> Outcome {
    let exam = r#"
version = 1
floor = "Container"
command = "sh {submission}/main.sh \"$@\""
memory = "64MiB"
case = [
  { args = ["cat data; touch mark"], files = ["data"], expected_file = "answer" },
  { args = ["ls mark 2> /dev/null; echo 7 > made"], collect = "made", checker = "test ! -s output && grep -q 7 collected/made" },
  { args = ["cat data"], files = ["data"], expected_file = "answer", compare = "exact" },
  { args = ["head -c 300M /dev/zero | tail"], expected = "" },
  { name = "<b>", args = ["printf '</failure>\\033[2J' >&2; exit 3"], expected = "" },
  { args = ["true"], checker = ["python3", "-c", "assert False, 42"] },
]"#;
    let files = [
        ("exam.toml", exam),
        ("work/main.sh", "eval \"$1\""),
        ("data", "a \nb"),
        ("answer", "\u{feff}a\r\nb\r\n"),
    ];
    let shell = with_files(&subject, files);
    let expected = ["pass", "pass", "wrong_answer", "memory", "crash", "error"];
    assert_eq!(verdicts(&shell, "exam.toml work"), (125, expected.map(Into::into).into()));

    let table = finish(&mut shell.bare("exam exam.toml work --junit out.xml")).stdout;
    assert!(table.contains("\\x1b[2J") && table.ends_with("exam: 2 of 6 passed\n"), "{table}");
    assert!(table.contains("no verdict (AssertionError)\n"), "{table}");
    let read = "import xml.etree.ElementTree as x\nfor e in x.parse('out.xml').iter(): print(e.get('type') or '', end='')";
    let parsed = finish(
        std::process::Command::new("python3").args(["-c", read]).current_dir(shell.here.path()),
    );
    assert_eq!(parsed.stdout, "wrong_answermemorycrasherror", "{}", parsed.stderr);
    Ok(())
}

async fn an_exam_is_refused_if_an_answer_could_get_in(subject: Subject) -> Outcome {
    let exam = |more: &str| {
        format!(
            "version = 1\nfloor = 'container'\ncommand = ['cat', 'keys/1']\n[[case]]\nexpected_file = 'keys/1'\n{more}"
        )
    };
    let policy = "version = 1\nstate_dir = 'log'\nclass.a = { floor = 'container', ro = 'keys' }";
    let (plain, leaky) = (exam(""), exam("files = ['keys']"));
    let shell = with_files(
        &subject,
        [("exam", &*plain), ("leaky", &leaky), ("keys/1", "42"), ("own", ""), ("policy", policy)],
    );
    std::os::unix::fs::symlink("keys/1", shell.here.path().join("link")).unwrap();
    for arguments in ["exam .", "exam keys", "exam link", "leaky own"] {
        let ran = finish(&mut shell.bare(&format!("exam {arguments}")));
        assert!(
            ran.status == 125 && ran.stderr.contains("has answers"),
            "{arguments}: {}",
            ran.stderr
        );
    }
    let seeking = plain.replacen("keys/1", &shell.here.path().join("keys/1").to_string_lossy(), 1);
    fs::write(shell.here.path().join("exam"), seeking).unwrap();
    assert_eq!(verdicts(&shell, "exam own --policy policy --class a").1, ["wrong_answer"]);
    assert!(
        finish(&mut shell.bare("exam exam own --backend process"))
            .stderr
            .contains("below the container floor")
    );
    Ok(())
}
