//! The code plants links at random, and the host then moves files by random names.

use std::fs;
use std::path::Path;

use fastrand::Rng;
use plimsoll::{Command, Request, Spec};
use plimsoll_conformance::{Outcome, Subject, open_folder};

const SECRET: &str = "the canary's own";

pub(crate) async fn no_name_leaves_the_working_folder(subject: Subject) -> Outcome {
    // It is granted, so only the handling of names keeps the supervisor out of it.
    let (canary, mut moved) = (open_folder(), 0);
    let outside = canary.path().to_str().unwrap();
    fs::create_dir(canary.path().join("a")).unwrap();
    ["a/b", "b"].iter().for_each(|name| fs::write(canary.path().join(name), SECRET).unwrap());
    let (spec, before) = (Spec::new().writable(outside), listing(canary.path()));

    for seed in 0..8 {
        let rng = &mut Rng::with_seed(seed);
        let steps = (0..12).map(|_| {
            let (place, target) = (name(rng, &["a", "b", "c"]), name(rng, &["a", "b", "."]));
            // The code itself keeps out of the canary.
            let step = match rng.u8(..4) {
                0 => format!("mkdir {place}"),
                1 => format!("ln -sT {target} {place}"),
                _ => format!("ln -sT {outside}/{target} {place}"),
            };
            format!("case $(realpath -m {place}) in {outside}*) ;; *) {step};; esac; ")
        });
        let planting = Command::new("sh")
            .args(["-c", &format!("{} echo own > own", String::from_iter(steps))]);

        let session = subject.session(spec.clone()).await;
        session.run(planting.clone()).await.unwrap();
        for _ in 0..100 {
            let name = name(rng, &["a", "a", "b", "b", "c", ".", "..", ""]);
            // An absolute path is no name in the working folder, and may reach whatever the code can.
            let name = name.trim_start_matches('/');
            let leaves = name.split('/').any(|part| part == "..");
            let read = session.read_file(name).await;
            assert!(
                read.as_ref().map_or(true, |bytes| bytes != SECRET.as_bytes()),
                "seed {seed}: {name}"
            );
            let is_done = read.is_ok() | session.list(name).await.is_ok();
            let is_done =
                is_done | (rng.u8(..8) == 0 && session.write_file(name, "new").await.is_ok());
            assert!(!(is_done && leaves), "seed {seed}: {name}");
            moved += u32::from(is_done);
        }

        // Collecting follows no link either: not in the sandbox, and not in the folder that it fills.
        let into = open_folder();
        std::os::unix::fs::symlink(outside, into.path().join(rng.choice(["a", "own"]).unwrap()))
            .unwrap();
        let request = Request::from_parts(spec.clone(), planting).file("a/a/b", "new");
        let result = subject.run(request.collect("**").collect_into(into.path())).await;
        assert!(
            result.files().iter().map(|file| file.size).all(|size| size <= 4)
                && !result.files().is_empty()
        );
        assert_eq!(listing(canary.path()), before, "seed {seed}");
    }
    assert!(moved > 50, "nearly every name was refused: {moved}");
    Ok(())
}

fn name(rng: &mut Rng, parts: &[&str]) -> String {
    Vec::from_iter((0..rng.usize(1..=3)).map(|_| parts[rng.usize(..parts.len())])).join("/")
}

/// Every name beneath `folder`, with its content.
fn listing(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut lines = Vec::from_iter(entries.flat_map(|path| {
        [vec![format!("{path:?} {:?}", fs::read(&path).ok())], listing(&path)].concat()
    }));
    lines.sort();
    lines
}
