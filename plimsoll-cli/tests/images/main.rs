//! `plimsoll image`, and `--image` on each tier that takes one.
#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

mod fixture;
mod mock;
mod pulls;
mod registry;
mod saves;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use fixture::{Item, file, link};
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use plimsoll::image::Store;
use plimsoll::{Plimsoll, ProcessSandbox, Sandbox, Tier};
use plimsoll_conformance::{Outcome, Subject, Suite, checks, eventually, open_folder};
use registry::Registry;
use serde_json::{Value, json};
use tar::EntryType::{Link, Symlink};
use tempfile::TempDir;

fn main() -> ExitCode {
    let add = |suite: Suite, backend: Arc<dyn Sandbox>| checks!(suite, backend.name(), backend; a_pulled_image_runs_with_its_layers_and_variables);
    let above_process = Plimsoll::built_in().into_iter().filter(|b| b.tier() > Tier::Process);
    let process: Arc<dyn Sandbox> = Arc::new(ProcessSandbox::new());
    checks!(saves::add(pulls::add(above_process.fold(Suite::new(), add))), "store", process;
        every_form_of_one_image_gives_one_digest,
        a_corrupt_or_oversized_layer_leaves_the_store_sound,
        no_layer_writes_outside_its_root,
        a_token_is_fetched_and_an_interrupted_pull_is_swept,
        two_writers_agree_and_an_image_in_use_outlives_its_name,
        the_process_tier_refuses_an_image,
        a_name_without_a_tag_stands_for_latest,
        names_that_cannot_be_read_are_not_an_empty_list,
        a_layer_may_lack_its_last_padding_but_not_its_content,
        a_folder_that_changes_during_its_import_brings_in_nothing_from_outside,
    )
    .run()
}

struct Shell {
    here: TempDir,
    store: PathBuf,
}

impl Shell {
    fn new() -> Shell {
        let here = open_folder();
        Shell { store: here.path().join("store"), here }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.here.path().join(name)
    }

    fn command(&self, arguments: &str) -> Command {
        let program = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("plimsoll");
        let mut command = Command::new(program);
        command
            .current_dir(self.here.path())
            .env("PLIMSOLL_STORE", &self.store)
            .env(
                "PATH",
                format!("{}:{}", self.here.path().display(), std::env::var("PATH").unwrap()),
            )
            .env("DOCKER_CONFIG", self.here.path());
        command.args(arguments.split(' ')).stdin(Stdio::null());
        command
    }

    fn succeeds(&self, arguments: &str) -> String {
        let done = self.command(arguments).output().unwrap();
        assert!(done.status.success(), "{arguments}: {}", String::from_utf8_lossy(&done.stderr));
        String::from_utf8(done.stdout).unwrap().trim().into()
    }

    fn fails(&self, arguments: &str, saying: &str) {
        let done = self.command(arguments).output().unwrap();
        let said = String::from_utf8_lossy(&done.stderr);
        assert!(done.status.code() == Some(125) && said.contains(saying), "{arguments}: {said}");
    }

    /// How many names, images and unfinished works the store holds.
    fn holds(&self) -> [usize; 3] {
        ["names", "images", "work"].map(|part| fs::read_dir(self.store.join(part)).unwrap().count())
    }

    fn log_in(&self, registry: &Registry) {
        let config = json!({"auths": {&registry.address: {"auth": registry::LOGIN}}});
        fs::write(self.path("config.json"), format!("\u{feff}{config}\r\n")).unwrap();
    }
}

fn layers() -> Vec<Vec<Item>> {
    let lower = ["note", "gone/deep", "opaque/old", "data/kept", "etc/own"]
        .map(|name| file(name, "lower\n"));
    let upper = vec![
        file("note", "upper\n"),
        file(".wh.gone", ""),
        file("opaque/new", ""),
        file("opaque/.wh..wh..opq", ""),
        link(Symlink, "alias", "/data"),
        file("alias/through", ""),
        link(Link, "data/hard", "note"),
    ];
    vec![[fixture::programs(), lower.into()].concat(), upper]
}

async fn a_pulled_image_runs_with_its_layers_and_variables(subject: Subject) -> Outcome {
    let mut shell = Shell::new();
    if subject.tier() == Tier::Vm {
        // That is where the guest is.
        shell.store = Store::open_default().unwrap().path().into();
    }
    let written = fixture::write(&shell.path("layout"), &layers(), true);
    let registry = Registry::serving(&shell.path("layout")).await?;
    let name = format!("{}/tools:1", registry.address);
    shell.fails(&format!("image pull {name}"), "docker login");
    shell.log_in(&registry);
    shell.fails(&format!("image pull {name}0"), "no such image");
    assert_eq!(shell.succeeds(&format!("image pull {name}")), written.digest);

    let script = "echo $FROM_IMAGE $HOME; cat /note /data/hard /etc/own layout/oci-layout; echo; \
                  ls /opaque /data; ls /gone /usr/bin/env || echo > /note || echo fixed";
    let run = format!(
        "run --json --backend {} --image {name} --ro . --cwd . -- sh -c",
        subject.backend.name()
    );
    let result: Value =
        serde_json::from_slice(&shell.command(&run).arg(script).output().unwrap().stdout).unwrap();
    let seen = "yes /sandbox/home\nupper\nupper\nlower\n{\"imageLayoutVersion\": \"1.0.0\"}\n\
                /data:\nhard\nkept\nthrough\n\n/opaque:\nnew\nfixed\n";
    assert_eq!(
        (&result["stdout"], &result["image"]),
        (&json!(seen), &json!(written.digest)),
        "{result}"
    );
    let options = shell.command(&run).arg("echo $NODE_OPTIONS").output().unwrap().stdout;
    let options: Value = serde_json::from_slice(&options).unwrap();
    assert_eq!(options["stdout"], "--max-old-space-size=768 --own\n");
    shell.succeeds(&format!("image remove {name}"));
    shell.fails(&format!("run --image {name} true"), "plimsoll image pull");
    Ok(())
}

async fn every_form_of_one_image_gives_one_digest(_: Subject) -> Outcome {
    let shell = Shell::new();
    let (layout, digest) =
        (shell.path("layout"), fixture::write(&shell.path("layout"), &layers(), false).digest);
    assert_eq!(shell.succeeds("image import layout tools"), digest);
    registry::skopeo(
        &["--all"],
        &layout,
        &format!("oci-archive:{}", shell.path("oci.tar").display()),
    )?;
    assert!(Command::new("gzip").arg(shell.path("oci.tar")).status().unwrap().success());
    assert_eq!(shell.succeeds("image import oci.tar.gz again"), digest);
    assert_eq!(shell.holds(), [2, 1, 0]);

    // Converting to Docker's form rewrites the configuration, so only the files can be compared.
    registry::skopeo(
        &[],
        &layout,
        &format!("docker-archive:{}:tools:1", shell.path("saved.tar").display()),
    )?;
    let saved = shell.succeeds("image import saved.tar saved");
    let as_folder = |digest: &str| {
        shell.succeeds(&format!("image import store/images/{}/root plain", &digest[7..]))
    };
    assert_eq!(as_folder(&saved), as_folder(&digest));

    let listed: Value = serde_json::from_str(&shell.succeeds("image list --json")).unwrap();
    assert_eq!(listed["images"][0], json!({"name": "again", "digest": digest}));
    Ok(())
}

async fn a_corrupt_or_oversized_layer_leaves_the_store_sound(_: Subject) -> Outcome {
    let shell = Shell::new();
    fs::write(shell.path("root.tar"), fixture::tar(&[file("old", "")])).unwrap();
    let before = format!("{}  tools", shell.succeeds("image import root.tar tools"));

    let written = fixture::write(&shell.path("layout"), &layers(), true);
    shell.fails("image import layout tools --max-size 100KiB", "raise --max-size");
    let mut bytes = fs::read(&written.layer_files[1]).unwrap();
    bytes[20] ^= 1;
    fs::write(&written.layer_files[1], bytes).unwrap();
    shell.fails("image import layout tools", "is corrupt");

    fixture::write(&shell.path("bomb"), &[vec![file("zeros", &"\0".repeat(8 << 20))]], false);
    shell.fails("image import bomb tools --max-size 1MiB", "raise --max-size");
    fs::write(shell.path("text"), "not an archive\n".repeat(100)).unwrap();
    shell.fails("image import text tools", "as a tar archive");
    assert_eq!((shell.succeeds("image list"), shell.holds()), (before, [1, 1, 0]));
    Ok(())
}

async fn no_layer_writes_outside_its_root(_: Subject) -> Outcome {
    let (shell, outside) = (Shell::new(), open_folder());
    let (folder, canary) = (outside.path().to_str().unwrap(), outside.path().join("canary"));
    fs::write(&canary, "kept").unwrap();
    let climbing = format!("../../../../../../..{folder}");
    for (items, refusal) in [
        (vec![file(&format!("{climbing}/canary"), "!")], Some("points outside")),
        (vec![link(Link, "hard", &format!("{climbing}/canary"))], Some("points outside")),
        (
            vec![link(Symlink, "out", folder), link(Link, "hard", "out/canary")],
            Some("No such file"),
        ),
        (
            vec![
                link(Symlink, "a", &"b/".repeat(50)),
                link(Symlink, "a/a", &"b/".repeat(50)),
                file(&format!("a/a/{}f", "b/".repeat(40)), ""),
            ],
            Some("folders deep"),
        ),
        (vec![file("sub/.wh...", "")], Some("whiteout")),
        (vec![link(Symlink, "loop", "loop"), file("loop/f", "")], Some("loop")),
        (vec![file(&format!("{folder}/canary"), "!")], None),
        (vec![link(Symlink, "out", folder), file("out/canary", "!")], None),
        (
            vec![link(Symlink, "out", &climbing), file("out/.wh.canary", ""), file("out/new", "")],
            None,
        ),
        (vec![link(Symlink, "f", canary.to_str().unwrap()), file("f", "!")], None),
    ] {
        fixture::write(&shell.path("layout"), &[items], false);
        match refusal {
            Some(saying) => shell.fails("image import layout tools", saying),
            None => drop(shell.succeeds("image import layout tools")),
        }
        assert_eq!(
            (fs::read(&canary).unwrap(), fs::read_dir(folder).unwrap().count()),
            ("kept".into(), 1)
        );
        assert_eq!(shell.holds()[2], 0);
    }
    Ok(())
}

async fn a_token_is_fetched_and_an_interrupted_pull_is_swept(_: Subject) -> Outcome {
    let (shell, stall) = (Shell::new(), Arc::new(AtomicBool::new(true)));
    let written = fixture::write(&shell.path("layout"), &layers(), true);
    let registry = Registry::serving(&shell.path("layout")).await?;
    let pull = format!("image pull {}/tools:1", registry.gate(stall.clone()));

    let mut interrupted = shell.command(&pull).spawn().unwrap();
    eventually("half a layer was sent", || !stall.load(SeqCst)).await;
    interrupted.kill().and_then(|()| interrupted.wait()).unwrap();
    assert_eq!((shell.succeeds("image list"), shell.holds()), (String::new(), [0, 0, 1]));
    assert_eq!((shell.succeeds(&pull), shell.holds()), (written.digest, [1, 1, 0]));
    Ok(())
}

async fn two_writers_agree_and_an_image_in_use_outlives_its_name(_: Subject) -> Outcome {
    let shell = Shell::new();
    fixture::write(&shell.path("layout"), &layers(), true);
    std::thread::scope(|scope| {
        for arguments in
            ["image import layout one", "image import layout one", "image import layout two"]
        {
            scope.spawn(|| shell.succeeds(arguments));
        }
    });
    assert_eq!(shell.holds(), [2, 1, 0]);

    let image = Store::open(&shell.store).unwrap().get("one").unwrap();
    ["one", "two"].iter().for_each(|name| drop(shell.succeeds(&format!("image remove {name}"))));
    assert_eq!(fs::read(image.root().join("note")).unwrap(), b"upper\n");
    drop(image);
    fs::write(shell.path("root.tar"), fixture::tar(&[file("other", "")])).unwrap();
    // A process that another check is just starting can hold the lease for a moment.
    eventually("the unused image was removed", || {
        shell.succeeds("image import root.tar other");
        shell.holds() == [1, 1, 0]
    })
    .await;
    Ok(())
}

async fn the_process_tier_refuses_an_image(_: Subject) -> Outcome {
    let shell = Shell::new();
    fixture::write(&shell.path("layout"), &layers(), true);
    shell.succeeds("image import layout tools");
    shell.fails("run --backend process --floor process --image tools true", "cannot run an image");
    Ok(())
}

async fn a_name_without_a_tag_stands_for_latest(_: Subject) -> Outcome {
    let shell = Shell::new();
    let store = Store::open(&shell.store).unwrap();
    let add = |name: &str| {
        fs::write(shell.path("root.tar"), fixture::tar(&[file("name", name)])).unwrap();
        store.import(shell.path("root.tar"), name).unwrap();
    };
    let found = |name| Some(fs::read_to_string(store.get(name).ok()?.root().join("name")).unwrap());
    ["a", "b:latest", "c", "c:latest", "d:1", "host:5000/e:latest"].into_iter().for_each(add);
    for (asked, stored) in [
        ("a:latest", Some("a")),
        ("b", Some("b:latest")),
        ("c", Some("c")),
        ("c:latest", Some("c:latest")),
        ("host:5000/e", Some("host:5000/e:latest")),
        ("a:1", None),
        ("d", None),
        ("d:1:latest", None),
    ] {
        assert_eq!(found(asked).as_deref(), stored, "{asked}");
    }
    shell.succeeds("image remove b");
    shell.succeeds("image remove c");
    assert_eq!((found("b"), found("c").as_deref()), (None, Some("c:latest")));
    Ok(())
}

async fn names_that_cannot_be_read_are_not_an_empty_list(_: Subject) -> Outcome {
    let shell = Shell::new();
    assert_eq!(shell.succeeds("image list"), "");
    fs::create_dir(&shell.store).unwrap();
    // A loop of links is an error that root gets too.
    std::os::unix::fs::symlink("names", shell.store.join("names")).unwrap();
    shell.fails("image list", "cannot list the images");
    Ok(())
}

async fn a_layer_may_lack_its_last_padding_but_not_its_content(_: Subject) -> Outcome {
    let shell = Shell::new();
    let whole = fixture::tar(&[file("first", "1"), file("last", "content")]);
    let end = 3 * 512 + "content".len();
    for length in [end, end + 100, 4 * 512, 4 * 512 + 100] {
        let digest =
            fixture::write_tars(&shell.path("layout"), &[whole[..length].into()], false).digest;
        assert_eq!(shell.succeeds("image import layout tools"), digest);
        let image = Store::open(&shell.store).unwrap().get("tools").unwrap();
        assert_eq!(fs::read(image.root().join("last")).unwrap(), b"content");
    }
    fixture::write_tars(&shell.path("layout"), &[whole[..end - 1].into()], false);
    shell.fails("image import layout tools", "cut short");

    // No digest says that a bare archive is whole.
    fs::write(shell.path("root.tar"), &whole[..512 + 100]).unwrap();
    shell.fails("image import root.tar tools", "cut short");
    Ok(())
}

async fn a_folder_that_changes_during_its_import_brings_in_nothing_from_outside(
    _: Subject,
) -> Outcome {
    let shell = Shell::new();
    for (folder, content) in [("root/sub", "public"), ("outside", "secret")] {
        fs::create_dir_all(shell.path(folder)).unwrap();
        for number in 0..20 {
            fs::write(shell.path(&format!("{folder}/{number}")), content).unwrap();
        }
    }
    std::os::unix::fs::symlink(shell.path("outside"), shell.path("link")).unwrap();
    let store = Store::open(&shell.store).unwrap();
    let (is_over, mut leaks) = (AtomicBool::new(false), 0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (sub, link) = (shell.path("root/sub"), shell.path("link"));
            while !is_over.load(SeqCst) {
                renameat2(AT_FDCWD, &sub, AT_FDCWD, &link, RenameFlags::RENAME_EXCHANGE).unwrap();
            }
        });
        // An import that meets the link fails, which is right too.
        let import = || shell.command("image import root tools").output().unwrap().status;
        for _ in (0..100).filter(|_| import().success()) {
            let image = store.get("tools").unwrap();
            let sub = image.root().join("sub");
            let is_secret =
                |n: u32| fs::read(sub.join(n.to_string())).is_ok_and(|c| c == b"secret");
            leaks += usize::from(!sub.is_symlink() && (0..20).any(is_secret));
        }
        is_over.store(true, SeqCst);
    });
    assert_eq!(leaks, 0);
    Ok(())
}
