//! This process runs out of file descriptors, under a low limit of its own.

use std::fs::File;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use plimsoll::{Enforcement, ErrorKind, Termination};
use plimsoll_conformance::{Outcome, Subject, Watched};

use crate::backends::Setup;
use crate::sh;

/// While it lives, only a few descriptors are free.
struct Famine {
    _hoard: Vec<File>,
    usual: (u64, u64),
}

impl Famine {
    fn leaving(free: usize) -> Famine {
        let usual = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, 256, usual.1).unwrap();
        let mut hoard = Vec::from_iter(std::iter::from_fn(|| File::open("/dev/null").ok()));
        hoard.truncate(hoard.len() - free);
        Famine { _hoard: hoard, usual }
    }
}

impl Drop for Famine {
    fn drop(&mut self) {
        setrlimit(Resource::RLIMIT_NOFILE, self.usual.0, self.usual.1).unwrap();
    }
}

pub(crate) async fn with_few_descriptors_a_run_is_right_or_refused(subject: Subject) -> Outcome {
    let request = sh("cp in out; echo ran").file("in", "a").collect("out");
    let usual = subject.run(request.clone()).await;
    for free in 0.. {
        // It is new, so that its first look at the host is starved too.
        let watched = Watched::new(|state| Setup::default().backend(subject.backend.name(), state));
        let famine = Famine::leaving(free);
        let starved = watched.sandbox.run(request.clone()).await;
        watched.sandbox.drain().await;
        drop(famine);
        assert_eq!(
            watched.sandbox.run(request.clone()).await.unwrap().controls(),
            usual.controls()
        );
        watched.assert_clean().await;
        match starved {
            Err(error) => {
                assert_eq!(
                    (error.kind(), error.may_have_run()),
                    (ErrorKind::Capacity, false),
                    "{error}"
                );
                assert!(error.to_string().contains("ulimit -n"), "{error}");
            }
            Ok(result) => {
                assert_eq!(
                    (result.stdout(), result.file("out")),
                    (usual.stdout(), usual.file("out"))
                );
                assert!(free > 0 && result.controls() == usual.controls());
                break;
            }
        }
    }
    Ok(())
}

pub(crate) async fn a_limit_holds_while_the_host_has_no_descriptor(subject: Subject) -> Outcome {
    for without_cgroups in [false, true] {
        let setup = Setup { without_cgroups, ..Setup::default() };
        let watched = Watched::new(|state| setup.backend(subject.backend.name(), state));
        let hog = sh("read cue; mkdir -p a/b; (head -c 160M /dev/zero; sleep 600) | tail")
            .memory(16 << 20);
        let mut child = watched.sandbox.spawn(hog).await.unwrap();
        let famine = Famine::leaving(0);
        child.stdin().unwrap().write("\n").await.unwrap();
        let result = child.wait().await;
        watched.sandbox.drain().await;
        drop(famine);
        // Either the limit is still seen to be passed, or the run ends because it cannot be watched.
        let is_watched = result.controls().iter().all(|(_, how)| how != Enforcement::Monitored);
        let is_lost = !is_watched && result.termination() == Termination::SandboxLost;
        assert!(is_lost || result.termination() == Termination::MemoryLimit, "{result:?}");
        // What could not be removed then goes with the next launch.
        assert!(watched.sandbox.run(sh("true")).await.unwrap().success());
        watched.assert_clean().await;
    }
    Ok(())
}

pub(crate) async fn scratch_space_that_cannot_be_measured_is_no_success(
    subject: Subject,
) -> Outcome {
    let filler = sh("read cue; head -c 4M /dev/zero > big").disk(1 << 20);
    let watched = Watched::new(|state| Setup::default().backend(subject.backend.name(), state));
    let mut child = watched.sandbox.spawn(filler).await.unwrap();
    let famine = Famine::leaving(0);
    child.stdin().unwrap().write("\n").await.unwrap();
    let ending = child.wait().await.termination();
    watched.sandbox.drain().await;
    drop(famine);
    assert!(matches!(ending, Termination::SandboxLost | Termination::DiskLimit), "{ending}");
    Ok(())
}
