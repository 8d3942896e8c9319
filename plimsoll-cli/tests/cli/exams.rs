//! `exam`.

use std::fs;
use std::sync::Arc;

use plimsoll::assure::Verifier;
use plimsoll::{ContainerSandbox, Control, GvisorSandbox, Sandbox, Tier};
use plimsoll_conformance::{Outcome, Subject, Suite, checks};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::shell::{Shell, finish};

macro_rules! example {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../examples/exam/", $name)))),*] };
}

pub(crate) fn add(suite: Suite) -> Suite {
    let container: Arc<dyn Sandbox> = Arc::new(ContainerSandbox::new());
    let gvisor: Arc<dyn Sandbox> = Arc::new(GvisorSandbox::new());
    let suite = checks!(suite, "exams", gvisor; a_submission_larger_than_the_memory_gets_a_verdict);
    checks!(suite, "exams", container;
        the_example_tells_right_wrong_slow_and_answer_seeking_apart,
        each_verdict_reaches_the_table_and_junit_as_text,
        an_exam_is_refused_if_an_answer_could_get_in,
        a_submission_that_cannot_be_copied_in_gets_a_verdict,
        an_exam_whose_own_files_do_not_fit_is_refused,
        output_that_cannot_be_given_to_the_checker_is_a_wrong_answer,
        utf16_is_read_as_text_and_exact_stays_exact,
        a_link_that_a_case_plants_is_not_followed,
        a_template_serves_the_cases_and_its_fault_is_not_the_submissions,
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

/// The status, and the one case's verdict and detail.
fn graded(shell: &Shell, arguments: &str) -> (i32, String, String) {
    let ran = finish(&mut shell.bare(&format!("exam --json {arguments}")));
    let grades: Value = serde_json::from_str(&ran.stdout).unwrap();
    let field =
        |name: &str| grades["cases"][0][name].as_str().unwrap_or_else(|| panic!("{grades}"));
    (ran.status, field("verdict").into(), field("detail").into())
}

async fn a_submission_that_cannot_be_copied_in_gets_a_verdict(subject: Subject) -> Outcome {
    let exam = "version = 1\nfloor = 'container'\ncommand = 'true'\ndisk = '1MiB'\n\
                [[case]]\nfiles = 'data'\nexpected = ''";
    let (large, half) = ("x".repeat(2 << 20), "x".repeat(600 << 10));
    let files = [("exam", exam), ("data", &half), ("large", &large), ("half", &half), ("fits", "")];
    let shell = with_files(&subject, files.into_iter().chain([("clash/data/inner", "")]));
    let path = |name: &str| shell.here.path().join(name);

    // Each small file takes a whole page, and a long path is made in two halves.
    for folder in ["pages", "many"] {
        fs::create_dir(path(folder)).unwrap();
    }
    for number in 0..1000 {
        fs::write(path(&format!("pages/{number}")), "x").unwrap();
    }
    fs::write(path("many/0"), "").unwrap();
    for number in 1..=200_000 {
        // Hard links are quick to make, but one file can have only so many.
        let name = path(&format!("many/{number}"));
        match number % 50_000 {
            0 => fs::write(name, "").unwrap(),
            rest => fs::hard_link(path(&format!("many/{}", number - rest)), name).unwrap(),
        }
    }
    let deep = format!("{}/", "n".repeat(200)).repeat(12);
    for folder in ["long", "rest"] {
        fs::create_dir_all(path(folder).join(&deep)).unwrap();
    }
    fs::rename(path("rest"), path("long").join(&deep).join("rest")).unwrap();

    assert_eq!(graded(&shell, "exam fits"), (0, "pass".into(), String::new()));
    for (submission, cause) in [
        ("large", "do not fit"),
        ("half", "do not fit"),
        ("pages", "No space left"),
        ("many", "more than 200000"),
        ("long", "long"),
        ("clash", "\"data\""),
    ] {
        let (status, verdict, detail) = graded(&shell, &format!("exam {submission}"));
        assert_eq!((status, &*verdict), (1, "crash"), "{submission}: {detail}");
        assert!(detail.contains(cause) && !detail.contains("/proc"), "{submission}: {detail}");
    }
    Ok(())
}

async fn a_submission_larger_than_the_memory_gets_a_verdict(subject: Subject) -> Outcome {
    let exam = "version = 1\nfloor = 'kernel'\ncommand = 'true'\nmemory = '64MiB'\n\
                [[case]]\nexpected = 'never printed'";
    let shell = with_files(&subject, [("exam", exam), ("own", &"x".repeat(150 << 20))]);
    let (status, verdict, detail) = graded(&shell, "exam own --backend gvisor");
    assert_eq!(status, 1, "{verdict}: {detail}");
    Ok(())
}

async fn an_exam_whose_own_files_do_not_fit_is_refused(subject: Subject) -> Outcome {
    let exam = "version = 1\nfloor = 'container'\ncommand = 'true'\ndisk = '1MiB'\n\
                [[case]]\nfiles = 'data'\nexpected = ''";
    let shell = with_files(&subject, [("exam", exam), ("own", "x"), ("data/0", "")]);
    for (size, cause) in [(1, "No space left"), (4096, "do not fit")] {
        for number in 0..1000 {
            fs::write(shell.here.path().join(format!("data/{number}")), "x".repeat(size)).unwrap();
        }
        let ran = finish(&mut shell.bare("exam exam own --junit out.xml"));
        assert!(ran.status == 125 && ran.stderr.contains(cause), "{}{}", ran.stdout, ran.stderr);
        assert!(!shell.here.path().join("out.xml").exists());
    }
    Ok(())
}

async fn output_that_cannot_be_given_to_the_checker_is_a_wrong_answer(subject: Subject) -> Outcome {
    let exam = "version = 1\nfloor = 'container'\ncommand = 'mkdir .keep; touch .keep/a'\n\
                [[case]]\ncollect = '.keep/a'\nchecker = 'true'";
    let shell = with_files(&subject, [("exam", exam), ("own", "")]);
    let (status, verdict, detail) = graded(&shell, "exam own");
    assert_eq!((status, &*verdict), (1, "wrong_answer"));
    assert!(detail.contains("cannot be given to the checker"), "{detail}");
    Ok(())
}

async fn utf16_is_read_as_text_and_exact_stays_exact(subject: Subject) -> Outcome {
    let exam = r#"
version = 1
floor = "container"
command = ["printf"]
case = [
  { args = 'café\n7\n', expected_file = "little" },
  { args = 'café\n7\n', expected_file = "big" },
  { args = 'café\n8\n', expected_file = "little" },
  { args = 'café\r\n7\r\n', expected_file = "little", compare = "exact" },
  { command = ["cat"], stdin_file = "little", expected_file = "little", compare = "exact" },
  { command = ["cat"], stdin_file = "little", expected_file = "little" },
  { args = 'caf\351', expected_file = "latin" },
  { args = 'caf\350', expected_file = "latin" },
]"#;
    let policy = "version = 1\nstate_dir = 'log'\nclass.a = { floor = 'container' }\n";
    let shell = with_files(&subject, [("own", ""), ("plain", policy)]);
    let path = |name: &str| shell.here.path().join(name);
    let save = |name: &str, text: &str, order: fn(u16) -> [u8; 2]| {
        let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        fs::write(path(name), Vec::from_iter(text.encode_utf16().flat_map(order))).unwrap();
    };
    save("little", "café\n7\n", u16::to_le_bytes);
    save("big", "café\n7\n", u16::to_be_bytes);
    fs::write(path("latin"), b"caf\xe9").unwrap();
    fs::write(path("exam"), exam).unwrap();
    let (pass, wrong) = ("pass", "wrong_answer");
    let expected = [pass, pass, wrong, wrong, pass, pass, pass, wrong];
    assert_eq!(verdicts(&shell, "exam own").1, expected);

    save("exam", exam, u16::to_le_bytes);
    save("wide", policy, u16::to_be_bytes);
    fs::write(path("twice"), format!("\u{feff}\u{feff}{policy}")).unwrap();
    for policy in ["plain", "wide", "twice"] {
        assert_eq!(verdicts(&shell, &format!("exam own --policy {policy} --class a")).1, expected);
    }
    let log = fs::read_to_string(path("log/audit.jsonl")).unwrap();
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut digests: Vec<_> =
        lines.filter_map(|line| line["policy"].as_str().map(String::from)).collect();
    digests.dedup();
    let hex: String = Sha256::digest(policy).iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(digests, [format!("sha256:{hex}")]);

    save("saved.jsonl", &log, u16::to_le_bytes);
    let verifier = Verifier::new(Tier::Container);
    assert_eq!(verifier.check_file(path("saved.jsonl")).unwrap().runs, 24);
    Ok(())
}

async fn a_link_that_a_case_plants_is_not_followed(subject: Subject) -> Outcome {
    let policy = "version = 1\nstate_dir = 'log'\nclass.a = { floor = 'container', rw = 'work' }";
    for (swapped, second_case, refusal) in [
        ("own", "command = 'cat own'", None),
        ("data", "command = 'cat data'\nfiles = 'work/data'", Some("a symbolic link has taken")),
        ("data", "command = 'cat'\nstdin_file = 'work/data'", Some("a symbolic link has taken")),
        ("out.xml", "command = 'true'", Some("was replaced during the exam")),
    ] {
        let files = [("policy", policy), ("key", "42"), ("work/own", "0"), ("work/data", "0")];
        let shell = with_files(&subject, files);
        let here = shell.here.path();
        let exam = format!(
            "version = 1\nfloor = 'container'\n\
             [[case]]\ncommand = ['ln', '-sf', '../key', {:?}]\nexpected = ''\n\
             [[case]]\n{second_case}\nexpected_file = 'key'",
            here.join("work").join(swapped)
        );
        fs::write(here.join("exam"), exam).unwrap();
        let arguments =
            "exam exam work/own --jobs 1 --junit work/out.xml --policy policy --class a";
        let ran = finish(&mut shell.bare(arguments));
        assert!(here.join("work").join(swapped).is_symlink(), "{}{}", ran.stdout, ran.stderr);
        match refusal {
            Some(cause) => {
                assert!(ran.status == 125 && ran.stderr.contains(cause), "{}", ran.stdout)
            }
            None => assert!(
                ran.stdout.contains("line 1 is wrong: \"0\""),
                "{}{}",
                ran.stdout,
                ran.stderr
            ),
        }
        assert_eq!(fs::read(here.join("key")).unwrap(), b"42");
    }
    Ok(())
}

async fn a_template_serves_the_cases_and_its_fault_is_not_the_submissions(
    subject: Subject,
) -> Outcome {
    subject.needs(Control::TEMPLATES)?;
    let exam = "version = 1\nfloor = 'container'\ncommand = ['python3', '{submission}']\n\
                [[case]]\nstdin = '6'\nexpected = '42 True'\n[[case]]\nstdin = '1'\nexpected = '7 True'\nmemory = '64MiB'";
    let solution = "import sys; print(int(input()) * 7, 'colorsys' in sys.modules)";
    let shell = with_files(&subject, [("exam.toml", exam), ("solve.py", solution)]);
    assert_eq!(
        verdicts(&shell, "--template=json,colorsys exam.toml solve.py"),
        (0, vec!["pass".into(); 2])
    );
    assert_eq!(
        verdicts(&shell, "--template exam.toml solve.py"),
        (1, vec!["wrong_answer".into(); 2])
    );
    let refused = finish(&mut shell.bare("exam --template=no_such exam.toml solve.py"));
    assert!(
        refused.status == 125 && refused.stderr.contains("No module named 'no_such'"),
        "{}",
        refused.stdout
    );
    let through_shell = exam.replace("['python3', '{submission}']", "'python3 {submission}'");
    fs::write(shell.here.path().join("exam.toml"), through_shell).unwrap();
    assert!(
        finish(&mut shell.bare("exam --template exam.toml solve.py"))
            .stderr
            .contains("give `command` as a list")
    );
    Ok(())
}
