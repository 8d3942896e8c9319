//! `plimsoll shell` and `run --tty`, at a real terminal.

use std::process::Command;
use std::time::{Duration, Instant};

use plimsoll::{Plimsoll, Tier};
use plimsoll_conformance::{Outcome, Skip, Subject, Suite, checks};

use crate::shell::{Shell, finish};

pub(crate) fn add(suite: Suite) -> Suite {
    let backends = Plimsoll::built_in().into_iter().filter(|backend| backend.tier() < Tier::Vm);
    backends.fold(suite, |suite, backend| {
        checks!(suite, format!("tmux::{}", backend.name()), backend;
            a_person_can_work_in_the_shell,
            the_terminal_is_guarded_and_restored_however_the_run_ends,
            without_a_terminal_the_shell_reads_a_script,
        )
    })
}

/// A tmux server of the test's own, with one window that runs the host's bash.
struct Tmux {
    shell: Shell,
}

impl Tmux {
    fn start(subject: &Subject) -> Result<Tmux, Skip> {
        Command::new("tmux").arg("-V").output().map_err(|_| Skip::for_lack_of("tmux"))?;
        let tmux = Tmux { shell: Shell::new(subject) };
        let bash = "PS1='host> ' exec bash --norc +o history";
        tmux.ask(&["new-session", "-d", "-x", "100", "-y", "30", bash]);
        tmux.ask(&["set-option", "-s", "set-clipboard", "on"]);
        tmux.sees("host>");
        Ok(tmux)
    }

    fn command(&self) -> Command {
        let mut command = Command::new("tmux");
        command.args(["-f", "/dev/null", "-S"]).arg(self.shell.here.path().join("socket"));
        command.current_dir(self.shell.here.path()).env_remove("TMUX").env("SHELL", "/bin/sh");
        command
            .env("PLIMSOLL_STATE_DIR", self.shell.state.path())
            .env("PLIMSOLL", Shell::program());
        command
    }

    fn ask(&self, arguments: &[&str]) -> String {
        let ran = finish(self.command().args(arguments));
        assert_eq!(ran.status, 0, "{}", ran.stderr);
        ran.stdout.trim_end().into()
    }

    fn press(&self, keys: &[&str]) {
        self.ask(&[&["send-keys"], keys].concat());
    }

    fn enter(&self, line: &str) {
        self.press(&["-l", line]);
        self.press(&["Enter"]);
    }

    fn screen_when(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let screen = self.ask(&["capture-pane", "-p", "-J"]);
            if holds(&screen) {
                return screen;
            }
            assert!(Instant::now() < deadline, "the screen never showed {what:?}:\n{screen}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    fn sees(&self, text: &str) -> String {
        self.screen_when(text, |screen| screen.contains(text))
    }

    fn ends_with(&self, text: &str) {
        self.screen_when(text, |screen| screen.ends_with(text));
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        self.command().arg("kill-server").output().unwrap();
    }
}

async fn a_person_can_work_in_the_shell(subject: Subject) -> Outcome {
    subject.needs_programs(&["bash", "top", "vi"]).await?;
    let tmux = Tmux::start(&subject)?;
    tmux.enter(&format!("$PLIMSOLL shell {}", tmux.shell.wall.join(" ")));
    tmux.ends_with("$");
    tmux.enter("PS1='in''side> '; stty size");
    tmux.sees("30 100");

    tmux.press(&["cho $((6 * 8", "BSpace", "7))", "C-a", "e", "Enter"]);
    tmux.sees("\n42");
    tmux.enter("sh -c 'echo asl''eep; exec sleep 600'");
    tmux.sees("asleep");
    tmux.press(&["C-c"]);
    tmux.ends_with("inside>");
    tmux.enter("echo status $?");
    tmux.sees("status 130");

    tmux.enter("python3 -c 'import getpass; print(len(getpass.getpass()), \"keys\")'");
    tmux.sees("Password:");
    tmux.enter("hunter2");
    assert!(!tmux.sees("7 keys").contains("hunter2"));

    tmux.enter("vi note");
    tmux.sees("\n~");
    tmux.press(&["i", "written in vi", "Escape"]);
    tmux.enter(":wq");
    tmux.ends_with("inside>");
    tmux.enter("tr a-z A-Z < note");
    tmux.sees("WRITTEN IN VI");

    tmux.enter("top");
    tmux.sees("COMMAND");
    tmux.press(&["q"]);
    tmux.ends_with("inside>");
    tmux.ask(&["resize-window", "-x", "90", "-y", "25"]);
    tmux.enter("until [ \"$(stty size)\" = '25 90' ]; do sleep 0.1; done; exit 7");
    tmux.ends_with("host>");
    tmux.enter("echo status $?");
    tmux.sees("status 7");
    Ok(())
}

async fn the_terminal_is_guarded_and_restored_however_the_run_ends(subject: Subject) -> Outcome {
    let tmux = Tmux::start(&subject)?;
    let script = r"printf '\033]52;c;eA==\007\033]2;taken\007\033[?1049h\033[?25l\033[?1000h'
        stty raw -echo; echo dra''wn; eval $1";
    std::fs::write(tmux.shell.here.path().join("script"), script).unwrap();
    let run = format!("$PLIMSOLL run --tty {} --copy script", tmux.shell.wall.join(" "));
    let modes = "#{alternate_on} #{cursor_flag} #{mouse_any_flag}";
    let ends = [
        ("", "'exit 3'", 3),
        ("", "'kill -9 $$'", 137),
        ("--timeout 1s", "'sleep 600'", 124),
        ("", "'sleep 600'", 143),
    ];
    for (flags, last, status) in ends {
        let start =
            format!("sh -c 'echo $$ > pid; exec \"$@\"' sh {run} {flags} -- sh script {last}");
        tmux.enter(&format!("before=$(stty -g); {start}; status=$?; [ $before = $(stty -g) ] && echo restored $status"));
        if status == 143 {
            tmux.sees("drawn");
            assert_eq!(tmux.ask(&["display-message", "-p", modes]), "1 0 1");
            let kill = finish(
                Command::new("sh")
                    .args(["-c", "kill $(cat pid)"])
                    .current_dir(tmux.shell.here.path()),
            );
            assert_eq!(kill.status, 0);
        }
        tmux.sees(&format!("restored {status}"));
        assert_eq!(tmux.ask(&["display-message", "-p", modes]), "0 1 0");
    }
    assert_eq!(tmux.ask(&["list-buffers"]), "");
    assert_ne!(tmux.ask(&["display-message", "-p", "#{pane_title}"]), "taken");
    Ok(())
}

async fn without_a_terminal_the_shell_reads_a_script(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let script = shell.here.path().join("script");
    std::fs::write(&script, "echo $((6 * 7)); exit 5\n").unwrap();
    let mut command = shell.bare(&format!("shell {}", shell.wall.join(" ")));
    let ran = finish(command.stdin(std::fs::File::open(script).unwrap()));
    assert_eq!((ran.status, &*ran.stdout, &*ran.stderr), (5, "42\n", ""));
    Ok(())
}
