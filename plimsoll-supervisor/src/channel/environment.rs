use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use plimsoll_core::backend::{self, Admitted};
use plimsoll_core::{Command, TerminalSize};

use crate::wire::{Exec, TemplateStep, WindowSize};

const GIT_SETTINGS: &str = "GIT_CONFIG_PARAMETERS";

/// The variables that every command of a sandbox starts with.
#[derive(Debug, Default)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    /// The default variables, for a user with this name and these folders. An image can have its own `path`.
    pub fn new(
        admitted: &Admitted,
        image_env: &[(String, String)],
        path: &str,
        user: &str,
        home: &Path,
        temporary: &Path,
    ) -> Environment {
        // The JVM and node size their heaps from the host's memory, and collect too late for ours.
        let memory = admitted.limits().memory();
        let mut java = format!("-XX:MaxRAM={memory} -XX:MaxRAMPercentage=70");
        if temporary != Path::new("/tmp") {
            java += &format!(" \"-Djava.io.tmpdir={}\"", temporary.display());
            // Java takes the home folder from `/etc/passwd`, which is the host's here.
            java += &format!(" \"-Duser.home={}\"", home.display());
        }
        // Java reads no proxy variable.
        for (at, scheme) in admitted.gateway().iter().flat_map(|at| [(at, "http"), (at, "https")]) {
            java +=
                &format!(" -D{scheme}.proxyHost={} -D{scheme}.proxyPort={}", at.ip(), at.port());
        }
        if admitted.gateway().is_some() {
            // By default it would go round the gateway to a listed port of the host's loopback.
            java += " -Dhttp.nonProxyHosts=";
        }
        let node = format!("--max-old-space-size={}", (memory >> 20) * 3 / 4);

        let mut environment = Environment::default();
        environment.set("PATH", path).set("LANG", "C.UTF-8").set("PYTHONUNBUFFERED", "1");
        environment.0.extend(image_env.iter().map(|(name, value)| (name.into(), value.into())));
        // The leak check at the end of a sanitized program needs `ptrace`, and without it fails the program.
        let options = [
            ("JAVA_TOOL_OPTIONS", &*java),
            ("NODE_OPTIONS", &node),
            ("LSAN_OPTIONS", "detect_leaks=0"),
        ];
        for (name, ours) in options {
            // Of two values for one option the later counts, so the image's own come last.
            let images = image_env.iter().rfind(|(own, _)| own == name).map(|(_, value)| value);
            environment.set(name, images.map_or(ours.to_owned(), |own| format!("{ours} {own}")));
        }
        if let Some(first) = admitted.first_on_path() {
            environment.set("PATH", [first.as_os_str(), path.as_ref()].join(OsStr::new(":")));
        }
        // An image's own would name a user that the code is not, and folders that it cannot write.
        environment.set("HOME", home).set("TMPDIR", temporary).set("USER", user);
        environment
    }

    /// Adds or replaces a default.
    pub fn set(&mut self, name: &str, value: impl Into<OsString>) -> &mut Environment {
        self.0.insert(name.into(), value.into());
        self
    }

    /// Adds a `key=value` that overrides git's own files.
    pub fn add_git_setting(&mut self, setting: &str) {
        let settings = self.0.entry(GIT_SETTINGS.into()).or_default();
        settings.push(format!("{}'{setting}'", if settings.is_empty() { "" } else { " " }));
    }

    pub(crate) fn exec(&self, command: &Command) -> Exec {
        let defaults = self.0.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()));
        // The supervisor knows a named user's own.
        let defaults = defaults.filter(|(name, _)| {
            command.get_user().is_none() || !["HOME", "USER"].map(OsStr::new).contains(name)
        });
        let mut merged: BTreeMap<_, _> = defaults.chain(command.get_env()).collect();
        if command.get_tty().is_some() {
            merged.entry("TERM".as_ref()).or_insert("xterm-256color".as_ref());
        }
        // This one keeps git from committing hidden files, so the caller's own value adds to it.
        let name = OsStr::new(GIT_SETTINGS);
        let own = command.get_env().find(|(own, value)| *own == name && !value.is_empty());
        let git = self.0.get(name).map(|ours| match own {
            Some((_, own)) => [own, ours].join(OsStr::new(" ")),
            None => ours.clone(),
        });
        merged.extend(git.as_deref().map(|value| (name, value)));
        let env = merged.into_iter().map(|(name, value)| [name, value].join(OsStr::new("=")));
        let cwd = command.get_cwd().map(Path::to_owned);
        Exec {
            argv: command.get_argv().to_vec(),
            env: env.collect(),
            cwd,
            merge_stderr: command.get_merge_stderr(),
            terminal: command.get_tty().map(window_size),
            keeps_daemons: command.get_keep_daemons(),
            user: command.get_user().map(Into::into),
            template: command.get_template().map(|step| match step {
                backend::TemplateStep::Prepare => TemplateStep::Prepare,
                backend::TemplateStep::Resume => TemplateStep::Resume,
            }),
            path_request: None,
            archive: None,
        }
    }
}

pub(super) fn window_size(size: TerminalSize) -> WindowSize {
    WindowSize { columns: size.columns, rows: size.rows }
}
