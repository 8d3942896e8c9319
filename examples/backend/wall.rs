//! The wall: each command gets new namespaces from bubblewrap, around the folders that they share.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;
use std::{fs, io};

use plimsoll::backend::{Admitted, Instance, Process, async_trait};
use plimsoll::{Boundary, Command, Control, Enforcement, Error, ErrorKind, Result, Sandbox, Tier};
use tempfile::TempDir;
use tokio::sync::watch;

use crate::command::Running;

const FLAGS: &str = "--unshare-all --unshare-user --disable-userns --die-with-parent --new-session --as-pid-1 \
    --uid 1000 --gid 1000 --hostname bubble --ro-bind /usr /usr --symlink usr/bin /bin --symlink usr/lib /lib \
    --symlink usr/lib64 /lib64 --proc /proc --dev /dev";
/// Each is a folder of the sandbox's own, which all its commands share.
const FOLDERS: [&str; 3] = ["work", "home", "tmp"];
const FILES: [(&str, &str); 2] =
    [("passwd", "sandbox:x:1000:1000::/home:/bin/sh\n"), ("hosts", "127.0.0.1 localhost bubble\n")];
const VARIABLES: [&str; 6] = [
    "PATH=/usr/bin",
    "HOME=/home",
    "TMPDIR=/tmp",
    "USER=sandbox",
    "LANG=C.UTF-8",
    "PYTHONUNBUFFERED=1",
];
const NAMESPACES: [&str; 3] = ["/proc/self/ns/mnt", "/proc/self/ns/net", "/proc/self/ns/pid"];
/// It has no filter and no limits, so it declares none.
const CONTROLS: [Control; 3] = [Control::FILESYSTEM, Control::NETWORK, Control::PROCESSES];
const NOBODY: u32 = 65534;

pub(crate) struct Bubblewrap;

struct Bubble {
    folder: TempDir,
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
        let bubble = Bubble::new(self.declare().await?).map_err(unavailable)?;

        // The boundary is what was seen, and not what was asked for.
        let seen = bubble.bwrap().arg("/usr/bin/readlink").args(NAMESPACES).output().await;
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
        let folder = Path::new("/work").join(command.get_cwd().unwrap_or(".".as_ref()));
        let own = command.get_env().map(|(name, value)| [name, value].join("=".as_ref()));
        let variables = VARIABLES.map(OsString::from).into_iter().chain(own).collect();
        let parts = [vec![folder.into()], command.get_argv().to_vec(), variables];
        let mut bwrap = self.bwrap();
        bwrap.args(["/usr/bin/python3", "-ISc", include_str!("init.py")]);
        let started = Running::start(bwrap, parts, self.user, self.is_closed.subscribe()).await;
        let lost =
            |cause| Error::new(ErrorKind::SetupFailed, format!("bubblewrap failed: {cause}"));
        Ok(Box::new(started.map_err(lost)??))
    }

    async fn close(&self) -> Result<()> {
        self.is_closed.send_replace(true);
        self.is_closed.closed().await;
        Ok(())
    }
}

impl Bubble {
    fn new(boundary: Boundary) -> io::Result<Bubble> {
        let folder = tempfile::tempdir()?;
        let user = (folder.path().metadata()?.uid() == 0).then_some(NOBODY);
        std::os::unix::fs::chown(&folder, user, user)?;
        for path in FOLDERS.map(|name| folder.path().join(name)) {
            fs::create_dir(&path).and_then(|()| std::os::unix::fs::chown(path, user, user))?;
        }
        FILES.iter().try_for_each(|(name, text)| fs::write(folder.path().join(name), text))?;
        Ok(Bubble { folder, user, boundary, is_closed: Default::default() })
    }

    /// Add the program that is to be process 1.
    fn bwrap(&self) -> tokio::process::Command {
        let mut bwrap = tokio::process::Command::new("bwrap");
        bwrap.args(FLAGS.split_whitespace());
        // Debian's programs have links to these.
        for entry in fs::read_dir("/etc").into_iter().flatten().flatten() {
            if entry
                .file_name()
                .to_str()
                .is_some_and(|name| name == "alternatives" || name.starts_with("java-"))
            {
                bwrap.arg("--ro-bind").args([entry.path(), entry.path()]);
            }
        }
        for name in FOLDERS {
            bwrap.arg("--bind").arg(self.folder.path().join(name)).arg(format!("/{name}"));
        }
        for (name, _) in FILES {
            bwrap.arg("--ro-bind").arg(self.folder.path().join(name)).arg(format!("/etc/{name}"));
        }
        if let Some(user) = self.user {
            bwrap.uid(user).gid(user);
        }
        bwrap.arg("--").env_clear().kill_on_drop(true).stdout(Stdio::null()).stderr(Stdio::null());
        bwrap
    }
}

/// It lets the next backend try.
fn unavailable(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unavailable, format!("cannot use bubblewrap: {cause}")).nothing_ran()
}
