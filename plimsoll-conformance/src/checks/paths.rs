//! Files at any path that the code can reach, and long argument lists.

use std::io::ErrorKind::{
    DirectoryNotEmpty, IsADirectory, NotADirectory, NotFound, PermissionDenied,
};
use std::path::PathBuf;
use std::sync::Arc;

use plimsoll_core::{Command, Control, EntryKind, ErrorKind, Sandbox, Session, Spec};

use super::{MIB, WAIT, line, sh};
use crate::open_folder;
use crate::{Outcome, Subject, Suite, checks};

pub(super) fn add(suite: Suite, label: &str, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, label, backend;
        each_request_works_by_absolute_path_with_no_program,
        errors_keep_their_kind,
        a_request_reaches_no_more_than_the_code_does,
        a_file_past_the_limit_is_read_by_range,
        var_tmp_is_private,
        arguments_go_up_to_the_kernels_limit,
    )
}

async fn home(session: &Session) -> PathBuf {
    session
        .run(line("printf %s \"$HOME\"").env("PATH", "/usr/bin:/bin"))
        .await
        .unwrap()
        .stdout_text()
        .into_owned()
        .into()
}

async fn each_request_works_by_absolute_path_with_no_program(subject: Subject) -> Outcome {
    subject.needs(Control::FILE_ACCESS)?;
    let session = subject.session(Spec::new().env("PATH", "/nowhere")).await;
    let folder = home(&session).await.join("a b");
    let (file, moved) = (folder.join("deep/data"), folder.join("moved"));
    let content: Vec<_> = (0..3 * MIB).map(|index| (index % 251) as u8).collect();
    session.write_file(&file, &content).await.unwrap();
    assert!(session.read_file(&file).await.unwrap() == content);
    assert_eq!(session.read_range(&file, 2 * MIB, 5).await.unwrap(), content[2 << 20..][..5]);
    assert_eq!(session.read_range(&file, 3 * MIB - 2, 9).await.unwrap().len(), 2);
    assert!(session.read_range(&file, 4 * MIB, 9).await.unwrap().is_empty());

    session.rename(&file, &moved).await.unwrap();
    let entry = session.stat(&moved).await.unwrap();
    assert_eq!(
        (entry.path(), entry.kind()),
        (&*moved, &EntryKind::File { size: 3 * MIB, executable: false })
    );
    assert!(entry.mode().unwrap() & 0o600 == 0o600 && entry.modified().is_some());
    session.write_program(folder.join("tool"), "#!/bin/sh\necho ran >> \"$1\"").await.unwrap();
    session.write_file(&moved, "short\n").await.unwrap();
    assert!(session.run(Command::new(folder.join("tool")).arg(&moved)).await.unwrap().success());
    assert_eq!(session.read_file(&moved).await.unwrap(), b"short\nran\n");

    session.create_dir(folder.join("deep/er/est")).await.unwrap();
    session.remove(folder.join("tool")).await.unwrap();
    let listed = session.list(&folder).await.unwrap();
    assert_eq!(
        listed.iter().map(|entry| entry.path()).collect::<Vec<_>>(),
        [folder.join("deep"), moved]
    );
    session.remove_all(&folder).await.unwrap();
    assert_eq!(session.stat(&folder).await.unwrap_err().io_kind(), Some(NotFound));

    session.write_file("near", "by").await.unwrap();
    assert_eq!(session.read_file(session.cwd().join("near")).await.unwrap(), b"by");
    assert_eq!(session.read_range("near", 1, 1).await.unwrap(), b"y");
    session.close().await.unwrap();
    Ok(())
}

async fn errors_keep_their_kind(subject: Subject) -> Outcome {
    subject.needs(Control::FILE_ACCESS)?;
    let session = subject.session(Spec::new()).await;
    let made = session
        .run(line(
            "mkdir folder; echo > folder/file; umask 777; echo > locked; umask 0; mkfifo fifo",
        ))
        .await;
    assert!(made.unwrap().success());
    let at = |name| session.cwd().join(name);
    let failures = [
        (session.read_file(at("missing")).await.map(drop), NotFound),
        (session.read_file("missing").await.map(drop), NotFound),
        (session.read_file(at("locked")).await.map(drop), PermissionDenied),
        (session.write_file(at("locked"), "x").await, PermissionDenied),
        (session.read_file(at("folder")).await.map(drop), IsADirectory),
        (session.read_file("folder").await.map(drop), IsADirectory),
        (session.write_file(at("folder"), "x").await, IsADirectory),
        (session.list(at("folder/file")).await.map(drop), NotADirectory),
        (session.remove(at("folder")).await, DirectoryNotEmpty),
        (session.rename(at("missing"), at("other")).await, NotFound),
    ];
    for (outcome, kind) in failures {
        let error = outcome.unwrap_err();
        assert_eq!(
            (error.kind(), error.io_kind()),
            (ErrorKind::FileTransfer, Some(kind)),
            "{error}"
        );
    }
    for endless in [at("fifo"), "/dev/zero".into()] {
        let error = session.read_file(endless).await.unwrap_err();
        assert!(error.to_string().contains("not a regular file"), "{error}");
    }
    for bad in [String::new(), "/a\0b".into(), "/x".repeat(3000)] {
        assert_eq!(session.remove_all(bad).await.unwrap_err().kind(), ErrorKind::InvalidRequest);
    }
    assert_eq!(session.read_file(at("folder/file")).await.unwrap(), b"\n");
    session.close().await.unwrap();
    Ok(())
}

async fn a_request_reaches_no_more_than_the_code_does(subject: Subject) -> Outcome {
    subject.needs(Control::FILE_ACCESS)?;
    subject.needs(Control::READ_ONLY_GRANTS)?;
    let (granted, outside) = (open_folder(), open_folder());
    let (shown, canary) = (granted.path().join("shown"), outside.path().join("canary"));
    std::fs::write(&shown, "shown").unwrap();
    std::fs::write(&canary, "canary").unwrap();
    // A wall may redirect a path that begins with `/tmp`.
    let canary = PathBuf::from(format!("/dev/..{}", canary.display()));
    let session = subject.session(Spec::new().read_only(granted.path())).await;
    assert!(session.run(line("ln -s \"$1\" link").arg(&canary)).await.unwrap().success());

    assert_eq!(session.read_file(&shown).await.unwrap(), b"shown");
    session.write_file(&shown, "changed").await.unwrap_err();
    session.remove(&shown).await.unwrap_err();
    session.rename(&shown, granted.path().join("other")).await.unwrap_err();
    session.list(outside.path()).await.unwrap_err();
    for path in [canary.clone(), session.cwd().join("link")] {
        session.read_file(&path).await.unwrap_err();
    }
    // With a private view, these change a file of the sandbox's own.
    let _ = session.write_file(session.cwd().join("link"), "changed").await;
    let _ = session.remove_all(outside.path()).await;
    assert_eq!(
        [shown, canary].map(|path| std::fs::read_to_string(path).unwrap()),
        ["shown", "canary"]
    );
    session.close().await.unwrap();
    Ok(())
}

async fn a_file_past_the_limit_is_read_by_range(subject: Subject) -> Outcome {
    subject.needs(Control::FILE_ACCESS)?;
    let session = subject.session(Spec::new()).await;
    assert!(session.run(line("truncate -s 2G sparse")).await.unwrap().success());
    let error = session.read_file(session.cwd().join("sparse")).await.unwrap_err();
    assert!(error.to_string().contains("Read a range"), "{error}");
    assert_eq!(session.read_range("sparse", (2 << 30) - 3, u64::MAX).await.unwrap(), [0; 3]);
    session.close().await.unwrap();
    Ok(())
}

async fn var_tmp_is_private(subject: Subject) -> Outcome {
    subject.needs_own_places()?;
    let script = "ls -A /var/tmp; echo own > /var/tmp/file; cat /var/tmp/file; ls -A /tmp";
    for _ in 0..2 {
        assert_eq!(subject.output(sh(script)).await, "own\n");
    }
    Ok(())
}

async fn arguments_go_up_to_the_kernels_limit(subject: Subject) -> Outcome {
    let words = |count| vec!["x".repeat(100_000); count];
    assert_eq!(subject.output(sh("echo $#").args(words(19)).timeout(WAIT)).await, "19\n");
    // Whether the kernel takes this much depends on the limit on the stack's size.
    match subject.runner.run(sh("echo $#").args(words(60)).timeout(WAIT)).await {
        Ok(result) => assert_eq!(result.stdout_text(), "60\n"),
        Err(error) => {
            assert!(error.kind() == ErrorKind::InvalidRequest && !error.may_have_run(), "{error}")
        }
    }
    assert_eq!(subject.refusal(sh("true").args(words(64))).await.kind(), ErrorKind::InvalidRequest);
    Ok(())
}
