//! A changed root as a new image.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::sync::Arc;

use plimsoll::image::Store;
use plimsoll::{Control, Sandbox};
use plimsoll_conformance::{Outcome, Skip, Subject, Suite, checks};

use crate::base::{Base, note_kinds, output, request};

const CHANGE: &str = "echo new > /etc/motd; rm -r /opt/gone /opt/old; mkdir -p /opt/old /home/alice; echo hard > /opt/old/a; \
    ln /opt/old/a /b; ln -s opt/ /link; mkfifo /fifo; chown alice /home/alice; chmod 700 /home/alice; echo scratch > /tmp/t";
const LOOK: &str =
    "find /opt /tmp/ /fifo 2> /dev/null | sort | xargs; cat /etc/motd /b /var/kept; readlink /link";
const SEEN: &str = "/opt /opt/old /opt/old/a /tmp/\nnew\nhard\nold\nopt/\n";

pub(crate) fn add(suite: Suite, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, format!("{}::saving", backend.name()), backend;
        a_saved_image_has_the_changes_and_shares_the_rest,
        a_save_keeps_the_images_owners_and_modes_and_copies_nothing_else,
        a_failed_or_hostile_run_saves_nothing,
        an_exported_image_is_read_by_skopeo_and_by_the_store,
    )
}

async fn a_saved_image_has_the_changes_and_shares_the_rest(subject: Subject) -> Outcome {
    let base = Base::new(&subject).await?;
    let result = subject
        .run(
            request(base.writable().hide("/opt"), CHANGE)
                .user("root")
                .save_image(&base.store, "saved"),
        )
        .await;
    let saved = base.store.get("saved").unwrap();
    assert_eq!(
        (Some(saved.digest()), saved.parent()),
        (result.saved_image(), Some(base.image.digest()))
    );
    let inode =
        |image: &plimsoll::Image| image.root().join("bin/busybox").metadata().unwrap().ino();
    assert_eq!(inode(&saved), inode(&base.image));
    assert_eq!(fs::read(base.image.root().join("etc/motd")).unwrap(), b"image\n");
    assert_eq!(subject.output(request(base.spec().image(saved.clone()), LOOK)).await, SEEN);

    let session = subject.session(base.spec().image(saved).writable_root().user("alice")).await;
    assert_eq!(output(&session, "echo hers > ~/file; stat -c '%U %a' ~").await, "alice 700\n");
    session.save_image(&base.store, "again").await.unwrap();
    // An image keeps its ancestors, whatever becomes of their names.
    let (Base { folder: _kept, store, image, .. }, spec) =
        (base, plimsoll::Spec::new().memory(128 << 20));
    drop((session, image));
    for name in ["base", "saved"] {
        store.remove(name).unwrap();
    }
    let again = spec.image(store.get("again").unwrap());
    assert_eq!(
        subject.output(request(again, &format!("{LOOK}; cat /home/alice/file"))).await,
        format!("{SEEN}hers\n")
    );
    Ok(())
}

async fn a_save_keeps_the_images_owners_and_modes_and_copies_nothing_else(
    subject: Subject,
) -> Outcome {
    let base = Base::new(&subject).await?;
    let tar = |words: &str| {
        let done =
            Command::new("tar").args(words.split(' ')).current_dir(base.folder.path()).output();
        String::from_utf8(done.unwrap().stdout).unwrap()
    };
    tar("-cf owned.tar -C root --owner 0 --group 0 .");
    tar("-rf owned.tar -C root --owner :1200 --group :50 --mode 750 --no-recursion opt opt/gone");
    let mut image = base.store.import(base.folder.path().join("owned.tar"), "owned").unwrap();
    for script in ["touch /opt/first", "touch /opt/second"] {
        let change = request(base.spec().image(image), script).user("root");
        subject.output(change.save_image(&base.store, "owned")).await;
        image = base.store.get("owned").unwrap();
        let layer = tar(&format!("-tvf store/images/{}/layer.tar", &image.digest()[7..]));
        assert!(layer.contains("drwxr-x--- 1200/50") && !layer.contains("gone"), "{layer}");
    }
    Ok(())
}

async fn a_failed_or_hostile_run_saves_nothing(subject: Subject) -> Outcome {
    let base = Base::new(&subject).await?;
    let deep = "cd /; i=0; while [ $i -lt 140 ]; do mkdir d && cd d; i=$((i + 1)); done";
    for (script, why) in [
        ("touch /a; exit 3", "exited"),
        ("touch /opt/.wh.gone", "rename it"),
        ("truncate -s 1000G /sparse", "limit"),
        (deep, "deep"),
    ] {
        let result = subject
            .run(request(base.writable().disk(8 << 20), script).save_image(&base.store, "saved"))
            .await;
        assert_eq!(
            (result.saved_image(), note_kinds(&result)),
            (None, vec!["not_saved"]),
            "{result:?}"
        );
        assert!(result.notes()[0].text.contains(why), "{result:?}");
    }
    let holds = |part| fs::read_dir(base.store.path().join(part)).unwrap().count();
    assert_eq!(["names", "images", "work"].map(holds), [1, 1, 0]);

    let canary = base.folder.path().join("canary");
    fs::create_dir(&canary).unwrap();
    let first =
        request(base.writable(), "ln -s $1 /way; cp /bin/busybox /set; chmod 6777 /set; true")
            .arg(&canary)
            .user("root");
    subject.run(first.save_image(&base.store, "first")).await;
    let second = request(
        base.spec().image(base.store.get("first").unwrap()),
        "rm /way; mkdir /way; touch /way/through",
    );
    assert!(subject.run(second.save_image(&base.store, "second")).await.saved_image().is_some());
    let root = base.store.get("second").unwrap().root().to_owned();
    assert_eq!(
        (root.join("way/through").exists(), fs::read_dir(canary).unwrap().count()),
        (true, 0)
    );
    assert_eq!(root.join("set").metadata().unwrap().mode() & 0o7777, 0o755);
    Ok(())
}

async fn an_exported_image_is_read_by_skopeo_and_by_the_store(subject: Subject) -> Outcome {
    let base = Base::new(&subject).await?;
    subject
        .output(request(base.writable(), CHANGE).user("root").save_image(&base.store, "saved:1"))
        .await;
    let [archive, copied, other] =
        ["saved.tar", "copied", "other"].map(|name| base.folder.path().join(name));
    base.store.export("saved:1", &archive).unwrap();
    let mut skopeo = Command::new("skopeo");
    skopeo
        .args(["--insecure-policy", "copy"])
        .arg(format!("oci-archive:{}", archive.display()))
        .arg(format!("oci:{}:x", copied.display()));
    let done = skopeo.output().map_err(|_| Skip::for_lack_of("skopeo"))?;
    assert!(done.status.success(), "{done:?}");

    let image = Store::open(other).unwrap().import(copied, "x").unwrap();
    let session = subject.session(base.spec().image(image).writable_root().user("root")).await;
    assert_eq!(output(&session, LOOK).await, SEEN);
    if subject.needs(Control::SEPARATE_USERS).is_ok() {
        assert_eq!(output(&session, "stat -c '%U %a' /home/alice").await, "alice 700\n");
    }
    Ok(())
}
