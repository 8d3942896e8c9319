//! `--toolchain`, with installations that are laid out as their managers lay them out.

use std::process::Command;
use std::sync::Arc;

use plimsoll::{ContainerSandbox, Sandbox};
use plimsoll_conformance::{Outcome, Skip, Subject, Suite, checks};

use crate::project::{at_home, on_host};
use crate::shell::{Shell, finish};

/// Each program prints its own path. Every credential is `sesame`.
const SETUP: &str = r#"
mkdir home; cd home
program() { mkdir -p "${1%/*}"; printf '#!/bin/sh\necho %s\n' "${2:-$1}" > "$1"; chmod +x "$1"; }
file() { mkdir -p "$(dirname "$1")"; echo "$2" > "$1"; }
program .cargo/bin/cargo; file .rustup/toolchains/stable/lib/std std; file .cargo/registry/cache/a cached
file .cargo/credentials.toml sesame; file .cargo/config.toml 'token = "sesame"'
for version in v9.1.0 v20.2.0 v20.11.0 v22.0.0; do program .nvm/versions/node/$version/bin/node; done
file .nvm/alias/default 20; file .npm/_cacache/a cached; file .npmrc sesame; file .npm/_logs/a sesame
program .pyenv/versions/3.9/bin/python3; file .pyenv/versions/3.9/lib/python3.9/os.py ''
program .pyenv/shims/python3 "$PWD/.pyenv/versions/3.9/bin/python3"; file .pypirc sesame
program sdk/go/bin/go "$PWD/sdk/go; echo $PWD/go/pkg/mod"; file go/pkg/mod/a cached; file .netrc sesame
program jdk/bin/java; file .m2/repository/a cached; file .m2/settings.xml sesame
"#;

pub(crate) fn add(suite: Suite) -> Suite {
    let container: Arc<dyn Sandbox> = Arc::new(ContainerSandbox::new());
    checks!(suite, "toolchains", container;
        each_comes_with_its_cache_and_without_its_credentials, the_callers_real_cargo_runs)
}

async fn the_callers_real_cargo_runs(subject: Subject) -> Outcome {
    if !Command::new("cargo").arg("--version").output().is_ok_and(|ran| ran.status.success()) {
        return Err(Skip("the caller has no cargo".into()));
    }
    let script = "cargo new --quiet --vcs none /tmp/a && cd /tmp/a && cargo run --quiet";
    let ran = finish(&mut Shell::new(&subject).command("--toolchain rust --timeout 2m", script));
    assert_eq!(ran.stdout, "Hello, world!\n", "{}", ran.stderr);
    Ok(())
}

async fn each_comes_with_its_cache_and_without_its_credentials(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    on_host(&shell, SETUP);
    let home = shell.here.path().join("home").display().to_string();
    let run = |flags: &str, bin: &str, script: &str| {
        let mut command = shell.command(flags, &format!("{script}; ! grep -r sesame {home}"));
        command
            .env_clear()
            .env("PLIMSOLL_STATE_DIR", shell.state.path())
            .env("PATH", format!("{home}/{bin}"));
        finish(at_home(&shell, &mut command))
    };
    for (name, bin, script, expected) in [
        (
            "rust",
            "none",
            "cargo; cat $CARGO_HOME/registry/cache/a $RUSTUP_HOME/*/*/lib/std",
            ".cargo/bin/cargo\ncached\nstd\n",
        ),
        (
            "node",
            "none",
            "node; cat $npm_config_cache/_cacache/a",
            ".nvm/versions/node/v20.11.0/bin/node\ncached\n",
        ),
        ("python", ".pyenv/shims", "python3", ".pyenv/versions/3.9/bin/python3\n"),
        (
            "go",
            "sdk/go/bin",
            "go > /dev/null && cat $GOMODCACHE/a; touch $GOMODCACHE/b && echo written",
            "cached\n",
        ),
        ("java", "jdk/bin", "java; cat ${MAVEN_OPTS#*=}/a", "jdk/bin/java\ncached\n"),
    ] {
        let ran = run(&format!("--toolchain {name}"), bin, script);
        assert_eq!((ran.status, &*ran.stdout), (0, expected), "{}", ran.stderr);
        assert!(
            ran.stderr.contains(&format!("the {name} toolchain is \"{home}")),
            "{}",
            ran.stderr
        );
    }
    assert_eq!(
        run("--toolchain rust --allow-host a.test", "none", "echo $CARGO_HOME$CARGO_NET_OFFLINE")
            .stdout,
        "\n"
    );
    for (flags, why) in [("--toolchain go", "finds no go"), ("--toolchain cobol", "use rust, node")]
    {
        let ran = run(flags, "none", "true");
        assert!(ran.status == 125 && ran.stderr.contains(why), "{}", ran.stderr);
    }
    Ok(())
}
