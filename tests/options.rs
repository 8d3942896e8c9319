//! The written form of a spec and a command.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::time::Duration;

use plimsoll::options::{CommandOptions, SpecOptions};
use plimsoll::{Danger, Spec, Tier};
use serde_json::{from_value, json, to_value};

#[test]
fn each_key_gives_what_its_method_does_and_reads_back() {
    let options: SpecOptions = from_value(json!({
        "floor": "kernel", "class": "reports", "ro": ["a"], "rw": ["b"], "hide": [".env*"], "python": ".venv",
        "env": {"A": "b=c"}, "cwd": "/", "danger": ["host-tmp"], "memory": "512MiB", "disk": 1_000_000,
        "tasks": 9, "cpu_time": 1.5, "cpus": 0.5, "idle_timeout": "5m", "lifetime": 3600,
    }))
    .unwrap();
    let expected =
        Spec::new().floor(Tier::Kernel).class("reports").read_only("a").writable("b").hide(".env*");
    let expected = expected
        .python(".venv")
        .env("A", "b=c")
        .cwd("/")
        .danger(Danger::HOST_TMP)
        .memory(512 << 20);
    let expected =
        expected.disk(1_000_000).tasks(9).cpu_time(Duration::from_millis(1500)).cpus(0.5);
    let expected =
        expected.idle_timeout(Duration::from_secs(300)).lifetime(Duration::from_secs(3600));
    assert_eq!(options.spec().unwrap(), expected);
    assert_eq!(from_value::<SpecOptions>(to_value(&options).unwrap()).unwrap(), options);

    let options: CommandOptions =
        from_value(json!({"timeout": "2s", "cwd": "sub", "merge_stderr": true})).unwrap();
    let command = options.command(["ls", "-l"]);
    assert_eq!((command.get_argv().len(), command.get_timeout().as_secs()), (2, 2));
    assert!(command.get_merge_stderr() && command.get_cwd() == Some("sub".as_ref()));
}

#[test]
fn a_mistake_is_named() {
    for (written, named) in [
        (json!({"memmory": 1}), "memmory"),
        (json!({"memory": "lots"}), "such as 512MiB"),
        (json!({"cpu_time": -1}), "such as 500ms"),
    ] {
        let error = from_value::<SpecOptions>(written).unwrap_err().to_string();
        assert!(error.contains(named), "{error}");
    }
}
