//! One class of workload.

use std::path::{Path, PathBuf};
use std::time::Duration;

use plimsoll_core::internal::{Bounds, DANGERS, TOOLCHAINS};
use plimsoll_core::{Boundary, Control, Danger, Enforcement, Floor, Spec, Tier};

use super::access;
use super::network::NetworkRules;
use crate::document::{Parsed, Table, Value, closest};
use crate::limits::StatedLimits;

// A near miss of a name in these two lists is refused. So they never grow: a stored policy could
// have such a name.

#[rustfmt::skip]
const CONTROLS: [&str; 20] = [
    "filesystem", "network", "processes", "syscalls", "private_view", "read_only_grants", "writable_grants",
    "live_grants", "nested_grants", "hidden_paths", "host_python", "images", "egress", "wall_time", "output",
    "cpu_time", "cpus", "memory", "tasks", "disk",
];
/// In the order of their tiers.
const BUILT_IN: [&str; 4] = ["process", "container", "gvisor", "firecracker"];

/// What a policy says of one class of workload.
#[derive(Clone, Debug)]
pub struct Class {
    pub(crate) name: String,
    pub(crate) description: Option<String>,
    floor: Floor,
    backends: Vec<String>,
    requires_acceptance: bool,
    pub(crate) max_acceptance_age: Option<Duration>,
    pub(super) image: Option<String>,
    /// Each with the key that named it.
    pub(crate) paths: Vec<(&'static str, PathBuf)>,
    pub(crate) dangers: Vec<Danger>,
    pub(crate) memory: Option<u64>,
    pub(crate) disk: Option<u64>,
    pub(super) network: NetworkRules,
    /// All but the image and the network, which are looked up for each sandbox.
    pub(super) bounds: Bounds,
    /// What it states besides its floor, for people.
    pub(crate) terms: Vec<String>,
    /// Those of the terms that let anything through the wall, or hide it.
    pub(crate) reach: Reach,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Reach {
    pub(crate) files: Vec<String>,
    pub(crate) network: Vec<String>,
    pub(crate) ports: Vec<String>,
}

impl Class {
    /// Its name, as the policy spells it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The weakest wall that it accepts.
    pub fn floor(&self) -> &Floor {
        &self.floor
    }

    /// Whether it runs only on a backend whose acceptance holds.
    pub fn requires_acceptance(&self) -> bool {
        self.requires_acceptance
    }

    /// What it states besides its floor, such as `memory 512MiB`. The wording may change.
    #[doc(alias = "settings")]
    pub fn terms(&self) -> &[String] {
        &self.terms
    }

    pub(crate) fn lists(&self, backend: &str) -> bool {
        self.backends.is_empty() || self.backends.iter().any(|b| b.eq_ignore_ascii_case(backend))
    }

    pub(crate) fn allows(&self, control: &Control) -> bool {
        !self.bounds.forbidden.contains(control)
    }

    pub(crate) fn has_ports(&self) -> bool {
        !self.bounds.ports.is_empty()
    }

    /// Whether a request of this class could use the control on this backend.
    pub(crate) fn allows_on(&self, declared: &Boundary, control: &Control) -> bool {
        self.allows(control) && declared.controls().get(control) != Enforcement::Absent
    }

    /// Whether a sandbox of this class is one of `other` too.
    pub(crate) fn is_like(&self, other: &Class) -> bool {
        // The terms are for people, and leave out the values of variables and the details of services.
        (&self.bounds.spec, &self.terms, &self.network.details)
            == (&other.bounds.spec, &other.terms, &other.network.details)
    }

    pub(super) fn writable_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.paths.iter().filter(|(key, _)| as_grant(key) == "rw").map(|(_, path)| path)
    }

    /// The key of the deepest rule that covers `path`. It blocks.
    pub(crate) fn rule_for(&self, path: &Path) -> Option<&'static str> {
        let shared = [(Danger::HOST_TMP, "/tmp"), (Danger::HOST_SHM, "/dev/shm")].into_iter();
        let shared = shared.filter(|(danger, _)| self.dangers.contains(danger));
        let rules = self.paths.iter().map(|(key, top)| (as_grant(key), real(top)));
        let rules = rules.chain(shared.map(|(_, top)| ("rw", top.into())));
        let path = real(path);
        let covering = rules.filter(|(_, top)| path.starts_with(top));
        covering.max_by_key(|(_, top)| top.as_os_str().len()).map(|(key, _)| key)
    }

    /// Code must not be able to rewrite its own rules and evidence, or to read a secret.
    pub(super) fn check_protected(&self, what: &str, path: &Path, is_secret: bool) -> Parsed<()> {
        let is_inside = |(key, top): &(&'static str, PathBuf)| {
            as_grant(key) == "rw" && real(top).starts_with(real(path))
        };
        let verb = match self.rule_for(path) {
            Some("rw") => "change",
            Some("ro") if is_secret => "read",
            _ if self.paths.iter().any(is_inside) => "change",
            _ => return Ok(()),
        };
        Err(format!("its code could {verb} {what}: move that out of its grants, or `hide` it"))
    }

    pub(super) fn read(name: &str, value: Value<'_>) -> Parsed<Class> {
        if name.trim().is_empty() || name.chars().count() > 100 || name.contains(char::is_control) {
            value.report_error(
                "a class's name has 1 to 100 characters, and no control character".into(),
            );
        }
        value.table(|table| {
            let tier =
                table.need("floor", "`floor = \"container\"`", |value| value.choice(Tier::ALL));
            let mut class = Class {
                name: name.into(),
                floor: tier.unwrap_or(Tier::Vm).into(),
                description: table.get("description", Value::text).map(Into::into),
                backends: table.list("backends", backend),
                requires_acceptance: table.get("require_acceptance", Value::flag).unwrap_or(false),
                max_acceptance_age: table.get("max_acceptance_age", age),
                image: table.get("image", Value::text).map(Into::into),
                dangers: table.list("dangers", |value| value.choice(DANGERS)),
                paths: Vec::new(),
                network: NetworkRules::read(table),
                memory: None,
                disk: None,
                bounds: Bounds::default(),
                terms: Vec::new(),
                reach: Reach::default(),
            };
            if class.max_acceptance_age.is_some() && !class.requires_acceptance {
                table.report_error(
                    "`max_acceptance_age` stops nothing without `require_acceptance = true`",
                );
            }
            let is_below = |name: &String| {
                BUILT_IN.iter().zip(Tier::ALL).any(|(own, its)| own == name && Some(its) < tier)
            };
            if !class.backends.is_empty() && class.backends.iter().all(is_below) {
                table.report_error(
                    "all of its `backends` are below its floor, so nothing could run",
                );
            }
            class.terms.extend(class.backends.iter().map(|name| format!("backend {name}")));
            class.terms.extend(class.image.iter().map(|name| format!("image {name}")));
            class.terms.extend(class.dangers.iter().map(|name| format!("danger {name}")));
            for (control, how) in table.named("controls", control) {
                class.terms.push(format!("{control} must be {how}"));
                class.floor = class.floor.with(control, how);
            }
            let spec = Spec::new().class(name).floor(class.floor.clone());
            class.bounds.spec = class.dangers.iter().cloned().fold(spec, Spec::danger);
            class.read_grants(table);
            class.terms.extend_from_slice(&class.reach.files);
            class.read_environment(table);
            class.reach.network.clone_from(&class.network.terms);
            class.reach.ports = access::read_ports(table, &mut class.bounds);
            class.terms.extend_from_slice(&class.reach.ports);
            for danger in &class.dangers {
                let Reach { files, network, .. } = &mut class.reach;
                let terms = if *danger == Danger::HOST_NETWORK { network } else { files };
                terms.push(format!("danger {danger}"));
            }
            access::read(table, &mut class.bounds, &mut class.terms);
            if class.image.is_none() && class.allows(&Control::WRITABLE_ROOT) {
                table.report_error(
                    "the host's own programs cannot be changed: `writable_root` needs an `image`",
                );
            }
            let mut limits = StatedLimits::read(table, std::mem::take(&mut class.bounds));
            limits.read_lifetimes(table);
            (class.bounds, class.memory, class.disk) = (limits.bounds, limits.memory, limits.disk);
            class.terms.extend(class.network.terms.iter().cloned().chain(limits.terms));
            class
        })
    }

    fn read_grants(&mut self, table: &mut Table<'_>) {
        type Add = fn(Spec, PathBuf) -> Spec;
        let lists: [(_, _, Add); 3] = [
            ("ro", "reads", Spec::read_only),
            ("rw", "writes", Spec::writable),
            ("hide", "cannot see", Spec::hide),
        ];
        let mut found = Vec::new();
        for (key, verb, add) in lists {
            found.extend(
                table.list(key, Value::path).into_iter().map(|path| (key, verb, add, path)),
            );
        }
        let python = table.get("python", Value::path);
        if python.is_some() && self.image.is_some() {
            table.report_error(
                "a Python of the host's cannot run in an image: keep `image` or `python`",
            );
        }
        found.extend(python.map(|path| ("python", "runs", Spec::python as Add, path)));
        let project = table.get("project", Value::path);
        found.extend(
            project.map(|path| ("project", "works on the project", Spec::project as Add, path)),
        );
        for (key, verb, add, path) in found {
            self.reach.files.push(format!("{verb} {}", path.display()));
            self.bounds.change(|spec| add(spec, path.clone()));
            self.paths.push((key, path));
        }
    }

    fn read_environment(&mut self, table: &mut Table<'_>) {
        for toolchain in table.list("toolchains", |value| value.choice(TOOLCHAINS)) {
            if self.image.is_some() {
                table.report_error("a toolchain of the host's cannot run in an image: keep `image` or `toolchains`");
            }
            let term = self.terms.push_mut(format!("runs the host's {toolchain} toolchain"));
            self.reach.files.push(term.clone());
            self.bounds.change(|spec| spec.toolchain(toolchain));
        }
        if let Some(folder) = table.get("cwd", Value::path) {
            self.terms.push(format!("starts in {}", folder.display()));
            self.bounds.change(|spec| spec.cwd(folder));
        }
        for (name, value) in table.named("env", variable) {
            self.terms.push(format!("sets {name}"));
            self.bounds.change(|spec| spec.env(name, value));
        }
    }
}

fn as_grant(key: &'static str) -> &'static str {
    if key == "project" { "rw" } else { key }
}

/// A bare number would be seconds, where days are surely meant.
fn age(value: Value<'_>) -> Parsed<Duration> {
    let age = value.time().ok().filter(|age| !age.is_zero() && value.number().is_err());
    age.ok_or_else(|| "give a time with its unit, such as \"30d\" or \"12h\"".into())
}

/// A third party's backends and controls have names of their own, so only near misses are refused.
fn open_name(name: &str, known: &[&str]) -> Parsed<String> {
    let name = name.trim().to_lowercase();
    match closest(&name, known) {
        Some(near) if strsim::damerau_levenshtein(near, &name) <= 2 && near != name => {
            Err(format!("{name:?} is unknown: did you mean {near:?}?"))
        }
        _ => Ok(name),
    }
}

fn variable<'a>(name: &'a str, value: Value<'a>) -> Parsed<(&'a str, String)> {
    match value.word()? {
        _ if name.is_empty() || name.contains(['=', '\0']) => {
            Err("use a name without '=' or NUL".into())
        }
        text if text.contains('\0') => Err("its value has a NUL in it".into()),
        text => Ok((name, text)),
    }
}

fn backend(value: Value<'_>) -> Parsed<String> {
    open_name(value.text()?, &BUILT_IN)
}

fn control(name: &str, value: Value<'_>) -> Parsed<(Control, Enforcement)> {
    let name = open_name(name, &CONTROLS)?;
    Ok((name.into(), value.choice([Enforcement::Monitored, Enforcement::Enforced])?))
}

/// The real path of as much of `path` as exists.
fn real(path: &Path) -> PathBuf {
    let resolve = |top: &Path| Some(top.canonicalize().ok()?.join(path.strip_prefix(top).ok()?));
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.to_owned()).components().collect()
}
