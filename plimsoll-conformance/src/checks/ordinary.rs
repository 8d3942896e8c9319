//! Programs that have broken in other sandboxes, and everyday tools.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::{Control, Request, Sandbox};
use serde_json::Value;

use super::{MIB, sh};
use crate::{Outcome, Subject, Suite, checks};

pub(super) fn add(mut suite: Suite, label: &str, backend: &Arc<dyn Sandbox>) -> Suite {
    let cases: Vec<Value> = serde_json::from_str(include_str!("../../data/ordinary.json")).unwrap();
    for case in cases {
        let name = format!("{label}::{}", case["id"].as_str().unwrap());
        suite = suite.check(name, backend.clone(), |subject| listed_case(subject, case));
    }
    checks!(suite, label, backend; git_commits_and_clones, tar_keeps_modes_and_times, node_runs_a_child)
}

async fn listed_case(subject: Subject, case: Value) -> Outcome {
    let words = |key: &str| -> Vec<&str> {
        case[key].as_array().into_iter().flatten().map(|word| word.as_str().unwrap()).collect()
    };
    let argv = words("argv");
    if case.get("needs_private").is_some() {
        subject.needs_own_places()?;
    }
    let is_used = |tool: &&str| argv.iter().any(|word| word.contains(&format!("{tool} ")));
    subject.needs_programs(&[["gcc", "java"].into_iter().find(is_used).unwrap_or(argv[0])]).await?;

    let (input, times) = (case["stdin"]["repeat"].as_str(), case["stdin"]["times"].as_u64());
    let input = input.unwrap_or("").repeat(times.unwrap_or(0) as usize);
    let mut request = Request::new(argv[0]).args(&argv[1..]).stdin(input);
    for option in words("options").chunks(2) {
        let number = |unit| option[1].strip_suffix(unit).unwrap().parse::<u64>().unwrap();
        request = match option[0] {
            "--memory" => {
                subject.needs(Control::MEMORY).map(|()| request.memory(number("MiB") * MIB))?
            }
            "--timeout" => request.timeout(Duration::from_secs(number("s"))),
            other => panic!("unknown option {other}"),
        };
    }

    let result = subject.run(request).await;
    let record = serde_json::to_value(&result).unwrap();
    for (key, expected) in case["expect"].as_object().unwrap() {
        match key.as_str() {
            "within_s" => assert!(result.usage().wall().as_secs() < expected.as_u64().unwrap()),
            _ => assert_eq!(&record[key], expected, "{key} of {result:?}"),
        }
    }
    Ok(())
}

async fn git_commits_and_clones(subject: Subject) -> Outcome {
    subject.needs_programs(&["git"]).await?;
    let script = "set -e; git init -q one; cd one; echo hi > f; chmod +x f; git add f; \
                  git -c user.name=t -c user.email=t@example.com commit -qm first; \
                  git clone -q --no-hardlinks . ../two; cd ../two; git log --format=%s; test -x f";
    assert_eq!(subject.output(sh(script)).await, "first\n");
    Ok(())
}

async fn tar_keeps_modes_and_times(subject: Subject) -> Outcome {
    subject.needs_programs(&["tar", "gzip"]).await?;
    let script = "set -e; mkdir -p in/sub out; touch -d @86400 in/sub/f; chmod 750 in/sub/f; \
                  ln -s sub/f in/link; tar czf a.tgz in; tar xpzf a.tgz -C out; cp -a out/in copy; \
                  stat -L -c '%a %Y' copy/link";
    let result = subject.run(sh(script)).await;
    assert_eq!((&*result.stdout_text(), &*result.stderr_text()), ("750 86400\n", ""));
    Ok(())
}

async fn node_runs_a_child(subject: Subject) -> Outcome {
    subject.needs_files().await?;
    subject.needs_programs(&["node"]).await?;
    let script = "const fs = require('fs'); fs.writeFileSync('n', require('os').userInfo().homedir);
        require('child_process').exec('wc -l < n', (error, out) => console.log(error, out.trim()));";
    assert_eq!(
        subject.output(Request::new("node").arg("a.js").file("a.js", script)).await,
        "null 0\n"
    );
    Ok(())
}
