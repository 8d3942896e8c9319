//! Where each language keeps its programs and its packages.

use std::fs;
use std::path::{Path, PathBuf};

use super::install::Install;
use crate::request::Toolchain;
use crate::resolve::host_program::{HostPrograms, ask};

const USUAL_PARTS: [&str; 5] = ["bin", "lib", "lib64", "libexec", "include"];

/// The error names the program that is missing.
pub(super) fn find(toolchain: Toolchain, programs: &HostPrograms) -> Result<Install, &'static str> {
    match toolchain {
        Toolchain::Rust => rust(programs).ok_or("cargo"),
        Toolchain::Node => node(programs).ok_or("node"),
        Toolchain::Python => python(programs).ok_or("python3"),
        Toolchain::Go => go(programs).ok_or("go"),
        Toolchain::Java => java(programs).ok_or("java"),
    }
}

fn rust(programs: &HostPrograms) -> Option<Install> {
    let (cargo_home, rustup_home) =
        (folder("CARGO_HOME", ".cargo"), folder("RUSTUP_HOME", ".rustup"));
    let cargo = programs.find("cargo").filter(|cargo| !is_shim(cargo));
    let cargo =
        cargo.or_else(|| Some(cargo_home.join("bin/cargo")).filter(|cargo| cargo.is_file()))?;
    let mut install = Install::of(cargo.clone());
    install.add_parts(&cargo, &USUAL_PARTS);
    install.paths.extend(["toolchains", "settings.toml"].map(|name| rustup_home.join(name)));
    install.env.push(("RUSTUP_HOME", rustup_home.into()));
    // It could not install anything, and fails as soon as it prepares to.
    install.env.push(("RUSTUP_AUTO_INSTALL", "0".into()));
    install.caches.extend(["registry", "git"].map(|name| cargo_home.join(name)));
    // It can name a mirror, under whose name the cache holds the packages.
    let config = cargo_home.join("config.toml");
    let text = fs::read_to_string(&config).unwrap_or_default().to_lowercase();
    match ["token", "password", "secret", "@", "[env]", "env."]
        .iter()
        .any(|sign| text.contains(sign))
    {
        true => install.withheld = Some(config),
        false => install.paths.push(config),
    }
    install.offline_env =
        vec![("CARGO_HOME", cargo_home.into()), ("CARGO_NET_OFFLINE", "true".into())];
    Some(install)
}

fn node(programs: &HostPrograms) -> Option<Install> {
    let node = programs.find("node").or_else(default_of_nvm)?;
    let node = behind_shim(programs, node, &["-p", "process.execPath"])?.canonicalize().ok()?;
    let mut install = Install::of(node.clone());
    install.add_parts(&node, &USUAL_PARTS);
    let cache = folder("npm_config_cache", ".npm");
    install.caches.push(cache.join("_cacache"));
    install.env.push(("npm_config_update_notifier", "false".into()));
    let switches = [("npm_config_offline", "true"), ("npm_config_logs_max", "0")];
    install.offline_env = switches.map(|(name, value)| (name, value.into())).into();
    if install.caches[0].exists() {
        install.offline_env.push(("npm_config_cache", cache.into()));
    }
    Some(install)
}

/// nvm is a shell function, so a program that no shell has started does not have it on its `PATH`.
fn default_of_nvm() -> Option<PathBuf> {
    let nvm = folder("NVM_DIR", ".nvm");
    let numbers = |name: &str| {
        name.trim()
            .trim_start_matches('v')
            .split('.')
            .map_while(|part| part.parse().ok())
            .collect::<Vec<u32>>()
    };
    let wanted = numbers(&fs::read_to_string(nvm.join("alias/default")).unwrap_or_default());
    let installed = fs::read_dir(nvm.join("versions/node")).ok()?.flatten();
    let installed =
        installed.map(|entry| (numbers(&entry.file_name().to_string_lossy()), entry.path()));
    Some(installed.filter(|(version, _)| version.starts_with(&wanted)).max()?.1.join("bin/node"))
}

fn python(programs: &HostPrograms) -> Option<Install> {
    let uv = programs.find("uv");
    // It is only granted and never started here, since it is often in the project.
    let activated =
        std::env::var_os("VIRTUAL_ENV").map(|venv| Path::new(&venv).join("bin/python3"));
    let python =
        activated.filter(|python| python.is_file()).or_else(|| match programs.find("python3") {
            Some(python) => behind_shim(
                programs,
                python,
                &["-I", "-S", "-c", "import sys; print(sys.executable)"],
            ),
            None => path_from(
                programs,
                uv.as_ref()?,
                &["python", "find", "--system", "--no-config", "--offline"],
            ),
        })?;
    let mut install = Install::of(python);
    if let Some(uv) = uv.filter(|uv| !is_shim(uv)) {
        install.add_parts(&uv, &[]);
    }
    // A virtual environment in the project can be of any of these.
    let of_uv = folder("XDG_DATA_HOME", ".local/share").join("uv/python");
    let of_uv = std::env::var_os("UV_PYTHON_INSTALL_DIR").map_or(of_uv, PathBuf::from);
    install.paths.extend([folder("PYENV_ROOT", ".pyenv").join("versions"), of_uv.clone()]);
    if of_uv.exists() {
        install.env.push(("UV_PYTHON_INSTALL_DIR", of_uv.into()));
    }
    install.env.push(("PIP_DISABLE_PIP_VERSION_CHECK", "1".into()));
    Some(install)
}

fn go(programs: &HostPrograms) -> Option<Install> {
    let mut command = programs.command(&programs.find("go")?);
    let answer = ask(command.args(["env", "GOROOT", "GOMODCACHE"]).env("GOTOOLCHAIN", "local"))?;
    let (top, cache) =
        answer.split_once('\n').map(|(top, cache)| (Path::new(top), Path::new(cache)))?;
    let mut install = Install::of(top.join("bin/go"));
    install.add_parts(&top.join("bin/go"), &["bin", "pkg", "src", "lib", "VERSION", "go.env"]);
    install.env.push(("GOROOT", top.into()));
    install.caches.push(cache.into());
    install.offline_env =
        vec![("GOMODCACHE", cache.into()), ("GOPROXY", "off".into()), ("GOSUMDB", "off".into())];
    Some(install)
}

fn java(programs: &HostPrograms) -> Option<Install> {
    let named = std::env::var_os("JAVA_HOME").map(|top| Path::new(&top).join("bin/java"));
    let java = named
        .filter(|java| java.is_file())
        .or_else(|| programs.find("java").filter(|java| !is_shim(java)))?;
    let java = java.canonicalize().ok()?;
    let mut install = Install::of(java.clone());
    let top =
        install.add_parts(&java, &["bin", "lib", "conf", "jmods", "include", "jre", "release"])?;
    install.env.push(("JAVA_HOME", top.into()));
    for tool in
        ["mvn", "gradle"].into_iter().filter_map(|name| programs.find(name)?.canonicalize().ok())
    {
        // Debian's `m2.conf` is a link into `/etc`.
        install.add_parts(&tool, &["bin", "boot", "lib", "conf/logging", "bin/m2.conf"]);
    }
    let (maven, gradle) =
        (home().join(".m2/repository"), folder("GRADLE_USER_HOME", ".gradle").join("caches"));
    install.caches = vec![maven.clone(), gradle.join("modules-2")];
    if install.caches[1].exists() {
        install.env.push(("GRADLE_RO_DEP_CACHE", gradle.into()));
    }
    let options = format!("-Dmaven.repo.local={}", maven.display());
    install.offline_env = vec![("MAVEN_OPTS", options.into()), ("MAVEN_ARGS", "--offline".into())];
    Some(install)
}

fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_else(|| "/".into())
}

/// The folder that `variable` names, or else this one in the home folder.
fn folder(variable: &str, usual: &str) -> PathBuf {
    std::env::var_os(variable)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .unwrap_or_else(|| home().join(usual))
}

/// Whether it only stands for the program, as under pyenv, asdf, mise or Volta.
fn is_shim(program: &Path) -> bool {
    program
        .parent()
        .is_some_and(|folder| folder.ends_with("shims") || folder.ends_with(".volta/bin"))
}

fn behind_shim(programs: &HostPrograms, program: PathBuf, question: &[&str]) -> Option<PathBuf> {
    if is_shim(&program) { path_from(programs, &program, question) } else { Some(program) }
}

fn path_from(programs: &HostPrograms, program: &Path, question: &[&str]) -> Option<PathBuf> {
    Some(PathBuf::from(ask(programs.command(program).args(question))?))
        .filter(|path| path.is_file())
}
