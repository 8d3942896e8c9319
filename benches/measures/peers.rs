//! The baselines: no sandbox, bubblewrap, runc and runsc, each given the host's `/usr`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;
use tempfile::TempDir;

use super::{Fallible, Sampler};

const LINKS: [&str; 3] = ["bin", "lib", "lib64"];

/// Like Plimsoll, it captures both streams.
pub(super) fn plain(words: &[&str]) -> Sampler {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]);
    spawning(command)
}

pub(super) fn spawning(mut command: Command) -> Sampler {
    command.stdin(Stdio::null());
    Box::new(move || {
        let began = Instant::now();
        let (output, took) = (command.output()?, began.elapsed());
        match output.status.success() {
            true => Ok(took),
            false => Err(String::from_utf8_lossy(&output.stderr).into()),
        }
    })
}

pub(super) fn bwrap() -> Fallible<Sampler> {
    let mut command = Command::new(find("bwrap")?);
    command.args([
        "--unshare-all",
        "--die-with-parent",
        "--new-session",
        "--ro-bind",
        "/usr",
        "/usr",
    ]);
    for name in LINKS {
        command.args(["--symlink", &format!("usr/{name}"), &format!("/{name}")]);
    }
    command.args(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "/bin/true"]);
    Ok(spawning(command))
}

/// The release build of the command, which is built for this unless `PLIMSOLL_COMMAND` names one.
pub(super) fn command() -> Fallible<Sampler> {
    let beside =
        std::env::current_exe()?.ancestors().nth(2).ok_or("no target folder")?.join("plimsoll");
    let named = std::env::var_os("PLIMSOLL_COMMAND").map(PathBuf::from);
    if named.is_none() {
        let mut build = Command::new(env!("CARGO"));
        let built =
            build.args(["build", "--release", "--quiet", "--package", "plimsoll-cli"]).status()?;
        built.success().then_some(()).ok_or("it does not build")?;
    }
    let mut command = Command::new(named.unwrap_or(beside));
    command.args(["run", "--backend", "container", "--", "/bin/true"]);
    Ok(spawning(command))
}

pub(super) fn run(runtime: &str) -> Fallible<Sampler> {
    let bundle = Bundle::new(runtime, &["/bin/true"])?;
    let mut sampler = spawning(bundle.command(&["run", "bench"]));
    Ok(Box::new(move || (&bundle, sampler()).1))
}

pub(super) fn runsc_exec() -> Fallible<Sampler> {
    let bundle = Bundle::new("runsc", &["/bin/sleep", "3600"])?;
    let mut start = bundle.command(&["run", "--detach", "bench"]);
    let started =
        start.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status()?;
    started.success().then_some(()).ok_or("it does not start detached, which takes root")?;
    let mut sampler = spawning(bundle.command(&["exec", "bench", "/bin/true"]));
    Ok(Box::new(move || (&bundle, sampler()).1))
}

/// Lets the last sample's clean-up finish, which the kernel does in the background.
pub(super) fn settle() {
    std::thread::sleep(Duration::from_millis(10));
}

/// An OCI bundle with no limits and no filter.
struct Bundle {
    folder: TempDir,
    program: PathBuf,
    flags: Vec<&'static str>,
}

impl Bundle {
    fn new(runtime: &str, words: &[&str]) -> Fallible<Bundle> {
        let folder = tempfile::tempdir()?;
        for name in ["usr", "proc", "dev", "tmp"] {
            std::fs::create_dir_all(folder.path().join("root").join(name))?;
        }
        for name in LINKS {
            std::os::unix::fs::symlink(
                Path::new("usr").join(name),
                folder.path().join("root").join(name),
            )?;
        }
        let config = json!({
            "ociVersion": "1.0.2",
            "root": {"path": "root", "readonly": true},
            "process": {"args": words, "cwd": "/", "env": ["PATH=/usr/bin"], "user": {"uid": 0, "gid": 0}},
            "mounts": [
                {"destination": "/usr", "type": "bind", "source": "/usr", "options": ["rbind", "ro"]},
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
                {"destination": "/tmp", "type": "tmpfs", "source": "tmpfs"},
            ],
            "linux": {
                // Relative, so that it lies below this process's own.
                "cgroupsPath": format!("bench-{}", std::process::id()),
                "namespaces": (["pid", "network", "ipc", "uts", "mount"].map(|kind| json!({"type": kind}))),
            },
        });
        std::fs::write(folder.path().join("config.json"), config.to_string())?;
        if runtime == "runc" {
            let is_unified = Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
            if is_unified && std::env::var_os("PLIMSOLL_BENCH_RUNC").is_none() {
                return Err("under cgroup v2 it changes cgroups above this one: allow that with \
                            PLIMSOLL_BENCH_RUNC=1"
                    .into());
            }
            return Ok(Bundle { folder, program: find(runtime)?, flags: Vec::new() });
        }
        let program = std::env::var_os("PLIMSOLL_RUNSC")
            .map_or_else(|| find(runtime), |path| Ok(path.into()))?;
        let mut flags = vec!["--network=none", "--ignore-cgroups", "--overlay2=none"];
        flags.extend((Path::new("/proc/self").metadata()?.uid() != 0).then_some("--rootless"));
        Ok(Bundle { folder, program, flags })
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.arg("--root").arg(self.folder.path().join("state")).args(&self.flags).args(words);
        command.current_dir(self.folder.path());
        command
    }
}

impl Drop for Bundle {
    fn drop(&mut self) {
        // Usually nothing is left to delete.
        let _ = self.command(&["delete", "--force", "bench"]).output();
    }
}

/// Looked up once, so that no sample pays for a search.
fn find(name: &str) -> Fallible<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found =
        std::env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| path.is_file());
    Ok(found.ok_or("it is not on PATH")?)
}
