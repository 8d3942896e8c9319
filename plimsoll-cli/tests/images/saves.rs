//! `--save-image`, `--snapshot`, and the store when the caller dies or the disk fills.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use plimsoll::image::Store;
use plimsoll::{ContainerSandbox, Sandbox};
use plimsoll_conformance::{Outcome, Skip, Subject, Suite, checks};
use serde_json::{Value, json};

use crate::{Shell, fixture};

/// It works on kernels that have no overlay in memory too.
const ROOT: &str = "--image base --writable-root --scratch-on-disk";
/// About 6 MB, with nothing but a shell and `cat`.
const FILL: &str = "for n in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20; do cat /bin/ls /bin/ls > /file-$n; done";

pub(crate) fn add(suite: Suite) -> Suite {
    let container: Arc<dyn Sandbox> = Arc::new(ContainerSandbox::new());
    checks!(suite, "saves", container;
        the_command_saves_exports_and_says_when_it_has_not,
        a_model_gets_copies_and_root_only_with_leave,
        a_caller_that_is_killed_at_any_moment_leaves_the_store_whole,
        a_full_disk_leaves_the_store_whole,
    )
}

fn with_base() -> Shell {
    let shell = Shell::new();
    fixture::write(&shell.path("layout"), &[fixture::programs()], false);
    shell.succeeds("image import layout base");
    fs::write(shell.path("fill"), FILL).unwrap();
    shell
}

struct Server(Child, BufReader<std::process::ChildStdout>);

impl Server {
    fn start(mut command: Command) -> Server {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut server = Server(child, replies);
        let client = json!({"name": "a-program", "version": "1"});
        server.send(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
        );
        server.receive();
        server
    }

    fn send(&mut self, method: &str, params: Value) {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        writeln!(self.0.stdin.as_mut().unwrap(), "{request}").unwrap();
    }

    fn receive(&mut self) -> Value {
        let mut line = String::new();
        self.1.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.send("tools/call", json!({"name": tool, "arguments": arguments}));
        self.receive()
    }

    fn ok(&mut self, tool: &str, arguments: Value) -> Value {
        let mut reply = self.call(tool, arguments);
        assert_eq!(reply["result"]["isError"], false, "{tool}: {reply}");
        reply["result"]["structuredContent"].take()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes its input first, which ends it.
        self.0.wait().unwrap();
    }
}

async fn the_command_saves_exports_and_says_when_it_has_not(_: Subject) -> Outcome {
    let shell = with_base();
    let result: Value = serde_json::from_str(
        &shell.succeeds(&format!("run {ROOT} --copy fill --save-image saved --json sh fill")),
    )
    .unwrap();
    let listed: Value = serde_json::from_str(&shell.succeeds("image list --json")).unwrap();
    assert_eq!(
        listed["images"][1],
        json!({"name": "saved", "digest": result["saved_image"], "parent": result["image"]})
    );
    shell.succeeds("image export saved saved.tar");
    shell.succeeds("image import saved.tar again");
    assert_eq!(shell.succeeds("run --image again ls /file-20"), "/file-20");

    shell.fails(&format!("run {ROOT} --save-image odd sh -c >/.wh.bin"), "was not saved");
    shell.fails("run --save-image odd ls", "--image");
    shell.fails("run --snapshot 12345678 ls", "snapshot list");
    shell.fails("image export saved missing/saved.tar", "cannot export");
    Ok(())
}

async fn a_model_gets_copies_and_root_only_with_leave(_: Subject) -> Outcome {
    let shell = with_base();
    let mut plain = Server::start(shell.command("mcp --image base --user nobody"));
    for tool in ["take_snapshot", "fork_session", "save_image"] {
        assert!(plain.call(tool, json!({}))["error"].is_object(), "{tool}");
    }
    assert_eq!(
        plain.call("shell", json!({"command": ":", "user": "root"}))["result"]["isError"],
        true
    );

    let server = &mut Server::start(
        shell.command(&format!("mcp {ROOT} --allow-snapshots --allow-forks --save-image saved")),
    );
    let read = |server: &mut Server| {
        server.ok("run_command", json!({"command": "cat /note"}))["stdout"].take()
    };
    server.ok("shell", json!({"command": "echo $USER > /note", "user": "root"}));
    let snapshot = server.ok("take_snapshot", json!({}))["snapshot"].take();
    let forked = server.ok("fork_session", json!({}));
    server.ok("write_file", json!({"path": "/note", "content": "later", "user": "root"}));
    server.ok("switch_session", json!({"fork": forked["fork"]}));
    assert_eq!((read(server), &forked["memory"]), (json!("root\n"), &json!(false)));
    server.ok("switch_session", json!({"fork": forked["parent"], "close": true}));
    server.ok("save_image", json!({}));
    server.ok("restore_snapshot", json!({"snapshot": snapshot}));
    assert_eq!(read(server), "root\n");

    assert_eq!(shell.succeeds("run --image saved cat /note"), "later");
    let id = snapshot.as_str().unwrap();
    assert_eq!(shell.succeeds(&format!("run --snapshot {id} --scratch-on-disk cat /note")), "root");
    assert!(shell.succeeds("snapshot list").starts_with(id));
    shell.succeeds(&format!("snapshot remove {}", id[7..15].to_uppercase()));
    assert_eq!(shell.succeeds("snapshot list --json"), r#"{"snapshots":[],"version":1}"#);
    Ok(())
}

async fn a_caller_that_is_killed_at_any_moment_leaves_the_store_whole(_: Subject) -> Outcome {
    const MOMENTS: u32 = 12;
    let shell = with_base();
    for tool in ["save_image", "take_snapshot"] {
        let mut whole = Duration::ZERO;
        for moment in (0..=MOMENTS).rev() {
            let mut server = Server::start(
                shell
                    .command(&format!("mcp {ROOT} --allow-snapshots --save-image {tool}-{moment}")),
            );
            server.ok("run_command", json!({"command": format!("{FILL}; echo {moment} > /last")}));
            let began = Instant::now();
            server.send("tools/call", json!({"name": tool, "arguments": {}}));
            // The first one runs to its end, and shows how long that takes.
            if moment == MOMENTS {
                server.receive();
                whole = began.elapsed();
            } else {
                std::thread::sleep(whole * moment / (MOMENTS - 2));
            }
            server.0.kill().unwrap();
        }
    }
    assert_whole(&shell);
    let store = Store::open(&shell.store).unwrap();
    let kept = [store.list().unwrap().len() - 1, store.snapshots().unwrap().len()];
    assert!(kept.iter().all(|count| (1..=MOMENTS as usize).contains(count)), "{kept:?}");
    Ok(())
}

/// Whatever the store lists is complete, and its next writer leaves no work behind.
fn assert_whole(shell: &Shell) {
    let store = Store::open(&shell.store).unwrap();
    let images =
        store.list().unwrap().into_iter().skip(1).map(|listed| format!("--image {}", listed.name));
    let snapshots =
        store.snapshots().unwrap().into_iter().map(|listed| format!("--snapshot {}", listed.id));
    for start in images.chain(snapshots) {
        assert_eq!(
            shell.succeeds(&format!("run {start} --scratch-on-disk ls /file-9 /last")),
            "/file-9\n/last"
        );
    }
    shell.succeeds("image import layout base");
    let [names, images, work] = shell.holds();
    assert_eq!((names, work), (images, 0));
}

async fn a_full_disk_leaves_the_store_whole(_: Subject) -> Outcome {
    // The store is on a small tmpfs of this check's own, and is copied out afterwards.
    let (shell, program) = (with_base(), Shell::new().command("").get_program().to_owned());
    let script = r#"mkdir small && mount -t tmpfs -o size=9m none small && cp -R store/. small || exit
        PLIMSOLL_STORE=$PWD/small "$0" "$@"; rm -r store; cp -R small store"#;
    let mut command = Command::new("unshare");
    command.current_dir(shell.here.path()).args(if plimsoll_conformance::is_root() {
        &["-m"][..]
    } else {
        &["-mc", "--keep-caps"]
    });
    if !Command::new("unshare")
        .args(command.get_args())
        .arg("true")
        .status()
        .is_ok_and(|status| status.success())
    {
        return Err(Skip("this user cannot have mounts of its own".into()));
    }
    command
        .args(["sh", "-c", script])
        .arg(program)
        .args(format!("mcp {ROOT} --allow-snapshots --save-image saved").split(' '));
    let mut server = Server::start(command);
    server.ok("run_command", json!({"command": format!("{FILL}; cat /file-* > /last")}));
    for tool in ["save_image", "take_snapshot"] {
        let reply = server.call(tool, json!({}));
        assert!(
            reply["result"]["isError"] == true && reply.to_string().contains("No space left"),
            "{reply}"
        );
    }
    server.ok("run_command", json!({"command": "for file in /file-* /last; do : > $file; done"}));
    server.ok("save_image", json!({}));
    drop(server);
    assert_whole(&shell);
    assert_eq!(shell.holds(), [2, 2, 0]);
    Ok(())
}
