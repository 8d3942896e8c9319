//! Each way in which a run of the soak ends, with the verdict that it must get.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use plimsoll::{Command, Control, ExecutionResult, Request, Spec, Termination};
use plimsoll_conformance::open_folder;
use tokio::time::{sleep, timeout};

use crate::sessions::{Fault, Work};
use crate::walls::Wall;
use crate::{sabotage, sh};

/// Longer than the soak waits for anything.
pub(crate) const LONG: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fate {
    Exit,
    Session,
    Crash,
    Timeout,
    Flood,
    Memory,
    Disk,
    Dropped,
    Killed,
    Sabotaged,
    SabotagedEarly,
    Works(Work, Fault),
}

use Fate::*;

#[rustfmt::skip]
const ONE_SHOT: [Fate; 14] = [
    Exit, Exit, Exit, Session, Crash, Timeout, Flood, Memory, Disk, Dropped, Dropped, Killed, Sabotaged,
    SabotagedEarly,
];

impl Fate {
    /// One that can be met behind this wall.
    pub(crate) fn choose(wall: &Wall, rng: &mut Rng) -> Fate {
        let faults = [Fault::Dropped, Fault::Closed, Fault::Sabotaged];
        let fault = if rng.bool() { Fault::None } else { rng.choice(faults).unwrap() };
        let all = ONE_SHOT.into_iter().chain(Work::ALL.map(|work| Works(work, fault)));
        let possible = all.filter(|fate| match fate {
            Sabotaged | SabotagedEarly | Works(_, Fault::Sabotaged) if !wall.is_in_sight => false,
            Works(work, _) => wall.has(&work.needs()),
            _ => true,
        });
        rng.choice(Vec::from_iter(possible)).unwrap()
    }

    /// What it is counted under.
    pub(crate) fn names(self) -> Vec<String> {
        match self {
            Works(work, fault) => vec![format!("{work:?}"), format!("session {fault:?}")],
            other => vec![format!("{other:?}")],
        }
    }
}

pub(crate) struct Run {
    pub(crate) wall: Arc<Wall>,
    /// All that this run prints, and no other does.
    pub(crate) token: String,
    pub(crate) rng: Rng,
}

impl Run {
    pub(crate) async fn meet(mut self, fate: Fate) {
        // Spread over its order of magnitude, from within a launch to well after it.
        let moment = Duration::from_micros(2_f64.powf(7.0 + 14.0 * self.rng.f64()) as u64);
        let lingering = self.script("setsid sh -c 'sleep 600' $0 & sleep 600");
        match fate {
            Exit => self.exit().await,
            Session => self.session().await,
            Works(work, fault) => self.work(work, fault, moment).await,
            Crash => {
                self.ends(self.script("kill -SEGV $$"), Termination::Signaled { signal: 11 }).await
            }
            Timeout => {
                self.ends(
                    lingering.timeout(moment + Duration::from_millis(1)),
                    Termination::TimedOut,
                )
                .await
            }
            Flood => {
                let flood = self.script("yes $0").output_ceiling(2 << 20).max_output(1 << 16);
                let result = self.wall.sandbox.run(flood).await.unwrap();
                assert!(
                    result.stdout_truncated() && result.termination() == Termination::OutputLimit,
                    "{result:?}"
                );
                let (head, tail) = result.stdout().split_at(1 << 15);
                let endless = format!("{}\n", self.token).repeat(1 << 13);
                assert!(
                    endless.as_bytes().starts_with(head)
                        && endless.contains(str::from_utf8(tail).unwrap())
                );
            }
            Memory => {
                let hog =
                    self.script("(head -c 160M /dev/zero; sleep 600) | tail").memory(16 << 20);
                self.ends(hog, Termination::MemoryLimit).await;
            }
            Disk => {
                let filler = self.script("head -c 4M /dev/zero > big").disk(1 << 20);
                let result = self.wall.sandbox.run(filler).await.unwrap();
                self.check_output(&result);
                assert!(
                    !result.success() && result.limits_reached().contains(&Control::DISK),
                    "{result:?}"
                );
            }
            Dropped => assert!(timeout(moment, self.wall.sandbox.run(lingering)).await.is_err()),
            Killed => {
                let child = self.wall.sandbox.spawn(lingering).await.unwrap();
                sleep(moment).await;
                child.kill();
                self.check(&child.wait().await, Termination::Cancelled);
            }
            Sabotaged | SabotagedEarly => {
                self.sabotage(lingering, matches!(fate, SabotagedEarly)).await
            }
        }
    }

    /// It prints the token first. What its shell says of a failure is dropped.
    fn script(&self, rest: &str) -> Request {
        sh(&format!("exec 2> /dev/null; echo $0; {rest}")).arg(&self.token).timeout(LONG)
    }

    async fn ends(&self, request: Request, how: Termination) {
        self.check(&self.wall.sandbox.run(request).await.unwrap(), how);
    }

    fn check(&self, result: &ExecutionResult, how: Termination) {
        assert_eq!(result.termination(), how, "{result:?}");
        self.check_output(result);
    }

    /// A run that was stopped may not have come to print anything.
    fn check_output(&self, result: &ExecutionResult) {
        assert!(["", &format!("{}\n", self.token)].contains(&&*result.stdout_text()), "{result:?}");
        assert_eq!((result.tier(), result.stderr()), (self.wall.tier, &b""[..]));
    }

    /// The token goes in by every way, and comes out by every way.
    async fn exit(&mut self) {
        let (code, token) = (self.rng.i32(0..=255), &*self.token);
        let input = token.repeat(self.rng.usize(..20_000));
        let request = sh("cat; echo $0 $TOKEN $(ls) >&2; cp in out; exit $1")
            .args([token, &code.to_string()]);
        let request = request.env("TOKEN", token).stdin(&*input).file("in", token).collect("out");
        let result = self.wall.sandbox.run(request.timeout(LONG)).await.unwrap();
        assert_eq!(
            (result.termination(), result.tier()),
            (Termination::Exited { code }, self.wall.tier)
        );
        assert_eq!(result.stderr_text(), format!("{token} {token} in\n"));
        assert!(result.stdout_text() == input && result.file("out") == Some(token.as_bytes()));
    }

    async fn session(&mut self) {
        let session = self.wall.sandbox.session(Spec::new()).await.unwrap();
        let line = |script| Command::new("sh").args(["-c", script, &self.token]).timeout(LONG);
        let job = session.background(line("sleep 600")).await.unwrap();
        session.write_file("own", format!("{}\n", self.token)).await.unwrap();
        let result = session.run(line("cat *")).await.unwrap();
        assert!(
            result.success() && result.stdout_text() == format!("{}\n", self.token),
            "{result:?}"
        );
        if self.rng.bool() {
            session.close().await.unwrap();
        }
        drop(session);
        self.check(&job.wait().await.unwrap(), Termination::Cancelled);
    }

    /// One of the sandbox's own processes is killed from outside: early, as soon as it can be found.
    async fn sabotage(&mut self, request: Request, is_early: bool) {
        // The host sees nothing of a command behind a runtime, but it sees the runtime's mounts.
        let folder = open_folder();
        let grant = folder.path().join(&self.token);
        std::fs::create_dir(&grant).unwrap();
        let (request, pick) = (request.read_only(&grant), self.rng.usize(..));
        let strike = sabotage::kill_one(self.token.clone(), pick);
        if !is_early {
            let mut child = self.wall.sandbox.spawn(request).await.unwrap();
            child.read().await.unwrap();
            let victim = strike.await;
            let result = child.wait().await;
            assert_eq!(result.termination(), Termination::SandboxLost, "after killing {victim}");
            return self.check_output(&result);
        }
        match tokio::join!(self.wall.sandbox.run(request), strike) {
            (Err(error), victim) => {
                assert!(!error.may_have_run(), "after killing {victim}: {error}")
            }
            // Until it executes the program, the command's own process looks like its keeper.
            (Ok(result), _) if result.termination() == (Termination::Signaled { signal: 9 }) => {
                self.check_output(&result)
            }
            (Ok(result), _) => self.check(&result, Termination::SandboxLost),
        }
    }
}
