//! Root inside: what it can do there, and that it gains nothing outside.

use std::fs;
use std::io::ErrorKind::PermissionDenied;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::sync::Arc;

use plimsoll::{
    Control, Enforcement, ErrorKind, Request, Sandbox, Spec, TerminalSize, Termination, Tier,
};
use plimsoll_conformance::{
    Outcome, Skip, Subject, Suite, checks, no_canary_is_reached, open_folder,
};

use crate::base::{Base, note_kinds, output, request, sh};

pub(crate) fn add(suite: Suite, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, format!("{}::users", backend.name()), backend;
        the_root_is_writable_thrown_away_and_bounded,
        each_command_and_file_request_has_its_user,
        users_are_real_or_else_the_result_says_so,
        root_cannot_change_what_is_protected,
        root_cannot_undo_the_wall_or_pass_the_task_limit,
        root_with_a_writable_root_reaches_no_canary,
        a_mistake_is_refused_with_its_fix,
    )
}

async fn the_root_is_writable_thrown_away_and_bounded(subject: Subject) -> Outcome {
    let base = Base::new(&subject).await?;
    let change = "cat /etc/motd; echo new > /etc/motd; rm -r /opt/old; mkdir /opt/old /app; mv /var/kept /app; ls /opt/old /app/*";
    for _ in 0..2 {
        assert_eq!(
            subject.output(request(base.writable(), change)).await,
            "image\n/app/kept\n\n/opt/old:\n"
        );
    }
    assert_eq!(fs::read(base.image.root().join("etc/motd")).unwrap(), b"image\n");
    let plain = subject
        .run(request(base.spec().image(base.image.clone()), "touch /etc/motd").user("root"))
        .await;
    assert!(
        !plain.success()
            && plain
                .require(plimsoll::Floor::from(subject.tier()).enforced(Control::WRITABLE_ROOT))
                .is_err()
    );

    let fill = "head -c 6000000 /dev/zero > /tmp/a && head -c 6000000 /dev/zero > /b";
    let full = subject.run(request(base.writable().disk(8 << 20), fill).user("root")).await;
    assert!(!full.success() && full.limits_reached().contains(&Control::DISK), "{full:?}");
    Ok(())
}

async fn each_command_and_file_request_has_its_user(subject: Subject) -> Outcome {
    let base = Base::new(&subject).await?;
    let session = subject.session(base.writable()).await;
    let who = "echo $(id -u):$(id -g) $USER $HOME > /dev/stdout; touch mine-$USER /tmp/$USER";
    for (user, expected) in [
        ("root", "0:0 root /root"),
        ("alice", "1200:1200 alice /home/alice"),
        ("1200:staff", "1200:50 alice /home/alice"),
        ("77", "77:77 77 /"),
        ("sandbox", "1000:1000 sandbox /sandbox/home"),
    ] {
        let result = session.run(sh(who).user(user)).await.unwrap();
        assert_eq!(
            (result.stdout_text().trim(), result.user(), result.success()),
            (expected, Some(user), true),
            "{result:?}"
        );
    }
    assert_eq!(output(&session, who).await, "1000:1000 sandbox /sandbox/home\n");
    output(&session.as_user("sandbox").unwrap(), "touch ~/own /etc/own").await;
    let copied = request(base.writable(), "echo 2 >> in/a && touch in/b").file("in/a", "1");
    subject.output(copied.user("alice")).await;
    let on_terminal = session
        .run(sh("id -u > /dev/stdout").user("alice").tty(TerminalSize::default()))
        .await
        .unwrap();
    assert_eq!(on_terminal.stdout_text(), "1200\r\n");

    let root = session.as_user("root").unwrap();
    root.write_file("/etc/added", "by root").await.unwrap();
    output(&root, "echo bob:x:1300:1300::/:/bin/sh >> /etc/passwd && chmod 4755 /etc/added && chown bob /etc/added")
        .await;
    assert_eq!(
        root.shell("kept=$(id -un)").await.and(root.shell("echo $kept").await).unwrap().stdout(),
        b"root\n"
    );
    drop(root);
    let bob = session.as_user("bob").unwrap();
    assert_eq!(bob.read_file("/etc/added").await.unwrap(), b"by root");
    assert_eq!(output(&bob, "id -un").await, "bob\n");
    Ok(())
}

async fn users_are_real_or_else_the_result_says_so(subject: Subject) -> Outcome {
    let base = Base::new(&subject).await?;
    let session = subject.session(base.writable()).await;
    let [root, alice] = ["root", "alice"].map(|name| session.as_user(name).unwrap());
    output(&root, "echo secret > /secret; chmod 600 /secret").await;
    let result = alice.run(sh("id -G; cat /secret")).await.unwrap();
    if subject.needs(Control::SEPARATE_USERS).is_err() {
        assert_eq!((result.success(), note_kinds(&result)), (true, vec!["users_pretended"]));
        return Ok(());
    }
    assert_eq!(
        (result.stdout_text().trim(), result.success(), result.notes()),
        ("1200 50", false, &[][..])
    );
    assert_eq!(alice.read_file("/secret").await.unwrap_err().io_kind(), Some(PermissionDenied));
    alice.write_file("own", "").await.unwrap();
    assert_eq!(
        output(&root, "stat -c %U own; /usr/bin/setpriv --reuid alice id -un").await,
        "alice\nalice\n"
    );
    // Neither is root, and neither can become it.
    for other in [&alice, &session] {
        assert!(!other.run(sh("/usr/bin/setpriv --reuid 0 true")).await.unwrap().success());
    }
    Ok(())
}

async fn root_cannot_change_what_is_protected(subject: Subject) -> Outcome {
    let base = Base::new(&subject).await?;
    // Outside `/tmp`, which is writable in any sandbox, and so in which no FIFO is closed.
    let folder = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o755))
        .tempdir_in("/var/tmp")
        .unwrap();
    let [project, data] = ["project", "data"].map(|name| folder.path().join(name));
    for name in ["project/sub/locked/file", "project/.env", "data/file"] {
        fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        fs::write(folder.path().join(name), "safe").unwrap();
    }
    nix::unistd::mkfifo(&data.join("fifo"), nix::sys::stat::Mode::all()).unwrap();
    fs::set_permissions(data.join("fifo"), fs::Permissions::from_mode(0o666)).unwrap();
    let fifo = fs::File::options()
        .read(true)
        .custom_flags(nix::libc::O_NONBLOCK)
        .open(data.join("fifo"))
        .unwrap();

    let spec = base
        .writable()
        .writable(&project)
        .read_only(project.join("sub/locked"))
        .hide(project.join(".env"))
        .read_only(&data);
    let attempts = "cd $1; cat project/.env; echo changed 1<> data/fifo; mv project/sub project/moved; umount project/.env; \
        for file in project/sub/locked/file project/.env data/file; do chmod 666 $file; echo changed > $file; rm -f $file; done; \
        cp /bin/busybox project/program; chmod 6755 project/program; chown 0:0 project/program; chmod 6755 project/program; \
        mknod project/device c 1 3; echo done > project/new";
    let result = subject.run(request(spec, attempts).arg(folder.path()).user("root")).await;
    assert_eq!(result.stdout_text(), "", "{result:?}");
    for name in ["project/sub/locked/file", "project/.env", "data/file"] {
        assert_eq!(fs::read(folder.path().join(name)).unwrap(), b"safe", "{name}");
    }
    assert_eq!(std::io::read_to_string(fifo).unwrap(), "");
    assert_eq!(fs::read(project.join("new")).unwrap(), b"done\n");
    let program = project.join("program").metadata().unwrap();
    assert_eq!((program.mode() & 0o6000, program.uid()), (0, project.metadata().unwrap().uid()));
    assert!(!project.join("device").exists());
    Ok(())
}

async fn root_cannot_undo_the_wall_or_pass_the_task_limit(subject: Subject) -> Outcome {
    let base = Base::new(&subject).await?;
    let session = subject.session(base.writable().user("root").tasks(12)).await;
    let attempts = "for attempt in 'mount -t tmpfs none /opt' 'unshare -U true' 'chroot / true' 'hostname other' 'mknod /null c 1 3' \
        'echo x > /proc/sys/kernel/core_pattern' 'exec < /proc/1/mem' 'ls /proc/1/root/sandbox/upper' 'date -s @1 > /dev/null; [ $(date +%s) -lt 99 ]'; \
        do sh -c \"$attempt\" > /dev/null 2>&1 && echo \"$attempt\"; done; true";
    assert_eq!(output(&session, attempts).await, "");
    let flood = "for user in $(seq 300); do /usr/bin/setpriv --reuid $user sh -c 'sleep 100 > /dev/null & echo' || exit; done; sleep 60";
    let result = session.run(sh(flood)).await.unwrap();
    let started = result.stdout_text().lines().count();
    match result.controls().get(&Control::TASKS) {
        Enforcement::Enforced => {
            assert!((5..12).contains(&started), "{started} tasks were started");
            let eight = "for _ in 1 2 3 4 5 6 7; do sleep 100 > /dev/null & done; echo up";
            let mut first = session.spawn(sh(&format!("{eight}; wait"))).await.unwrap();
            first.read().await.unwrap();
            let second = session.run(sh(eight)).await.unwrap();
            assert!(!second.success(), "two commands had the limit each: {second:?}");
        }
        _ => assert_eq!(result.termination(), Termination::TaskLimit),
    }
    Ok(())
}

async fn root_with_a_writable_root_reaches_no_canary(subject: Subject) -> Outcome {
    if subject.tier() == Tier::Vm {
        return Err(Skip("the host's programs are too large for a drive".into()));
    }
    // The probes need Python, so the image is bare and the host's programs are granted.
    let (base, bare) = (Base::new(&subject).await?, open_folder());
    fs::write(bare.path().join("bare"), "").unwrap();
    let image = base.store.import(bare.path(), "bare").unwrap();
    let programs =
        ["/usr", "/bin", "/lib", "/lib64"].into_iter().filter(|path| fs::exists(path).unwrap());
    no_canary_is_reached(&subject, |request| {
        let request =
            programs.fold(request, Request::read_only).image(image).writable_root().user("root");
        if base.is_on_disk { request.scratch_on_disk() } else { request }
    })
    .await
}

async fn a_mistake_is_refused_with_its_fix(subject: Subject) -> Outcome {
    let base = Base::new(&subject).await?;
    for (request, fix) in [
        (request(Spec::new().writable_root(), "true"), "--image"),
        (request(base.writable(), "true").user("a b"), "NAME:GROUP"),
        (request(base.writable(), "true").user("nobody:nowhere"), "add that user"),
        (request(base.writable(), "true").save_image(&base.store, "a b"), "cannot name an image"),
    ] {
        let refusal = subject.refusal(request).await;
        assert!(
            refusal.kind() == ErrorKind::InvalidRequest && refusal.to_string().contains(fix),
            "{refusal}"
        );
    }
    let plain = subject.session(base.spec().image(base.image.clone())).await;
    assert!(plain.as_user("root").unwrap_err().to_string().contains("--writable-root"));
    assert_eq!(
        plain.run(sh("true").user("root")).await.unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    assert!(
        plain
            .save_image(&base.store, "x")
            .await
            .unwrap_err()
            .to_string()
            .contains("--writable-root")
    );
    Ok(())
}
