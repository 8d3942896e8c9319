//! Host paths in the sandbox's view.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use plimsoll_core::{Control, ErrorKind, Request, Sandbox, Spec};
use tempfile::TempDir;

use super::{line, note_kinds, sh};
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
        hundreds_of_grants_each_keep_their_access,
        paths_are_bytes,
        a_granted_repository_can_be_cloned,
        a_folder_can_be_setgid_and_a_file_cannot,
        a_single_writable_file_gives_a_note,
        locks_cross_the_wall_or_the_results_say_so,
    )
}

/// A project that only its owner can reach, as in a home folder.
pub(super) fn project(files: &[&str]) -> (TempDir, PathBuf) {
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

async fn hundreds_of_grants_each_keep_their_access(subject: Subject) -> Outcome {
    subject.needs(Control::WRITABLE_GRANTS)?;
    let names = Vec::from_iter((0..=300).map(|number| format!("{number}/f")));
    let (_home, project) = project(&Vec::from_iter(names.iter().map(String::as_str)));
    let script = "cat $1/0/f $1/299/f $1/300/f; touch $1/298/new $1/299/new; true";
    let mut request = sh(script).arg(&project);
    for number in (0..300).step_by(2) {
        request = request.writable(project.join(number.to_string()));
        request = request.read_only(project.join((number + 1).to_string()));
    }
    assert_eq!(subject.output(request).await, "0/f\n299/f\n");
    assert!(project.join("298/new").exists() && !project.join("299/new").exists());
    Ok(())
}

async fn paths_are_bytes(subject: Subject) -> Outcome {
    subject.needs(Control::READ_ONLY_GRANTS)?;
    let (_home, project) = project(&["f"]);
    let folder = project.join(OsStr::from_bytes(b"caf\xe9, \\ \n"));
    let [open, secret] = [b"\xfe", b"\xff"].map(|name| folder.join(OsStr::from_bytes(name)));
    fs::create_dir(&folder).unwrap();
    fs::write(&open, "open\n").and(fs::write(&secret, "secret\n")).unwrap();
    let request = sh("cat *; true").read_only(&folder).cwd(&folder);
    assert_eq!(subject.output(request.clone()).await, "open\nsecret\n");
    if subject.needs(Control::HIDDEN_PATHS).is_ok() {
        assert_eq!(subject.output(request.hide(secret)).await, "open\n");
    }
    Ok(())
}

async fn a_folder_can_be_setgid_and_a_file_cannot(subject: Subject) -> Outcome {
    subject.needs(Control::WRITABLE_GRANTS)?;
    let (_home, project) = project(&["team/old"]);
    fs::set_permissions(project.join("team"), Permissions::from_mode(0o2775)).unwrap();
    let script = r#"set -e; mkdir team/a; chmod g+w team/a; cp -a team/a team/b; mkdir c; chmod 2750 c
        touch f g; ln -s g link
        python3 -c 'import os; os.fchmod(os.open("f", os.O_RDONLY), 0o2755)' || true
        chmod 2755 link team/old || true; chmod 4755 g c || true"#;
    subject.output(sh(script).writable(&project).cwd(&project)).await;
    let mode = |name| project.join(name).metadata().unwrap().mode() & 0o7777;
    assert_eq!(["team/a", "team/b", "c"].map(mode), [0o2775, 0o2775, 0o2750]);
    assert_eq!(["f", "g", "team/old"].map(|name| mode(name) & 0o6000), [0; 3]);
    Ok(())
}

async fn a_single_writable_file_gives_a_note(subject: Subject) -> Outcome {
    subject.needs(Control::WRITABLE_GRANTS)?;
    let (_home, project) = project(&["f"]);
    let request = sh("echo more >> $1").arg(project.join("f")).writable(project.join("f"));
    let result = subject.run(request.clone()).await;
    assert!(result.success() && note_kinds(&result) == ["single_file_grant"], "{result:?}");
    assert_eq!(subject.run(request.writable(&project)).await.notes(), []);
    Ok(())
}

async fn locks_cross_the_wall_or_the_results_say_so(subject: Subject) -> Outcome {
    subject.needs(Control::WRITABLE_GRANTS)?;
    let (_home, project) = project(&["data/lock", "other/f"]);
    let try_lock =
        sh("flock -n lock true").writable(project.join("data")).cwd(project.join("data"));
    for _ in 0..2 {
        let alone = subject.run(try_lock.clone()).await;
        assert!(alone.success() && alone.notes().is_empty(), "{alone:?}");
    }

    let session = subject.session(Spec::new().writable(&project).cwd(&project)).await;
    let mut holder = session.spawn(line("flock data/lock sh -c 'echo up; cat'")).await.unwrap();
    holder.read().await.unwrap();
    let (rival, are_shared) =
        (subject.run(try_lock.clone()).await, subject.needs(Control::SHARED_LOCKS));
    match are_shared {
        Ok(()) => assert!(!rival.success() && rival.notes().is_empty(), "{rival:?}"),
        Err(_) => assert_eq!(note_kinds(&rival), ["shared_locks"]),
    }
    let floor = plimsoll_core::Floor::from(subject.tier()).enforced(Control::SHARED_LOCKS);
    assert_eq!(subject.runner.run(try_lock.clone().floor(floor)).await.is_ok(), are_shared.is_ok());
    drop(holder);
    session.close().await.unwrap();
    assert_eq!(subject.run(try_lock).await.notes(), []);
    Ok(())
}

async fn a_granted_repository_can_be_cloned(subject: Subject) -> Outcome {
    subject.needs(Control::READ_ONLY_GRANTS)?;
    subject.needs_own_places()?;
    subject.needs_programs(&["git"]).await?;
    let source = open_folder();
    let make = "git init -q; git -c user.name=a -c user.email=a@b commit -q --allow-empty -m first";
    let made = std::process::Command::new("sh").args(["-ec", make]).current_dir(&source).status();
    assert!(made.unwrap().success());
    let clone = sh("git clone -q $1 copy && git -C copy log --format=%s").arg(source.path());
    let clone = clone.read_only(source.path()).timeout(std::time::Duration::from_secs(120));
    assert_eq!(subject.output(clone).await, "first\n");
    Ok(())
}
