//! A store with a small image in it: the host's busybox and setpriv, and a few files and users.

use std::fs;
use std::os::unix::fs::symlink;
use std::process;
use std::time::Duration;

use plimsoll::image::Store;
use plimsoll::{Command, ExecutionResult, Image, Request, Session, Spec, Tier};
use plimsoll_conformance::{Skip, Subject, open_folder};
use tempfile::TempDir;

const FILES: [(&str, &str); 6] = [
    ("etc/passwd", "root:x:0:0::/root:/bin/sh\nalice:x:1200:1200::/home/alice:/bin/sh\n"),
    ("etc/group", "root:x:0:\nalice:x:1200:\nstaff:x:50:alice\n"),
    ("etc/motd", "image\n"),
    ("opt/old/deep/file", "old\n"),
    ("opt/gone", "old\n"),
    ("var/kept", "old\n"),
];

pub(crate) struct Base {
    pub(crate) folder: TempDir,
    pub(crate) store: Store,
    pub(crate) image: Image,
    /// Older kernels have no overlay in memory for an ordinary user.
    pub(crate) is_on_disk: bool,
}

impl Base {
    pub(crate) async fn new(subject: &Subject) -> Result<Base, Skip> {
        let folder = open_folder();
        let root = folder.path().join("root");
        let put = |name: &str, content: &[u8]| {
            fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            fs::write(root.join(name), content).unwrap();
        };
        FILES.iter().for_each(|(name, content)| put(name, content.as_bytes()));
        let ask = |words: &[&str]| {
            process::Command::new(words[0])
                .args(&words[1..])
                .output()
                .map(|said| String::from_utf8(said.stdout).unwrap())
        };
        let applets = ask(&["/bin/busybox", "--list"]).map_err(|_| Skip::for_lack_of("busybox"))?;
        let libraries = ask(&["ldd", "/bin/busybox", "/usr/bin/setpriv"]).unwrap();
        for path in libraries
            .split_whitespace()
            .filter(|word| word.starts_with('/'))
            .map(|word| word.trim_end_matches(':'))
        {
            put(&path[1..], b"");
            fs::copy(path, root.join(&path[1..])).unwrap();
        }
        for applet in applets.lines().filter(|applet| *applet != "busybox") {
            symlink("busybox", root.join("bin").join(applet)).unwrap();
        }
        let store = Store::open(folder.path().join("store")).unwrap();
        let image = store.import(&root, "base").unwrap();

        let mut base = Base { folder, store, image, is_on_disk: false };
        if subject.tier() == Tier::Container
            && let Err(refusal) = subject.runner.session(base.writable()).await
        {
            assert!(refusal.to_string().contains("before Linux 6.6"), "{refusal}");
            base.is_on_disk = true;
        }
        Ok(base)
    }

    pub(crate) fn spec(&self) -> Spec {
        let spec = Spec::new().memory(128 << 20);
        if self.is_on_disk { spec.scratch_on_disk() } else { spec }
    }

    pub(crate) fn writable(&self) -> Spec {
        self.spec().image(self.image.clone()).writable_root()
    }
}

pub(crate) fn sh(script: &str) -> Command {
    Command::new("sh").args(["-c", script, "sh"]).timeout(Duration::from_secs(120))
}

pub(crate) fn request(spec: Spec, script: &str) -> Request {
    Request::from_parts(spec, sh(script))
}

/// The standard output of a script that must succeed.
pub(crate) async fn output(session: &Session, script: &str) -> String {
    let result = session.run(sh(script)).await.unwrap();
    assert!(
        result.success(),
        "{script}: {} {}{}",
        result.termination(),
        result.stdout_text(),
        result.stderr_text()
    );
    result.stdout_text().into_owned()
}

pub(crate) fn note_kinds(result: &ExecutionResult) -> Vec<&str> {
    result.notes().iter().map(|note| note.kind.as_str()).collect()
}
