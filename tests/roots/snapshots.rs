//! A session's files, kept for a later sandbox.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use plimsoll::image::Store;
use plimsoll::{Control, ErrorKind, Sandbox, Spec};
use plimsoll_conformance::{Outcome, Skip, Subject, Suite, checks, open_folder};

use crate::base::{Base, output, request};

pub(crate) fn add(suite: Suite, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, format!("{}::snapshots", backend.name()), backend;
        scratch_folders_come_back_and_a_changed_snapshot_is_refused,
        the_roots_changes_come_back_and_are_forked,
        grants_are_neither_kept_nor_overwritten,
        a_snapshot_of_version_1_opens,
    )
}

async fn scratch_folders_come_back_and_a_changed_snapshot_is_refused(subject: Subject) -> Outcome {
    let folder = open_folder();
    let (store, spec) = (Store::open(folder.path()).unwrap(), Spec::new().memory(128 << 20));
    let session = subject.session(spec.clone()).await;
    output(&session, "echo work > w; echo home > ~/h; head -c 3000000 /dev/urandom > $TMPDIR/t; truncate -s 9M holes").await;
    let id = session.snapshot(&store).await.unwrap().id().to_owned();
    output(&session, "rm w").await;
    drop(session);

    let store = Store::open(folder.path()).unwrap();
    let restored = || spec.clone().snapshot(store.snapshot(&id[7..19]).unwrap());
    let look = "cat w ~/h; wc -c < $TMPDIR/t; wc -c < holes";
    let result = subject.run(request(restored().disk(8 << 20), look)).await;
    assert_eq!(result.stdout_text(), "work\nhome\n3000000\n9437184\n");
    assert!(result.evidence()["launch"].contains(&id));
    let refusal = subject.refusal(request(restored().disk(1 << 20), "true")).await;
    assert!(refusal.to_string().contains("--disk"), "{refusal}");

    let stored = folder.path().join("snapshots").join(&id[7..]);
    let mut files = fs::read(stored.join("files")).unwrap();
    *files.last_mut().unwrap() ^= 1;
    fs::write(stored.join("files"), files).unwrap();
    let refusal = subject.refusal(request(restored(), "true")).await;
    assert!(
        refusal.kind() == ErrorKind::InvalidRequest && refusal.to_string().contains("has changed"),
        "{refusal}"
    );
    let record = fs::read_to_string(stored.join("snapshot.json")).unwrap();
    fs::write(stored.join("snapshot.json"), record.replace("false", "true")).unwrap();
    assert!(store.snapshot(&id).unwrap_err().to_string().contains("has changed"));

    assert_eq!(
        Vec::from_iter(store.snapshots().unwrap().into_iter().map(|listed| listed.id)),
        [&*id]
    );
    store.remove_snapshot(&id).unwrap();
    assert!(store.snapshots().unwrap().is_empty() && store.snapshot(&id).is_err());
    Ok(())
}

async fn the_roots_changes_come_back_and_are_forked(subject: Subject) -> Outcome {
    subject.needs(Control::WRITABLE_ROOT)?;
    let base = Base::new(&subject).await?;
    let session = subject.session(base.writable().user("root")).await;
    output(&session, "echo new > /etc/motd; rm -r /opt/*; mkdir /opt/old; touch /opt/old/a /tmp/t; chown alice /opt/old/a; chmod 500 /opt/old").await;
    let look = "cat /etc/motd; stat -c '%n %U %a' /opt/* /opt/*/* /tmp/t";
    let before = output(&session, look).await;
    let id = session.snapshot(&base.store).await.unwrap().id().to_owned();
    // The snapshot keeps its image.
    let (spec, Base { folder: _kept, store, image, .. }) = (base.spec(), base);
    drop((session, image));
    store.remove("base").unwrap();

    let restored = subject.session(spec.snapshot(store.snapshot(&id).unwrap()).user("root")).await;
    assert_eq!(output(&restored, look).await, before);
    output(&restored, "mv /tmp/t /tmp/u").await;
    let copy = restored.fork().await.unwrap();
    assert_eq!(
        output(&copy, &format!("[ ! -e /tmp/t ] && mv /tmp/u /tmp/t && {look}")).await,
        before
    );
    Ok(())
}

async fn grants_are_neither_kept_nor_overwritten(subject: Subject) -> Outcome {
    subject.needs(Control::WRITABLE_ROOT)?;
    let base = Base::new(&subject).await?;
    let (granted, other) = (open_folder(), open_folder());
    fs::write(granted.path().join("file"), "the host's secret").unwrap();
    fs::write(other.path().join("file"), "safe").unwrap();

    // Where the next sandbox will have a grant, this one has files of its own.
    let session = subject.session(base.writable().writable(granted.path())).await;
    let path = other.path().display();
    output(&session, &format!("mkdir -p {path}; echo planted | tee {path}/file {path}/new")).await;
    let snapshot = session.snapshot(&base.store).await.unwrap();
    let files =
        fs::read(base.store.path().join("snapshots").join(&snapshot.id()[7..]).join("files"))
            .unwrap();
    assert!(
        !String::from_utf8_lossy(&files).contains("secret")
            && String::from_utf8_lossy(&files).contains("planted")
    );

    let spec = base.spec().snapshot(snapshot).writable(other.path());
    assert_eq!(subject.output(request(spec, &format!("cat {path}/*"))).await, "safe");
    assert_eq!(fs::read_dir(other.path()).unwrap().count(), 1);
    Ok(())
}

async fn a_snapshot_of_version_1_opens(subject: Subject) -> Outcome {
    subject.needs(Control::WRITABLE_ROOT)?;
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/v1/saved/.");
    let folder = open_folder();
    let copied = Command::new("cp").args(["-R", sample]).arg(folder.path()).output().unwrap();
    if !copied.status.success() {
        return Err(Skip("this copy of the test cannot read the checkout".into()));
    }
    let snapshot = Store::open(folder.path()).unwrap().snapshot("519cf85d").unwrap();
    let session = subject.session(Spec::new().snapshot(snapshot)).await;
    assert_eq!(session.read_file("notes").await.unwrap(), b"set up");
    assert_eq!(session.read_file("/etc/motd").await.unwrap(), b"snapped");
    assert_eq!(session.read_file("/srv/kept").await.unwrap(), b"kept\n");
    Ok(())
}
