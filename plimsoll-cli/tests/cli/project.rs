//! `--project`, and the smaller flags that a day's work needs.

use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use plimsoll::{ContainerSandbox, Plimsoll, Sandbox, Spec};
use plimsoll_conformance::{Outcome, Skip, Subject, Suite, checks, eventually};

use crate::shell::{Ran, Shell, finish};

const SETUP: &str = r#"
mkdir home
printf '[user]\nname = Ada "L"\nemail = ada@home.test\n[includeIf "gitdir:**/app/"]\npath = work\n' > home/.gitconfig
printf '[user]\nemail = ada@work.test\n' > home/work
git init -q app; cd app; mkdir -p api tests .vscode
echo 1 > code; echo sample > .env.example; echo fixture > tests/server.key; git add .; git commit -qm first
echo sesame | tee .env api/.env.local api/server.pem > /dev/null
"#;

pub(crate) fn add(suite: Suite) -> Suite {
    let suite = Plimsoll::built_in().into_iter().fold(suite, |suite, backend| {
        checks!(suite, &format!("{}::project", backend.name()), backend;
            it_takes_a_commit_and_keeps_what_the_host_runs,
            a_linked_worktree_takes_a_commit,
        )
    });
    let container: Arc<dyn Sandbox> = Arc::new(ContainerSandbox::new());
    checks!(suite, "project", container;
        nothing_in_it_adds_access,
        a_link_from_an_earlier_run_reveals_no_secret,
        the_work_tree_cannot_be_made_a_bare_repository,
        no_redirect_outlasts_a_session_that_expires_or_is_dropped,
        other_worktrees_and_configured_hooks_are_kept,
        a_denial_and_a_subfolder_are_explained,
        a_class_can_be_a_project,
        variables_timeouts_and_a_lone_backend,
    )
}

/// Runs a script on the host, with a home folder of its own.
pub(crate) fn on_host(shell: &Shell, script: &str) -> String {
    let ran = finish(at_home(
        shell,
        Command::new("sh").args(["-ec", script]).current_dir(shell.here.path()),
    ));
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    ran.stdout
}

pub(crate) fn at_home<'a>(shell: &Shell, command: &'a mut Command) -> &'a mut Command {
    for name in ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_CONFIG_GLOBAL", "XDG_CONFIG_HOME"] {
        command.env_remove(name);
    }
    command.env("HOME", shell.here.path().join("home"))
}

fn run(shell: &Shell, flags: &str, script: &str) -> Ran {
    finish(at_home(shell, &mut shell.command(flags, script)))
}

async fn prepare(subject: &Subject) -> Result<Shell, Skip> {
    subject.needs_programs(&["git"]).await?;
    let shell = Shell::new(subject);
    on_host(&shell, SETUP);
    Ok(shell)
}

async fn it_takes_a_commit_and_keeps_what_the_host_runs(subject: Subject) -> Outcome {
    let shell = prepare(&subject).await?;
    let script = "cat .env api/.env.local api/server.pem .env.example tests/server.key; echo 2 > code; git add -A; git commit -qm second
        for try in 'touch .git/hooks/pre-commit' 'git config core.fsmonitor x' 'mv .git old' 'mv .git/hooks old' 'touch .vscode/tasks.json'; do
            ! $try 2> /dev/null || echo $try
        done
        echo ../evil > .git/commondir";
    let ran = run(&shell, "--project app", script);
    assert_eq!((ran.status, &*ran.stdout), (0, "sample\nfixture\n"), "{}", ran.stderr);
    for told in
        ["timeout of 30m", "ada@work.test", ".git/hooks", "api/server.pem", "It was removed"]
    {
        assert!(ran.stderr.contains(told), "{told}: {}", ran.stderr);
    }
    let log = on_host(&shell, "cd app; git log -1 --format='%an %ae' --name-only; cat .env");
    assert_eq!(log, "Ada L ada@work.test\n\ncode\nsesame\n");

    on_host(&shell, "git -C app config user.email own@repo.test");
    let ran = run(&shell, "--project app --ro app/.env", "cat .env; git config user.email");
    assert_eq!(ran.stdout, "sesame\nown@repo.test\n");
    Ok(())
}

async fn a_linked_worktree_takes_a_commit(subject: Subject) -> Outcome {
    let shell = prepare(&subject).await?;
    on_host(&shell, "git -C app worktree add -q ../side");
    let script = "echo 2 > code && git commit -qam second && ! cat ../app/code && for file in .git \
                  ../app/.git/hooks/new ../app/.git/config ../app/.git/worktrees/side/commondir; do ! touch $file || exit 1; done";
    let ran = run(&shell, "--project side", script);
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    assert_eq!(on_host(&shell, "git -C app log -1 --format=%s side"), "second\n");
    Ok(())
}

async fn nothing_in_it_adds_access(subject: Subject) -> Outcome {
    let shell = prepare(&subject).await?;
    on_host(&shell, "git -C app worktree add -q ../side; mkdir forged linked plain plain/bin; cp side/.git forged
        ln -s ../app/.git linked; ln -s ../home plain/.vscode
        printf '#!/bin/sh\ntouch \"$0.ran\"\n' > plain/bin/git; chmod +x plain/bin/git");
    for (project, why) in [
        ("forged", "linked worktree"),
        ("linked", "symbolic link"),
        ("home", "home folder"),
        ("app/code", "is a file"),
        ("absent", "no such"),
    ] {
        let ran = run(&shell, &format!("--project {project}"), "echo ran");
        assert!(ran.status == 125 && ran.stderr.contains(why), "{project}: {}", ran.stderr);
    }
    let bin = shell.here.path().join("plain/bin");
    let mut command = shell.command("--project plain", "cat .vscode/work");
    let ran = finish(
        at_home(&shell, &mut command).env("PATH", format!("{}:/usr/bin:/bin", bin.display())),
    );
    assert!(ran.status == 1 && !bin.join("git.ran").exists(), "{}", ran.stderr);

    // A linked worktree can write to its repository.
    on_host(&shell, "cp -R plain/bin app/.git/objects");
    let bin = shell.here.path().join("app/.git/objects/bin");
    let mut command = shell.command("--project side", "true");
    let ran = finish(
        at_home(&shell, &mut command).env("PATH", format!("{}:/usr/bin:/bin", bin.display())),
    );
    assert!(ran.status == 0 && !bin.join("git.ran").exists(), "{}", ran.stderr);
    Ok(())
}

async fn a_link_from_an_earlier_run_reveals_no_secret(subject: Subject) -> Outcome {
    let shell = prepare(&subject).await?;
    on_host(&shell, "mkdir app/.aws; echo sesame > app/.aws/credentials");
    assert_eq!(
        run(&shell, "--project app", "ln -s .aws/credentials .envrc; ln -s .env .idea").status,
        0
    );
    let ran = run(&shell, "--project app", "cat .envrc .aws/credentials .idea; echo tried");
    assert_eq!(ran.stdout, "tried\n");
    Ok(())
}

async fn the_work_tree_cannot_be_made_a_bare_repository(subject: Subject) -> Outcome {
    let shell = prepare(&subject).await?;
    let script = "mkdir objects refs; mv .git/HEAD .; git config -f config own.key planted; git config own.key";
    let ran = run(&shell, "--project app", script);
    assert!(ran.stdout == "planted\n" && ran.stderr.contains("It was removed"), "{}", ran.stderr);
    assert_eq!(on_host(&shell, "git -C app config own.key || true"), "");
    Ok(())
}

async fn no_redirect_outlasts_a_session_that_expires_or_is_dropped(subject: Subject) -> Outcome {
    let shell = prepare(&subject).await?;
    let redirect = shell.here.path().join("app/.git/commondir");
    let spec = Spec::new().project(shell.here.path().join("app"));
    for expires in [true, false] {
        let idle = Duration::from_secs(if expires { 2 } else { 600 });
        let session = subject.session(spec.clone().idle_timeout(idle)).await;
        // As a daemon would, after the last command.
        fs::write(&redirect, "../evil").unwrap();
        let _kept = expires.then_some(session);
        eventually("it was removed", || !redirect.exists()).await;
    }
    Ok(())
}

async fn other_worktrees_and_configured_hooks_are_kept(subject: Subject) -> Outcome {
    let shell = prepare(&subject).await?;
    on_host(&shell, "cd app; git worktree add -q ../side; git worktree add -q inner; echo 2 > ../side/code; git -C ../side add code
        mkdir -p tools/hooks; touch tools/hooks/a more; git config include.path ../shared
        printf '[core]\nhooksPath = tools/hooks\n[include]\npath = more\n' > shared");
    let script = "git worktree prune; git -C inner commit --allow-empty -qm inner && echo committed
        for try in 'rm .git/worktrees/side/index' 'touch tools/hooks/a' 'mv tools old' 'touch shared' 'touch more'; do
            ! $try || echo $try
        done";
    let ran = run(&shell, "--project app", script);
    assert_eq!(ran.stdout, "committed\n", "{}", ran.stderr);
    assert_eq!(on_host(&shell, "git -C side status --short"), "M  code\n");
    Ok(())
}

async fn a_denial_and_a_subfolder_are_explained(subject: Subject) -> Outcome {
    let shell = prepare(&subject).await?;
    for (flags, script, told) in [
        ("--explain --project app", "git config a.b c", ".git/config\" is read-only"),
        ("--explain --project app", "rm .env", ".env\" is hidden"),
        ("--project app/api", "git status", "give --project the repository's top"),
    ] {
        let ran = run(&shell, flags, script);
        assert!(ran.status != 0 && ran.stderr.contains(told), "{script}: {}", ran.stderr);
    }
    Ok(())
}

async fn a_class_can_be_a_project(subject: Subject) -> Outcome {
    subject.needs_programs(&["node"]).await?;
    let shell = prepare(&subject).await?;
    let class = "version = 1\n[class.work]\nfloor = 'container'\nrequire_acceptance = true\nproject = 'app'\ncwd = 'app/api'\n\
                 toolchains = ['Node']\nenv = { MODE = 'ci', JOBS = 2 }\nexplain = false\n";
    fs::write(shell.here.path().join("policy.toml"), class).unwrap();
    let accepted = finish(
        at_home(&shell, &mut shell.bare("accept --policy policy.toml --backend container"))
            .env("MODE", "ci"),
    );
    assert_eq!(accepted.status, 0, "{}{}", accepted.stdout, accepted.stderr);
    let work =
        |flags, script| run(&shell, &format!("--policy policy.toml --class work {flags}"), script);
    let ran = work(
        "--timeout 30m --env JOBS=4",
        "echo ${PWD##*/} $MODE $JOBS $npm_config_offline; cat .env.local",
    );
    assert_eq!(ran.stdout, "api ci 4 true\n", "{}", ran.stderr);
    assert_eq!(work("--project app --toolchain node", "true").status, 0);
    for flags in
        ["--timeout none", "--rw app/.git/hooks", "--ro app/.env", "--project side", "--explain"]
    {
        fs::create_dir_all(shell.here.path().join("side")).unwrap();
        let ran = work(flags, "true");
        assert!(
            ran.status == 125 && ran.stderr.contains("does not allow"),
            "{flags}: {}",
            ran.stderr
        );
    }
    fs::write(
        shell.here.path().join("app/policy.toml"),
        "version = 1\n[class.a]\nfloor = 'container'\nproject = '.'",
    )
    .unwrap();
    assert!(
        finish(&mut shell.bare("policy check app/policy.toml")).stderr.contains("could change")
    );
    Ok(())
}

async fn variables_timeouts_and_a_lone_backend(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let ran = finish(
        shell
            .command("--env PASSED --timeout None", "echo $PASSED $KEPT")
            .env("PASSED", "a=b")
            .env("KEPT", "c"),
    );
    assert_eq!((ran.status, &*ran.stdout), (0, "a=b\n"));
    assert!(shell.run("--env UNSET_HERE", "true").stderr.contains("is not set"));
    assert!(
        finish(&mut shell.bare("run --backend process -- true"))
            .stderr
            .contains("add --floor process")
    );
    Ok(())
}
