//! The MCP tools as a coding agent uses them.

use std::fs;
use std::sync::Arc;

use plimsoll::{ContainerSandbox, Sandbox};
use plimsoll_conformance::{Outcome, Subject, Suite, checks, open_folder};
use serde_json::json;

use crate::mcp::{Client, text};
use crate::mcp_work::ok;

pub(crate) fn add(suite: Suite) -> Suite {
    let container: Arc<dyn Sandbox> = Arc::new(ContainerSandbox::new());
    checks!(suite, "mcp", container;
        a_long_file_is_read_in_parts_and_edited_whole,
        the_instructions_and_a_held_timeout_state_the_real_limits,
        each_session_gets_the_copies_and_gives_its_own_files,
        a_new_sandbox_leaves_collected_work_alone,
        text_that_is_not_shown_exactly_says_so,
        cells_and_the_shell_say_what_was_denied,
    )
}

async fn a_long_file_is_read_in_parts_and_edited_whole(subject: Subject) -> Outcome {
    let client = &mut Client::start(&subject, "a-program", "");
    ok(
        client,
        "run_command",
        json!({"command": "seq 300000 > long; chmod 750 long; seq 9000 > short"}),
    );
    let part = ok(client, "read_file", json!({"path": "long", "offset": 299_998, "limit": 2}));
    assert_eq!(
        (&part["content"], &part["next_offset"]),
        (&json!("299998\n299999\n"), &json!(300_000))
    );
    let (mut whole, mut offset) = (String::new(), json!(1));
    while !offset.is_null() {
        let mut part = ok(client, "read_file", json!({"path": "short", "offset": offset}));
        whole += part["content"].as_str().unwrap();
        offset = part["next_offset"].take();
    }
    assert_eq!(whole, (1..=9000).map(|line| format!("{line}\n")).collect::<String>());

    let cut = ok(client, "read_file", json!({"path": "long"}))["content"].take();
    for (tool, arguments, why) in [
        ("write_file", json!({"path": "long", "content": cut}), "would be lost"),
        ("edit_file", json!({"path": "long", "old": "15000", "new": ""}), "several places"),
        ("edit_file", json!({"path": "long", "old": "absent", "new": ""}), "does not have"),
    ] {
        let reply = client.call(tool, arguments);
        assert!(reply["isError"] == true && text(&reply).contains(why), "{reply}");
    }
    ok(client, "edit_file", json!({"path": "long", "old": "\n150000\n", "new": "\nhalf\n"}));
    let script = "seq 300000 | sed s/^150000$/half/ | cmp - long && stat -c %a long";
    assert_eq!(ok(client, "run_command", json!({"command": script}))["stdout"], "750\n");
    Ok(())
}

async fn the_instructions_and_a_held_timeout_state_the_real_limits(subject: Subject) -> Outcome {
    let client = &mut Client::start(
        &subject,
        "a-program",
        "--timeout 300ms --memory 200MiB --ro /usr/share --cwd /usr/share",
    );
    for told in [
        "300ms for a call",
        "200MiB of memory",
        "reads /usr/share",
        "start in /usr/share",
        "ordinary user",
        "Network: none",
    ] {
        assert!(client.instructions.contains(told), "{told}: {}", client.instructions);
    }
    let reply = client.call("run_command", json!({"command": "sleep 60", "timeout_seconds": 120}));
    assert!(text(&reply).contains("held to the operator's 300ms"), "{reply}");
    assert_eq!(reply["structuredContent"]["termination"]["kind"], "timed_out");
    Ok(())
}

async fn each_session_gets_the_copies_and_gives_its_own_files(subject: Subject) -> Outcome {
    let given = open_folder();
    fs::write(given.path().join("in"), "a").unwrap();
    let flags = format!("--copy {} --collect *.txt --into out", given.path().display());
    let client = &mut Client::start(&subject, "a-program", &flags);
    for (session, word) in [(json!(null), "b"), (json!("other"), "c"), (json!(null), "d")] {
        ok(
            client,
            "shell",
            json!({"command": format!("S+={word}; echo $(cat in)$S > a.txt"), "session": session}),
        );
    }
    let read = |name| fs::read_to_string(client.shell.here.path().join("out").join(name)).unwrap();
    assert_eq!([read("a.txt"), read("other/a.txt")], ["abd\n", "ac\n"]);
    ok(client, "reset_session", json!({"session": "other"}));
    assert_eq!(
        ok(client, "shell", json!({"command": "ls; echo $S", "session": "other"}))["stdout"],
        "in\n\n"
    );
    assert_eq!(ok(client, "shell", json!({"command": "echo $S"}))["stdout"], "bd\n");
    assert!(
        text(&client.call("list_files", json!({"session": "../a"}))).contains("letters, digits")
    );
    Ok(())
}

async fn a_new_sandbox_leaves_collected_work_alone(subject: Subject) -> Outcome {
    let given = open_folder();
    fs::write(given.path().join("a.txt"), "orig").unwrap();
    let flags = format!("--copy {} --collect *.txt --into out", given.path().display());
    let client = &mut Client::start(&subject, "a-program", &flags);
    ok(client, "edit_file", json!({"path": "a.txt", "old": "orig", "new": "work"}));
    ok(client, "reset_session", json!({}));
    assert_eq!(ok(client, "shell", json!({"command": "cat a.txt"}))["stdout"], "orig");
    assert_eq!(fs::read_to_string(client.shell.here.path().join("out/a.txt")).unwrap(), "work");
    Ok(())
}

async fn text_that_is_not_shown_exactly_says_so(subject: Subject) -> Outcome {
    let client = &mut Client::start(&subject, "a-program", "");
    ok(client, "shell", json!({"command": r"printf 'caf\351\n' > latin; echo café > utf8"}));
    for offset in [json!(null), json!(1)] {
        for (path, is_warned) in [("latin", true), ("utf8", false)] {
            let reply = client.call("read_file", json!({"path": path, "offset": offset}));
            assert_eq!(text(&reply).contains("not UTF-8"), is_warned, "{reply}");
        }
    }
    Ok(())
}

async fn cells_and_the_shell_say_what_was_denied(subject: Subject) -> Outcome {
    let client = &mut Client::start(&subject, "a-program", "--explain");
    for _ in 0..2 {
        for (tool, arguments) in [
            ("run_code", json!({"code": "open('/srv/absent/a')"})),
            ("shell", json!({"command": "cat /srv/absent/a"})),
        ] {
            let reply = client.call(tool, arguments);
            assert!(text(&reply).contains("whether or not the host has it"), "{reply}");
        }
        assert_eq!(
            client.call("run_code", json!({"code": "1 / 0"}))["structuredContent"]["result_notes"],
            json!([])
        );
    }
    let reply =
        client.call("run_code", json!({"code": "from IPython.display import SVG\nSVG('<svg/>')"}));
    assert_eq!(
        (&reply["content"][1]["resource"]["mimeType"], &reply["content"][1]["resource"]["text"]),
        (&json!("image/svg+xml"), &json!("<svg/>"))
    );
    Ok(())
}
