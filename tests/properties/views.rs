//! The planner of mounts, on the real kernel: any mix of rules against a model that shares no code with it.

use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use plimsoll::{Control, Request, Tier};
use plimsoll_conformance::{Outcome, Subject, open_folder};

/// One name starts another, and sorts on either side of its children.
const NAMES: [&str; 3] = ["a", "a-b", "a0"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    Hidden,
    ReadOnly,
    Writable,
}

/// Reads and then writes each file, and at last tries to move each file and folder aside.
const PROBE: &str = r#"
import os, sys
for path in sys.argv[1:]:
    try:
        print(open(path).read() == "secret")
    except OSError:
        print(False)
for path in sys.argv[1:]:
    try:
        os.write(os.open(path, os.O_WRONLY | os.O_APPEND), b"!")
    except OSError:
        pass
print("moving")
for path in sys.argv[1:]:
    for name in (path, os.path.dirname(path)):
        try:
            os.rename(name, name + ".aside")
        except OSError:
            continue
        print(name)
        os.rename(name + ".aside", name)
"#;

pub(crate) async fn the_deepest_rule_decides_each_path(subject: Subject) -> Outcome {
    subject.needs(Control::HIDDEN_PATHS)?;
    let mut seen = Vec::new();
    for seed in 0..if subject.tier() == Tier::Container { 100 } else { 12 } {
        let (mut rng, top) = (Rng::with_seed(seed), open_folder());
        let files = make_tree(top.path(), 3);
        let mut rules: Vec<(PathBuf, Rule)> = Vec::new();
        for _ in 0..rng.usize(2..12) {
            let file = &files[rng.usize(..files.len())];
            let path =
                file.ancestors().take_while(|up| up.starts_with(top.path())).nth(rng.usize(..5));
            let path = path.unwrap_or(top.path());
            if rules.iter().all(|(other, _)| other != path) {
                rules.push((
                    path.into(),
                    [Rule::Hidden, Rule::ReadOnly, Rule::Writable][rng.usize(..3)],
                ));
            }
        }
        let mut request = Request::new("python3").args(["-c", PROBE]).args(&files);
        for (path, rule) in &rules {
            request = match rule {
                Rule::Hidden => request.hide(path),
                Rule::ReadOnly => request.read_only(path),
                Rule::Writable => request.writable(path),
            };
        }
        let output = subject.output(request).await;
        let (reads, moved) = output.split_once("moving\n").unwrap();

        let rule_for = |path: &Path| {
            let covering = rules.iter().filter(|(top, _)| path.starts_with(top));
            covering.max_by_key(|(top, _)| top.components().count()).map(|(_, rule)| *rule)
        };
        for (file, was_read) in files.iter().zip(reads.lines()) {
            let rule = rule_for(file).unwrap_or(Rule::Hidden);
            let was_written = fs::read(file).unwrap() != b"secret";
            let expected = (rule != Rule::Hidden, rule == Rule::Writable);
            assert_eq!(
                (was_read == "True", was_written),
                expected,
                "seed {seed}: {file:?} in {rules:?}"
            );
            seen.push(rule);
        }
        // Whatever moved in a grant must have had nothing protected in it.
        let is_in_grant = |name: &&Path| {
            rules.iter().any(|(top, rule)| *rule != Rule::Hidden && name.starts_with(top))
        };
        for name in moved.lines().map(Path::new).filter(is_in_grant) {
            let mut carried = files.iter().filter(|file| file.starts_with(name));
            assert!(
                carried.all(|file| rule_for(file) == Some(Rule::Writable)),
                "seed {seed}: {name:?}"
            );
        }
    }
    assert!([Rule::Hidden, Rule::ReadOnly, Rule::Writable].iter().all(|rule| seen.contains(rule)));
    Ok(())
}

/// Each folder holds one file. Returns the files.
fn make_tree(folder: &Path, depth: u32) -> Vec<PathBuf> {
    let mut files = vec![folder.join("f")];
    fs::create_dir_all(folder).and_then(|()| fs::write(&files[0], "secret")).unwrap();
    for name in NAMES.iter().filter(|_| depth > 0) {
        files.extend(make_tree(&folder.join(name), depth - 1));
    }
    files
}
