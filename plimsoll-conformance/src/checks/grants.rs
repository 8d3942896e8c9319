//! Host paths in the sandbox's view.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use plimsoll_core::{Control, ErrorKind, Request, Sandbox};
use tempfile::TempDir;

use super::sh;
use crate::{Outcome, Skip, Subject, Suite, checks, is_root, open_folder};

pub(super) fn add(suite: Suite, label: &str, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, label, backend;
        a_read_only_grant_is_seen_at_its_own_path_and_nothing_beside_it,
        a_grant_works_by_the_links_that_it_was_named_through,
        what_is_written_to_a_grant_belongs_to_the_caller,
        a_read_only_path_holds_inside_a_writable_one,
        hidden_paths_look_empty_and_leave_no_trace,
        a_path_can_be_hidden_in_a_read_only_grant,
        a_grant_opens_no_third_users_private_file,
        a_virtual_environment_runs,
        a_grant_that_the_backend_cannot_honour_is_refused,
    )
}

/// A project that only its owner can reach, as in a home folder.
fn project(files: &[&str]) -> (TempDir, PathBuf) {
    let home = open_folder();
    fs::set_permissions(home.path(), Permissions::from_mode(0o700)).unwrap();
    let project = home.path().join("project");
    for name in files {
        fs::create_dir_all(project.join(name).parent().unwrap()).unwrap();
        fs::write(project.join(name), format!("{name}\n")).unwrap();
    }
    (home, project)
}

fn names(folder: &Path) -> Vec<PathBuf> {
    let mut all = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let path = entry.unwrap().path();
        all.extend(names(&path).into_iter().chain([path]));
    }
    all.sort();
    all
}

async fn a_read_only_grant_is_seen_at_its_own_path_and_nothing_beside_it(
    subject: Subject,
) -> Outcome {
    subject.needs(Control::READ_ONLY_GRANTS)?;
    let (_home, project) = project(&["data/a", "single", "beside"]);
    let request = sh("cat a $1/single; cat $1/beside || echo unseen; touch b || echo fixed");
    let request = request.arg(&project).read_only(project.join("data")).cwd(project.join("data"));
    let seen = subject.output(request.read_only(project.join("single"))).await;
    assert_eq!(seen, "data/a\nsingle\nunseen\nfixed\n");
    Ok(())
}

async fn a_grant_works_by_the_links_that_it_was_named_through(subject: Subject) -> Outcome {
    subject.needs(Control::READ_ONLY_GRANTS)?;
    let (home, project) = project(&["v2/a", "other/b"]);
    symlink("project/other/../v2", home.path().join("latest")).unwrap();
    symlink(home.path().join("latest"), home.path().join("current")).unwrap();
    let spelled = home.path().join("current");
    let request = sh("cat $1/a $2/v2/a; cat $2/other/b || echo unseen").arg(&spelled).arg(project);
    assert_eq!(subject.output(request.read_only(spelled)).await, "v2/a\nv2/a\nunseen\n");
    Ok(())
}

async fn what_is_written_to_a_grant_belongs_to_the_caller(subject: Subject) -> Outcome {
    subject.needs(Control::WRITABLE_GRANTS)?;
    let (home, project) = project(&["old", "gone"]);
    let script = "set -e; echo more >> old; rm gone; mkdir new; echo made > new/f; chmod 700 new/f";
    subject.output(sh(script).writable(&project).cwd(&project)).await;
    assert_eq!(fs::read(project.join("old")).unwrap(), b"old\nmore\n");
    assert_eq!(names(&project), ["new", "new/f", "old"].map(|name| project.join(name)));
    let (made, caller) =
        (project.join("new/f").metadata().unwrap(), home.path().metadata().unwrap());
    assert_eq!((made.uid(), made.gid(), made.mode()), (caller.uid(), caller.gid(), 0o100700));
    Ok(())
}

async fn a_read_only_path_holds_inside_a_writable_one(subject: Subject) -> Outcome {
    subject.needs(Control::NESTED_GRANTS)?;
    let (_home, project) = project(&[".git/hooks/pre-commit", ".git/hooks/open/f"]);
    let script = "for attempt in 'touch .git/index' 'touch .git/hooks/open/f' 'touch .git/hooks/new' \
                  'rm .git/hooks/pre-commit' 'mv .git/hooks .git/aside' 'mv .git aside'; do \
                  $attempt && printf y || printf n; done";
    let request = sh(script).writable(&project).cwd(&project);
    let nested = request.clone().read_only(project.join(".git/hooks"));
    assert_eq!(subject.output(nested.writable(project.join(".git/hooks/open"))).await, "yynnnn");
    assert_eq!(subject.output(request).await, "yyyyyy");
    Ok(())
}

async fn hidden_paths_look_empty_and_leave_no_trace(subject: Subject) -> Outcome {
    subject.needs(Control::HIDDEN_PATHS)?;
    subject.needs(Control::WRITABLE_GRANTS)?;
    let (_home, project) = project(&[".env", "keys/id", "keys/public/id"]);
    let before = names(&project);
    let script = "test -f .env && cat .env keys/public/id; ls keys; \
                  echo x >> .env || echo fixed; touch keys/new || echo fixed";
    let request = sh(script).writable(&project).cwd(&project);
    let hiding = [".env", "keys", "absent"].map(|name| project.join(name));
    let hidden = hiding.into_iter().fold(request.clone(), Request::hide);
    let seen = subject.output(hidden.read_only(project.join("keys/public"))).await;
    assert_eq!(seen, "keys/public/id\npublic\nfixed\nfixed\n");
    assert_eq!(
        (names(&project), fs::read(project.join(".env")).unwrap()),
        (before, ".env\n".into())
    );
    let removing =
        sh("rm -f .env; mv .env aside; rm -rf keys; mv keys away; true").writable(&project);
    subject
        .output(removing.cwd(&project).hide(project.join(".env")).hide(project.join("keys")))
        .await;
    assert_eq!(subject.output(request).await, ".env\nkeys/public/id\nid\npublic\n");
    Ok(())
}

async fn a_path_can_be_hidden_in_a_read_only_grant(subject: Subject) -> Outcome {
    subject.needs(Control::HIDDEN_PATHS)?;
    let (_home, project) = project(&[".env", "keys/id", "keys/public/id", "open"]);
    let request =
        sh("cat .env keys/id keys/public/id open; true").read_only(&project).cwd(&project);
    let hidden = request.clone().hide(project.join(".env")).hide(project.join("keys"));
    assert_eq!(
        subject.output(hidden.read_only(project.join("keys/public"))).await,
        "keys/public/id\nopen\n"
    );
    assert_eq!(subject.output(request).await, ".env\nkeys/id\nkeys/public/id\nopen\n");
    Ok(())
}

async fn a_grant_opens_no_third_users_private_file(subject: Subject) -> Outcome {
    subject.needs(Control::READ_ONLY_GRANTS)?;
    if !is_root() {
        return Err(Skip("the caller is not root".into()));
    }
    let (home, project) = project(&["own", "foreign"]);
    for (name, owner) in [("own", 0), ("foreign", 64_000)] {
        fs::set_permissions(project.join(name), Permissions::from_mode(0o600)).unwrap();
        std::os::unix::fs::chown(project.join(name), Some(owner), Some(owner)).unwrap();
    }
    let request = sh("cat own; cat foreign || echo closed").read_only(home.path()).cwd(project);
    assert_eq!(subject.output(request).await, "own\nclosed\n");
    Ok(())
}

async fn a_virtual_environment_runs(subject: Subject) -> Outcome {
    subject.needs(Control::HOST_PYTHON)?;
    let (_home, project) = project(&["README"]);
    let venv = project.join(".venv");
    let mut make = std::process::Command::new("python3");
    assert!(make.args(["-m", "venv", "--without-pip"]).arg(&venv).status().unwrap().success());
    let lib = fs::read_dir(venv.join("lib")).unwrap().next().unwrap().unwrap().path();
    fs::write(lib.join("site-packages/only_here.py"), "import sys; print(sys.prefix)").unwrap();

    let request = Request::new("python").args(["-c", "import only_here"]);
    let prefix = subject.output(request.python(venv.join("bin/python"))).await;
    assert_eq!(Path::new(prefix.trim()), venv);
    Ok(())
}

async fn a_grant_that_the_backend_cannot_honour_is_refused(subject: Subject) -> Outcome {
    let (_home, project) = project(&["inner/f"]);
    let (outer, inner) = (Request::new("true").writable(&project), project.join("inner"));
    let requests = [
        (Control::WRITABLE_GRANTS, outer.clone()),
        (Control::NESTED_GRANTS, outer.read_only(&inner)),
        (Control::HIDDEN_PATHS, Request::new("true").read_only(&project).hide(inner)),
    ];
    for (control, request) in requests {
        match subject.needs(control) {
            Ok(()) => drop(subject.output(request).await),
            Err(_) => assert_eq!(subject.refusal(request).await.kind(), ErrorKind::Unsupported),
        }
    }
    Ok(())
}
