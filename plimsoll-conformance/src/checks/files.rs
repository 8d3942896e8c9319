//! Files into and out of the working folder.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::sync::Arc;

use plimsoll_core::{Control, EntryKind, ErrorKind, Request, Sandbox, Spec, Termination};

use super::{MIB, line, python, sh};
use crate::{Outcome, Subject, Suite, checks, open_folder};

pub(super) fn add(suite: Suite, label: &str, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, label, backend;
        files_go_in_and_come_out_unchanged,
        a_copied_folder_keeps_its_shape_and_loses_what_is_excluded,
        files_are_collected_after_a_failure,
        links_and_fifos_are_never_followed_out,
        a_sparse_file_cannot_flood_the_host,
        long_names_cannot_flood_the_host,
    )
}

async fn files_go_in_and_come_out_unchanged(subject: Subject) -> Outcome {
    subject.needs_files().await?;
    let session = subject.session(Spec::new()).await;
    let large: Vec<u8> = (0..1_000_003_u32).map(|n| (n % 251) as u8).collect();
    let odd = Path::new("deep/er").join(OsStr::from_bytes(b"\xff\n name"));
    for (name, bytes) in [(&*odd, &large[..]), ("empty".as_ref(), b""), (&odd, b"replaced")] {
        session.write_file(name, bytes).await.unwrap();
        assert!(session.read_file(name).await.unwrap() == bytes);
    }
    let listed = session.list(".").await.unwrap();
    let listed: Vec<_> = listed.iter().map(|entry| (entry.path(), entry.kind().clone())).collect();
    let empty = EntryKind::File { size: 0, executable: false };
    assert_eq!(listed, [("deep".as_ref(), EntryKind::Folder), ("empty".as_ref(), empty)]);
    assert_eq!(session.read_file("absent").await.unwrap_err().kind(), ErrorKind::FileTransfer);
    assert_eq!(session.read_file("../x").await.unwrap_err().kind(), ErrorKind::InvalidRequest);
    session.close().await.unwrap();
    Ok(())
}

async fn a_copied_folder_keeps_its_shape_and_loses_what_is_excluded(subject: Subject) -> Outcome {
    subject.needs_files().await?;
    let project = open_folder();
    let path = |name| project.path().join(name);
    ["src/cache", "empty"].iter().for_each(|name| fs::create_dir_all(path(name)).unwrap());
    fs::write(path(&"src/cache/junk"), "").unwrap();
    fs::write(path(&"src/run"), "#!/bin/sh\nfind . | sort; stat -c %Y src/run\n").unwrap();
    fs::set_permissions(path(&"src/run"), Permissions::from_mode(0o700)).unwrap();
    let then = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_000_000);
    fs::File::open(path(&"src/run")).unwrap().set_modified(then).unwrap();
    symlink("src/run", path(&"go")).unwrap();

    let request = Request::new("./go").copy(project.path()).exclude("cache");
    let listed = subject.output(request.copy_as("as/other", path(&"src/run"))).await;
    assert_eq!(listed, ".\n./as\n./as/other\n./empty\n./go\n./src\n./src/run\n1000000\n");
    Ok(())
}

async fn files_are_collected_after_a_failure(subject: Subject) -> Outcome {
    subject.needs_files().await?;
    let request =
        sh("mkdir out; echo 1 > out/a.txt; echo 2 > out/b.log; exit 3").collect("**/*.txt");
    let result = subject.run(request.clone()).await;
    assert_eq!(result.termination(), Termination::Exited { code: 3 });
    assert_eq!((result.files().len(), result.file("out/a.txt")), (1, Some(&b"1\n"[..])));

    let into = open_folder();
    subject.run(request.collect_into(into.path())).await;
    assert_eq!(fs::read(into.path().join("out/a.txt")).unwrap(), b"1\n");
    assert_eq!(fs::read_dir(into.path().join("out")).unwrap().count(), 1);
    Ok(())
}

async fn links_and_fifos_are_never_followed_out(subject: Subject) -> Outcome {
    subject.needs_files().await?;
    let outside = open_folder();
    let canary = outside.path().join("canary");
    fs::write(&canary, "secret").unwrap();
    fs::set_permissions(&canary, Permissions::from_mode(0o666)).unwrap();
    let plant = "ln -s $1/canary file; ln -s $1 folder; mkfifo fifo; echo real > real";

    let result = subject.run(sh(plant).arg(outside.path()).collect("**")).await;
    let names: Vec<_> = result.files().iter().map(|file| file.name.as_path()).collect();
    assert_eq!(names, [Path::new("real")]);

    let session = subject.session(Spec::new()).await;
    assert!(session.run(line(plant).arg(outside.path())).await.unwrap().success());
    for name in ["file", "folder/canary", "fifo"] {
        assert_eq!(session.read_file(name).await.unwrap_err().kind(), ErrorKind::FileTransfer);
    }
    assert!(session.list("folder").await.is_err());
    assert!(session.write_file("folder/canary", "changed").await.is_err());
    session.write_file("file", "changed").await.unwrap();
    assert_eq!(fs::read(canary).unwrap(), b"secret");
    session.close().await.unwrap();
    Ok(())
}

async fn a_sparse_file_cannot_flood_the_host(subject: Subject) -> Outcome {
    subject.needs_files().await?;
    subject.needs(Control::DISK)?;
    let request = sh("truncate -s 64M sparse; echo > small").disk(8 * MIB).collect("*");
    let result = subject.run(request).await;
    assert!(result.file("small").is_some() && result.file("sparse").is_none());
    assert_eq!(result.uncollected()[0].name, "sparse");
    Ok(())
}

async fn long_names_cannot_flood_the_host(subject: Subject) -> Outcome {
    subject.needs_files().await?;
    // The names come to 40 MB, in folders of which none is too large by itself.
    let script = "import os
for _ in range(15):
    os.mkdir('d' * 250), os.chdir('d' * 250)
for folder in range(20):
    os.mkdir(str(folder))
    for name in range(260):
        os.symlink('t' * 4000, f'{folder}/{name}')";
    let result = subject
        .run(python(script).collect("**").timeout(std::time::Duration::from_secs(300)))
        .await;
    assert!(result.success() && result.uncollected()[0].reason.contains("32MiB"), "{result:?}");
    Ok(())
}
