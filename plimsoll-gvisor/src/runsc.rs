//! One build of runsc: what it says it is, and the flags that it takes.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use plimsoll_core::Result;
use plimsoll_supervisor::{Log, Tool, ToolCache, unavailable};

const INSTALL: &str = "install gVisor (https://gvisor.dev/docs/user_guide/install/)";

/// Builds from July 2026 start further programs from this folder beside them.
pub(crate) const COMPANIONS: &str = "gvisor-bin";

/// The oldest that has been tested. Debian 12's cannot even run its own `ls`.
const OLDEST: u32 = 20_240_729;

/// A build without one of these is refused.
const REQUIRED: [&str; 4] = ["--rootless", "--network=none", "--ignore-cgroups", "--overlay2=none"];

/// Each is passed if the build knows it. Most repeat a default, in case a later build changes it.
const WISHED: [&str; 7] = [
    "--host-uds=none",
    "--host-fifo=none",
    "--file-access-mounts=shared",
    "--allow-flag-override=false",
    // The default shares one namespace between sandboxes, through a mount that outlives them.
    "--gofer-network-namespace=new",
    "--host-settings=ignore",
    // The kernel is one of the further programs, and must be the version that runsc says.
    "--sidecar-release-enforcement-policy=IF_RELEASE_BUILD",
];

#[derive(Debug)]
pub(crate) struct Runsc {
    pub(crate) tool: Tool,
    /// Such as `runsc release-20260817.0`.
    pub(crate) version: String,
    pub(crate) flags: Vec<&'static str>,
}

impl Runsc {
    /// It blocks.
    pub(crate) fn find(named: Option<&Path>) -> Result<Arc<Runsc>> {
        static CACHE: ToolCache<Runsc> = ToolCache::empty();
        CACHE.get_or_probe(Tool::find("runsc", "PLIMSOLL_RUNSC", named, INSTALL)?, Runsc::probe)
    }

    fn probe(tool: Tool) -> Result<Runsc> {
        let refuse = |why: &str| unavailable(format!("cannot use {:?}: {why}", tool.path));
        let commands = ["--version", "flags"].map(|word| {
            let mut command = Command::new(&tool.path);
            command.arg(word);
            command
        });
        let [version, help] = Log::ask(commands).map_err(|cause| refuse(&cause.to_string()))?;
        let (version, flags) =
            understand(&version, &help).map_err(|why| refuse(&format!("{why}: {INSTALL}")))?;

        Ok(Runsc { tool, version, flags })
    }
}

fn understand(
    version: &str,
    help: &str,
) -> std::result::Result<(String, Vec<&'static str>), String> {
    let version = version.lines().find_map(|line| line.strip_prefix("runsc version "));
    let version =
        version.ok_or("it does not say that it is runsc")?.trim().escape_default().to_string();
    // A build from source may have no date, and is then judged by its flags alone.
    let date = version
        .split(|c: char| !c.is_ascii_digit())
        .find(|run| run.len() == 8 && run.starts_with("20"));
    if date.and_then(|date| date.parse::<u32>().ok()).is_some_and(|date| date < OLDEST) {
        return Err(format!(
            "runsc {version} breaks ordinary programs, and {OLDEST} or later is needed. Debian has \
             one in bookworm-backports"
        ));
    }

    let described: BTreeMap<&str, &str> = (help.split("\n  -").skip(1))
        .filter_map(|entry| entry.split_once(char::is_whitespace))
        .collect();
    let knows = |flag: &&str| described.contains_key(flag[2..].split('=').next().unwrap_or(""));
    if let Some(flag) = REQUIRED.into_iter().find(|flag| !knows(flag)) {
        return Err(format!("runsc {version} has no {flag}"));
    }
    let systrap = described.get("platform").is_some_and(|text| text.contains("systrap"));
    let flags = REQUIRED.into_iter().chain(WISHED.into_iter().filter(knows));
    Ok((format!("runsc {version}"), flags.chain(systrap.then_some("--platform=systrap")).collect()))
}

#[cfg(test)]
mod tests {
    use super::understand;

    const HELP: &str = "usage\n  -ignore-cgroups\n\tx\n  -network value\n\tx\n  -overlay2 value\n\tx\n  -rootless\n\tx";

    #[test]
    fn flags_are_chosen_by_what_the_build_knows() {
        let (version, plain) = understand("runsc version 0.0~20240729.0\nspec: 1", HELP).unwrap();
        assert_eq!((&*version, plain.len()), ("runsc 0.0~20240729.0", 4));
        let later = format!(
            "{HELP}\n  -gofer-network-namespace value\n\tx\n  -platform string\n\tsystrap, kvm"
        );
        let (_, flags) = understand("runsc version release-20260817.0", &later).unwrap();
        assert_eq!(flags[4..], ["--gofer-network-namespace=new", "--platform=systrap"]);
    }

    #[test]
    fn a_broken_or_foreign_build_is_refused_with_the_reason() {
        let why = |version, help| understand(version, help).unwrap_err();
        assert!(why("runsc version 0.0~20221219.0", HELP).contains("bookworm-backports"));
        assert!(why("runc version 1.1.5", HELP).contains("does not say that it is runsc"));
        assert!(why("runsc version VERSION_MISSING", "").contains("has no --rootless"));
    }
}
