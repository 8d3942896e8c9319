//! The MCP tools for a lasting shell, input, ports and files.

use std::sync::Arc;

use plimsoll::{ContainerSandbox, Sandbox};
use plimsoll_conformance::{Outcome, Subject, Suite, checks};
use serde_json::{Value, json};

use crate::mcp::{Client, text};
use crate::publish::get;

pub(crate) fn add(suite: Suite) -> Suite {
    let container: Arc<dyn Sandbox> = Arc::new(ContainerSandbox::new());
    checks!(suite, "mcp", container;
        the_shell_keeps_its_state,
        a_job_takes_input_and_shows_its_screen,
        input_that_cannot_be_sent_costs_no_session,
        a_port_is_published_only_with_leave,
        files_need_no_program,
    )
}

/// The fields of a reply that must be no error.
pub(crate) fn ok(client: &mut Client, tool: &str, arguments: Value) -> Value {
    let mut reply = client.call(tool, arguments);
    assert_eq!(reply["isError"], false, "{reply}");
    reply["structuredContent"].take()
}

async fn the_shell_keeps_its_state(subject: Subject) -> Outcome {
    let client = &mut Client::start(&subject, "a-program", "");
    let failed = client.call("shell", json!({"command": "cd /tmp; export A=1; exit 3"}));
    assert!(failed["isError"] == true && failed["structuredContent"]["termination"]["code"] == 3);
    assert_eq!(ok(client, "shell", json!({"command": "echo $PWD $A"}))["stdout"], "/tmp 1\n");
    Ok(())
}

async fn a_job_takes_input_and_shows_its_screen(subject: Subject) -> Outcome {
    let client = &mut Client::start(&subject, "a-program", "");
    let job =
        ok(client, "run_command", json!({"command": "python3 -q", "tty": true}))["job"].take();
    ok(client, "check_job", json!({"job": job, "wait_for_output": ">>> "}));
    let answer = ok(
        client,
        "send_input",
        json!({"job": job, "text": "6 * 7\n", "wait_for_output": r"42\s+>>> "}),
    );
    assert_eq!(answer["screen"], ">>> 6 * 7\n42\n>>>");

    let job = ok(client, "run_command", json!({"command": "sort", "keep_stdin_open": true}))["job"]
        .take();
    let sorted = ok(
        client,
        "send_input",
        json!({"job": job, "text": "b\na\n", "close_stdin": true, "wait_for_output": "b"}),
    );
    assert_eq!(sorted["stdout"], "a\nb\n");
    Ok(())
}

async fn input_that_cannot_be_sent_costs_no_session(subject: Subject) -> Outcome {
    let client = &mut Client::start(&subject, "a-program", "");
    let job = ok(client, "run_command", json!({"command": "sleep 600", "background": true}))["job"]
        .take();
    let failures = [
        ("send_input", json!({"job": job, "text": "x"}), "`tty` or `keep_stdin_open`"),
        ("send_input", json!({"job": job, "wait_for_output": "("}), "no regular expression"),
        (
            "check_job",
            json!({"job": job, "wait_for_output": "x", "timeout_seconds": 0.05}),
            "runs on",
        ),
    ];
    for (tool, arguments, why) in failures {
        let reply = client.call(tool, arguments);
        assert!(reply["isError"] == true && text(&reply).contains(why), "{reply}");
    }
    assert_eq!(ok(client, "check_job", json!({"job": job}))["running"], true);
    Ok(())
}

async fn a_port_is_published_only_with_leave(subject: Subject) -> Outcome {
    let offers = |client: &mut Client| {
        client.request("tools/list", json!({})).to_string().contains("publish_port")
    };
    let client = &mut Client::start(&subject, "a-program", "");
    assert!(!offers(client) && client.call("publish_port", json!({"port": 8000})).is_null());

    let client = &mut Client::start(&subject, "a-program", "--allow-publish");
    assert!(offers(client));
    ok(client, "write_file", json!({"path": "index.html", "content": "hello"}));
    let server = json!({"command": "python3 -m http.server", "background": true});
    let job = ok(client, "run_command", server)["job"].take();
    ok(client, "check_job", json!({"job": job, "wait_for_port": 8000}));
    let address = ok(client, "publish_port", json!({"port": 8000}))["address"].take();
    assert_eq!(get(address.as_str().unwrap()), "hello");
    assert_eq!(ok(client, "publish_port", json!({"port": 8000}))["address"], address);
    Ok(())
}

async fn files_need_no_program(subject: Subject) -> Outcome {
    let client = &mut Client::start(&subject, "a-program", "--env PATH=/nowhere");
    ok(client, "write_file", json!({"path": "/var/tmp/new/file", "content": "text"}));
    assert_eq!(ok(client, "read_file", json!({"path": "/var/tmp/new/file"}))["content"], "text");
    assert_eq!(
        ok(client, "list_files", json!({"path": "/var/tmp/new"}))["stdout"],
        "0644 4 file\n"
    );
    assert!(
        text(&client.call("write_file", json!({"path": "~/a", "content": ""}))).contains("$HOME")
    );
    for (path, cause) in [("missing", "not_found"), ("/tmp", "is_a_directory")] {
        let reply = client.call("read_file", json!({"path": path}));
        assert!(
            reply["isError"] == true && reply["structuredContent"]["cause"] == cause,
            "{reply}"
        );
    }
    Ok(())
}
