//! The host moves files while another sandbox, played by a thread, swaps names in the same folder.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use nix::sys::stat::Mode;
use plimsoll::Request;
use plimsoll_conformance::{Outcome, Subject, open_folder};

/// Swaps two names for as long as it lives.
struct Swapper(Arc<AtomicBool>, Option<JoinHandle<()>>);

impl Swapper {
    fn start(one: &Path, other: &Path) -> Swapper {
        let (is_over, one, other) =
            (Arc::new(AtomicBool::new(false)), one.to_owned(), other.to_owned());
        let seen = is_over.clone();
        let thread = std::thread::spawn(move || {
            while !seen.load(Relaxed) {
                renameat2(AT_FDCWD, &one, AT_FDCWD, &other, RenameFlags::RENAME_EXCHANGE).unwrap();
                std::thread::sleep(Duration::from_micros(20));
            }
        });
        Swapper(is_over, Some(thread))
    }
}

impl Drop for Swapper {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
        self.1.take().unwrap().join().unwrap();
    }
}

pub(crate) async fn collecting_follows_no_link_that_is_swapped_in(subject: Subject) -> Outcome {
    let (into, outside) = (open_folder(), open_folder());
    let [sub, link] = ["sub", "link"].map(|name| into.path().join(name));
    fs::create_dir(&sub).and(symlink(outside.path(), &link)).unwrap();
    let swapper = Swapper::start(&sub, &link);
    let request = Request::new("sh").args(["-c", "mkdir sub; cd sub; seq 500 | xargs touch"]);
    let result = subject.run(request.collect("sub").collect_into(into.path())).await;
    drop(swapper);

    assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
    // Each file is either in the real folder or reported.
    let real = if sub.is_symlink() { link } else { sub };
    assert_eq!(fs::read_dir(real).unwrap().count(), result.files().len());
    assert_eq!(result.files().len() + result.uncollected().len(), 500);
    Ok(())
}

pub(crate) async fn copying_follows_no_link_that_is_swapped_in(subject: Subject) -> Outcome {
    let (source, outside, aside) = (open_folder(), open_folder(), open_folder());
    let (sub, link) = (source.path().join("sub"), aside.path().join("link"));
    fs::create_dir(&sub).and(symlink(outside.path(), &link)).unwrap();
    fs::write(outside.path().join("secret"), "secret").unwrap();
    let _swapper = Swapper::start(&sub, &link);
    let request = Request::new("find").args(["-name", "secret"]).copy(source.path());
    let mut ran = 0;
    for _ in 0..150 {
        match subject.runner.run(request.clone()).await {
            Ok(result) => (assert_eq!(result.stdout_text(), ""), ran += 1).1,
            Err(error) => assert!(!error.may_have_run(), "{error}"),
        }
    }
    assert!(ran > 0);
    Ok(())
}

pub(crate) async fn copying_does_not_wait_for_a_fifo_that_is_swapped_in(
    subject: Subject,
) -> Outcome {
    let (source, aside) = (open_folder(), open_folder());
    let (file, fifo) = (source.path().join("f"), aside.path().join("fifo"));
    fs::write(&file, "data").unwrap();
    nix::unistd::mkfifo(&fifo, Mode::S_IRWXU).unwrap();
    let _swapper = Swapper::start(&file, &fifo);
    for copied in [source.path(), &file].repeat(20) {
        let run = subject.runner.run(Request::new("cat").arg("f").copy(copied));
        match tokio::time::timeout(Duration::from_secs(60), run).await.expect("it waited") {
            Ok(result) => assert!(!result.success() || result.stdout() == b"data", "{result:?}"),
            Err(error) => assert!(!error.may_have_run(), "{error}"),
        }
    }
    Ok(())
}
