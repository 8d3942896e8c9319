//! Hiding by glob and by relative name, at scale, and inside a git repository.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use plimsoll_core::{Command, Control, Request, Sandbox, Spec};

use super::grants::project;
use super::{line, note_kinds, sh};
use crate::{Outcome, Subject, Suite, checks};

pub(super) fn add(suite: Suite, label: &str, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, label, backend;
        a_glob_hides_what_it_matches_but_for_what_is_granted_by_name,
        a_relative_name_is_hidden_where_the_command_starts,
        a_pattern_that_hides_nothing_gives_a_note,
        hundreds_of_hidden_paths_all_hold,
        a_commit_keeps_what_is_hidden,
        a_commit_that_would_change_what_is_hidden_is_refused,
        a_relative_glob_hides_nothing_outside_the_grants,
    )
}

const GIT: &str =
    "git() { command git -c user.name=t -c user.email=t@example.com \"$@\"; }; set -e";

/// Runs a script on the host, and returns its output.
fn on_host(folder: &Path, script: &str) -> String {
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", &format!("{GIT}; {script}")]).env("GIT_CONFIG_GLOBAL", "/dev/null");
    let output = shell.current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

async fn a_glob_hides_what_it_matches_but_for_what_is_granted_by_name(subject: Subject) -> Outcome {
    subject.needs(Control::HIDDEN_PATHS)?;
    let names = [".env", ".env.local", ".env.example", ".env*", "a/b/id.pem", "a/[x].txt", "open"];
    let (_home, project) = project(&names);
    let request = sh("cat \"$@\"; true").args(names).read_only(&project).cwd(&project);
    assert_eq!(subject.output(request.clone()).await.lines().count(), names.len());
    let request = request.hide(project.join(".env*")).read_only(project.join(".env.example"));
    let result = subject.run(request.hide("**/*.pem").hide("a/[x].txt")).await;
    assert_eq!((&*result.stdout_text(), result.notes()), (".env.example\nopen\n", &[][..]));
    Ok(())
}

async fn a_relative_name_is_hidden_where_the_command_starts(subject: Subject) -> Outcome {
    subject.needs(Control::HIDDEN_PATHS)?;
    let (_home, project) = project(&[".env", "open"]);
    let (spec, cat) = (Spec::new().read_only(&project).hide(".env"), Command::new("cat"));
    let cat = cat.args([".env", "open"]);
    let requests = [
        Request::from_parts(spec.clone().cwd(&project), cat.clone()),
        Request::from_parts(spec, cat.cwd(&project)),
    ];
    for request in requests {
        assert_eq!(subject.run(request).await.stdout_text(), "open\n");
    }
    Ok(())
}

async fn a_pattern_that_hides_nothing_gives_a_note(subject: Subject) -> Outcome {
    subject.needs(Control::READ_ONLY_GRANTS)?;
    let (_home, project) = project(&["open"]);
    let request = Request::new("true").read_only(&project).cwd(&project);
    assert_eq!(subject.run(request.clone()).await.notes(), []);
    let result = subject.run(request.hide("*.key").hide(project.join("open/below"))).await;
    assert_eq!(note_kinds(&result), ["nothing_hidden"]);
    assert!(["*.key", "open/below"].iter().all(|name| result.notes()[0].text.contains(name)));
    Ok(())
}

async fn hundreds_of_hidden_paths_all_hold(subject: Subject) -> Outcome {
    subject.needs(Control::HIDDEN_PATHS)?;
    subject.needs(Control::WRITABLE_GRANTS)?;
    let names = Vec::from_iter((0..300).map(|number| format!("{number}/key")));
    let (_home, project) = project(&Vec::from_iter(names.iter().map(String::as_str)));
    let script = "cat */key; for n in 0 150 299; do \
                  rm $n/key || mv $n/key $n/aside || mv $n aside || echo x >> $n/key || printf held; \
                  echo new > $n/new; done";
    let request = sh(script).writable(&project).cwd(&project).hide("*/key");
    assert_eq!(subject.output(request).await, "heldheldheld");
    assert!(
        names.iter().all(|name| fs::read_to_string(project.join(name)).unwrap().trim() == name)
    );
    assert_eq!(fs::read(project.join("299/new")).unwrap(), b"new\n");
    Ok(())
}

async fn a_commit_keeps_what_is_hidden(subject: Subject) -> Outcome {
    subject.needs(Control::HIDDEN_PATHS)?;
    subject.needs(Control::WRITABLE_GRANTS)?;
    subject.needs_programs(&["git"]).await?;
    let hidden = [".env", "deploy \"[1]\".sh", "secrets/key", "secrets/deep/run"];
    // Each format of the index, and both lengths of hash.
    for (init, index) in [
        ("", "--index-version 2"),
        ("--object-format=sha256", "--index-version 4"),
        ("", "--split-index"),
    ] {
        let (_home, project) = project(&[&hidden[..], &["code", "secrets/public/doc"]].concat());
        for program in [hidden[1], hidden[3]] {
            fs::set_permissions(project.join(program), Permissions::from_mode(0o755)).unwrap();
        }
        on_host(
            &project,
            &format!(
                "git init -q {init}; git add -A; git commit -qm 0; git update-index {index}; echo x > .env.new"
            ),
        );
        let script = format!(
            "{GIT}; cat .env secrets/key; \
             echo 1 > code; git commit -qam 1; \
             echo 2 > code; git add -A; git commit -qm 2; \
             echo 3 > code; git commit -qm 3 .; \
             echo 4 > secrets/public/doc; env -i PATH=/usr/bin:/bin sh -c '{GIT}; git commit -qam 4'"
        );
        let request =
            sh(&script).writable(&project).cwd(&project).writable(project.join("secrets/public"));
        let request = request.env("GIT_CONFIG_PARAMETERS", "'color.ui=never'");
        // An emulated guest needs more than the default.
        let request = request.timeout(std::time::Duration::from_secs(300));
        let result = subject.run(request.hide(".env*").hide("deploy*").hide("secrets")).await;
        assert!(result.success() && result.stdout().is_empty(), "{result:?}");
        assert_eq!(note_kinds(&result), ["hidden_in_git"]);
        let changed = on_host(&project, "git diff --name-only HEAD~4 HEAD; git status --short");
        assert_eq!(changed, "code\nsecrets/public/doc\n?? .env.new\n", "{index}");
    }
    Ok(())
}

async fn a_commit_that_would_change_what_is_hidden_is_refused(subject: Subject) -> Outcome {
    subject.needs(Control::HIDDEN_PATHS)?;
    subject.needs(Control::WRITABLE_GRANTS)?;
    // The host commits while the session is open.
    subject.needs(Control::LIVE_GRANTS)?;
    subject.needs_programs(&["git"]).await?;
    let (_home, project) = project(&[".env", "code", "secrets/old"]);
    let own_hook = r"printf '#!/bin/sh\necho hooked >> $1\n' > .git/hooks/commit-msg; chmod +x .git/hooks/commit-msg";
    on_host(&project, &format!("git init -q; {own_hook}; git add -A; git commit -qm 0"));
    let spec = Spec::new().writable(&project).cwd(&project).hide(".env").hide("secrets");
    let session = subject.session(spec).await;
    // The sandbox has no stand-in for this file.
    on_host(&project, "echo new > secrets/new; git add secrets; git commit -qm 1");
    for attempt in ["git commit --no-verify -qam 2", "yes | git add -p .env; git commit -qm 2"] {
        let refused = session.run(line(&format!("{GIT}; echo 2 > code; {attempt}"))).await.unwrap();
        assert!(!refused.success() && refused.stderr_text().contains("hidden"), "{refused:?}");
    }
    assert!(session.run(line(&format!("{GIT}; git commit -qm 2 code"))).await.unwrap().success());
    session.close().await.unwrap();
    assert_eq!(on_host(&project, "git log -1 --name-only --format=%s"), "2 hooked\n\ncode\n");

    // Without the repository in view, there is nothing to protect or to warn of.
    let request = sh("cat .env").writable(&project).cwd(&project).hide(".env").hide(".git");
    let result = subject.run(request).await;
    assert!(result.success() && result.notes().is_empty(), "{result:?}");
    Ok(())
}

async fn a_relative_glob_hides_nothing_outside_the_grants(subject: Subject) -> Outcome {
    subject.needs(Control::HIDDEN_PATHS)?;
    let (_home, project) = project(&["bin/tool"]);
    std::os::unix::fs::symlink("/bin/cat", project.join("bin/cat")).unwrap();
    let request = sh("cat bin/tool; echo ran | cat").read_only(&project).cwd(&project);
    assert_eq!(subject.output(request.hide("bin/*")).await, "ran\n");
    Ok(())
}
