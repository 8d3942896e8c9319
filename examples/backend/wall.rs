//! The wall: each command gets new namespaces from bubblewrap, around one shared working folder.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use plimsoll::backend::{Admitted, Instance, Process, async_trait};
use plimsoll::{Boundary, Command, Control, Enforcement, Error, ErrorKind, Result, Sandbox, Tier};
use tempfile::TempDir;
use tokio::sync::watch;

use crate::command::Running;

const FLAGS: &str = "--unshare-all --unshare-user --disable-userns --die-with-parent --new-session \
    --hostname bubble --ro-bind /usr /usr --symlink usr/bin /bin --symlink usr/lib /lib \
    --symlink usr/lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp --setenv PATH /usr/bin --chdir /work";
const NAMESPACES: [&str; 3] = ["/proc/self/ns/mnt", "/proc/self/ns/net", "/proc/self/ns/pid"];
/// It has no filter and no limits, so it declares none.
const CONTROLS: [Control; 3] = [Control::FILESYSTEM, Control::NETWORK, Control::PROCESSES];
const NOBODY: u32 = 65534;

pub(crate) struct Bubblewrap;

struct Bubble {
    work: TempDir,
    /// A root caller's code must not be root to the host.
    user: Option<u32>,
    boundary: Boundary,
    /// Each running command holds a receiver.
    is_closed: watch::Sender<bool>,
}

#[async_trait]
impl Sandbox for Bubblewrap {
    fn name(&self) -> &str {
        "bubblewrap"
    }

    fn tier(&self) -> Tier {
        Tier::Container
    }

    async fn declare(&self) -> Result<Boundary> {
        let said = tokio::process::Command::new("bwrap").arg("--version").output().await;
        let version = String::from_utf8_lossy(&said.map_err(unavailable)?.stdout).trim().to_owned();
        Ok(Boundary::new(Tier::Container, version).with_controls(CONTROLS, Enforcement::Enforced))
    }

    async fn open(&self, _: Admitted) -> Result<Box<dyn Instance>> {
        let work = tempfile::tempdir().map_err(unavailable)?;
        let user = (work.path().metadata().map_err(unavailable)?.uid() == 0).then_some(NOBODY);
        std::os::unix::fs::chown(&work, user, user).map_err(unavailable)?;
        let bubble =
            Bubble { work, user, boundary: self.declare().await?, is_closed: Default::default() };

        // The boundary is what was seen, and not what was asked for.
        let seen = bubble.wrap(&Command::new("readlink").args(NAMESPACES)).output().await;
        let seen = String::from_utf8_lossy(&seen.map_err(unavailable)?.stdout).into_owned();
        let hosts = NAMESPACES.into_iter().flat_map(std::fs::read_link);
        if seen.lines().zip(hosts).filter(|(inside, host)| host.as_os_str() != *inside).count()
            < NAMESPACES.len()
        {
            return Err(unavailable("it made no new namespaces"));
        }
        let boundary = bubble.boundary.clone().with_evidence("namespaces", seen.replace('\n', " "));
        Ok(Box::new(Bubble { boundary, ..bubble }))
    }
}

#[async_trait]
impl Instance for Bubble {
    fn boundary(&self) -> &Boundary {
        &self.boundary
    }

    async fn spawn(&self, command: &Command) -> Result<Box<dyn Process>> {
        if *self.is_closed.borrow() {
            return Err(Error::new(ErrorKind::Closed, "the sandbox is closed").nothing_ran());
        }
        let child = self.wrap(command).stdin(Stdio::piped()).spawn().map_err(unavailable)?;
        Ok(Box::new(Running::watch(child, self.is_closed.subscribe())))
    }

    async fn close(&self) -> Result<()> {
        self.is_closed.send_replace(true);
        self.is_closed.closed().await;
        Ok(())
    }
}

impl Bubble {
    fn wrap(&self, command: &Command) -> tokio::process::Command {
        let mut bwrap = tokio::process::Command::new("bwrap");
        bwrap.args(FLAGS.split_whitespace()).arg("--bind").arg(self.work.path()).arg("/work");
        // As arguments, so that none of them acts on bubblewrap itself.
        for (name, value) in command.get_env() {
            bwrap.arg("--setenv").args([name, value]);
        }
        if let Some(folder) = command.get_cwd() {
            bwrap.arg("--chdir").arg(std::path::Path::new("/work").join(folder));
        }
        if let Some(user) = self.user {
            bwrap.uid(user).gid(user);
        }
        bwrap.arg("--").args(command.get_argv()).env_clear().kill_on_drop(true);
        bwrap.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        bwrap
    }
}

/// It lets the next backend try.
fn unavailable(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unavailable, format!("cannot use bubblewrap: {cause}")).nothing_ran()
}
