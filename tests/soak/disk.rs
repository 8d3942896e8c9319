//! A disk that is full: a small tmpfs, in a mount namespace of this check's own.

use std::fs;
use std::path::Path;
use std::process::Command;

use plimsoll::assure::{Policy, Verifier};
use plimsoll::image::Store;
use plimsoll::{ErrorKind, Plimsoll, ProcessSandbox, Tier};
use plimsoll_conformance::{Footprint, Outcome, Skip, Subject, is_root, open_folder};

use crate::sh;

const INSIDE: &str = "PLIMSOLL_SOAK_DISK";

pub(crate) async fn a_full_disk_is_named_and_loses_nothing(_: Subject) -> Outcome {
    let Some(disk) = std::env::var_os(INSIDE) else { return start_again_on_a_small_disk() };
    let disk = Path::new(&disk);
    let (policy, results, other) = (disk.join("policy.toml"), disk.join("results"), open_folder());
    fs::write(&policy, "version = 1\n[class.any]\nfloor = 'process'").unwrap();
    fs::write(other.path().join("big"), [0; 1 << 16]).unwrap();
    let (policy, store) = (Policy::load(policy).unwrap(), Store::open(disk.join("store")).unwrap());
    let builder = |backend| Plimsoll::builder(Tier::Process).backend(backend);
    let usual = builder(ProcessSandbox::new()).build();
    let on_disk = builder(ProcessSandbox::new().state_dir(disk)).build();
    let logged = builder(ProcessSandbox::new()).policy(&policy).build();
    let writing = |size: u32| sh(&format!("head -c {size} /dev/zero > out")).collect("out");
    assert!(usual.run(writing(3).collect_into(&results)).await.unwrap().success());
    assert!(logged.run(sh("true").class("any")).await.unwrap().success());
    usual.drain().await;
    logged.drain().await;
    let before = Footprint::take(disk);

    assert!(fs::write(disk.join("filler"), vec![0; 2 << 20]).is_err());
    let is_named = |text: &str| assert!(text.contains("No space left on device"), "{text}");
    let result = on_disk.run(writing(100_000)).await.unwrap();
    assert!(!result.success());
    is_named(&result.stderr_text());
    let error = on_disk.run(sh("true").file("in", [0; 1 << 16])).await.unwrap_err();
    assert!(!error.may_have_run());
    is_named(&error.to_string());

    let result = usual.run(writing(100_000).collect_into(&results)).await.unwrap();
    is_named(&result.uncollected()[0].reason);
    assert_eq!(
        (fs::read(results.join("out")).unwrap().len(), results.read_dir().unwrap().count()),
        (3, 1)
    );

    is_named(&store.import(other.path(), "big").unwrap_err().to_string());
    assert_eq!(store.list().unwrap(), []);

    // The log's last page has room for a line or two.
    let mut runs = 1;
    let error = loop {
        match logged.run(sh("true").class("any")).await {
            Ok(_) => runs += 1,
            Err(error) => break error,
        }
    };
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::AuditFailed, false));
    is_named(&error.to_string());

    // With no inode left either, not even a folder can be made.
    on_disk.drain().await;
    assert!((0..200).any(|name| fs::create_dir(disk.join(name.to_string())).is_err()));
    let error = on_disk.run(sh("true")).await.unwrap_err();
    assert!(!error.may_have_run());
    is_named(&error.to_string());

    fs::remove_file(disk.join("filler")).unwrap();
    assert!(logged.run(sh("true").class("any")).await.unwrap().success());
    assert_eq!(Verifier::new(Tier::Process).check_file(policy.audit_log()).unwrap().runs, runs + 1);
    for sandbox in [usual, on_disk, logged] {
        sandbox.drain().await;
    }
    assert!(Footprint::take(disk).is_within(&before));
    Ok(())
}

fn start_again_on_a_small_disk() -> Outcome {
    let disk = open_folder();
    let inside = |rest: &str| {
        let mut command = Command::new("unshare");
        command.args(if is_root() { &[][..] } else { &["--map-current-user", "--keep-caps"] });
        let mount = "mount -t tmpfs -o size=1m,nr_inodes=200,mode=755 small \"$1\"";
        command.args(["--mount", "sh", "-c", &format!("{mount} && {rest}")]);
        command
            .arg(std::env::current_exe().unwrap())
            .arg(disk.path())
            .env(INSIDE, disk.path())
            .output()
    };
    if !inside("true").is_ok_and(|tried| tried.status.success()) {
        return Err(Skip::for_lack_of("a working `unshare`"));
    }
    let ran =
        inside("exec setpriv --ambient-caps=-all --inh-caps=-all \"$0\" a_full_disk").unwrap();
    let said = String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap();
    assert!(ran.status.success() && said.contains(" 1 passed"), "{said}");
    Ok(())
}
