//! A request can tighten its class, and never loosen it.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::hide::withheld_in_view;
use super::links::check_class_grants;
use super::paths::Paths;
use super::resolved::{Resolved, with_origin};
use crate::error::{Error, ErrorKind, Result};
use crate::isolation::Control;
use crate::request::{
    Access, Command, GrantIndex, Image, Lifetimes, Limits, PROJECT_TIMEOUT, PortMapping, Snapshot,
    Spec,
};
use crate::text::units::{Size, Time};

/// The most that a class allows. What it does not state stays at the default.
#[derive(Clone, Debug, Default)]
pub struct Bounds {
    /// For the sandbox.
    pub spec: Spec,
    /// For each command.
    pub timeout: Option<Duration>,
    /// For each command.
    pub max_output: Option<u64>,
    /// For each command.
    pub output_ceiling: Option<u64>,
    /// The ports of the sandbox that the host may connect to.
    pub ports: Vec<RangeInclusive<u16>>,
    /// Where the host may listen for them, besides its loopback.
    pub host_addresses: Vec<IpAddr>,
    /// What no request may use. Each is named as its key in the policy is.
    pub forbidden: BTreeSet<Control>,
    /// The host paths that the code of any class can write to.
    pub writable_by_any: Arc<[PathBuf]>,
}

impl Bounds {
    /// Checks that each limit is in range.
    pub fn validate(&self) -> Result<()> {
        self.spec.limits.validate()?;
        self.spec.lifetimes.validate()?;
        self.apply(Command::new("any")).validate()
    }

    /// Changes what it says of the sandbox.
    pub fn change(&mut self, change: impl FnOnce(Spec) -> Spec) {
        self.spec = change(std::mem::take(&mut self.spec));
    }

    /// `command`, with exactly these limits.
    pub fn apply(&self, mut command: Command) -> Command {
        let timeout = self.timeout.or(self.spec.project.as_ref().map(|_| PROJECT_TIMEOUT));
        (command.timeout, command.max_output, command.output_ceiling) =
            (timeout, self.max_output, self.output_ceiling);
        command
    }

    /// The limit on CPU time.
    pub fn cpu_time(&self) -> Option<Duration> {
        self.spec.limits.cpu_time
    }

    /// The class's image.
    pub fn image(&self) -> Option<&Image> {
        self.spec.image.as_ref()
    }

    /// The class's sandbox, with whatever `asked` tightens. It blocks.
    pub(crate) fn confine(&self, asked: Spec) -> Result<Resolved> {
        let (class, asked) = (&self.spec, with_origin(asked)?);
        if let Some(snapshot) = &asked.snapshot {
            self.allow_snapshot(snapshot)?;
        }
        let needed = [
            asked.writable_root.then_some(Control::WRITABLE_ROOT),
            asked.defaults.user.as_ref().map(|_| Control::USERS),
            asked.explain.map(|_| Control::EXPLAIN),
        ];
        needed.iter().flatten().try_for_each(|control| self.allow_control(control))?;
        if let Some(danger) = asked.dangers.difference(&class.dangers).next() {
            return Err(self.forbid(format!("the {danger} danger"), "dangers"));
        }
        if asked.image.is_some() && asked.image != class.image {
            return Err(self.forbid("that image", "image"));
        }
        if asked.scratch_on_disk && !class.scratch_on_disk {
            return Err(self.forbid("scratch space on disk", "scratch_on_disk"));
        }
        asked.publish.iter().try_for_each(|mapping| self.allow_mapping(*mapping))?;
        let limits = self.limits(&asked.limits)?;
        let (own, usual) = (asked.lifetimes, class.lifetimes);
        let lifetimes = Lifetimes {
            idle: self.pick("idle_timeout", own.idle, Some(usual.idle()), Time)?.or(usual.idle),
            total: self.pick("lifetime", own.total, Some(usual.total()), Time)?.or(usual.total),
        };
        let network = match (&class.network, &asked.network) {
            (usual, None) => Ok(usual.clone()),
            (Some(usual), Some(own)) => usual.0.narrowed(&*own.0).map(Some),
            (None, Some(_)) => Err("any network".into()),
        };
        let network = network.map_err(|what| self.forbid(what, "allow_hosts"))?;

        // Real paths are compared, and then used, so a link that changes meanwhile gains nothing.
        let mut paths = Paths::look_up(class, &[])?;
        let named = class.grants.iter().map(|(path, _)| path).chain(&class.project);
        let named = BTreeSet::from_iter(named.flat_map(std::path::absolute));
        let named = paths.grants.iter().filter(|grant| named.contains(grant.spelled()));
        check_class_grants(named, &self.writable_by_any)?;
        let mut own = Paths::look_up(&asked, &paths.grants)?;
        own.grants.extend(withheld_in_view(&asked.withheld, &paths.grants, &class.dangers)?);
        let allowed = GrantIndex::new(&paths.grants);
        for grant in &own.grants {
            if grant.access() > allowed.access_at(grant.path()).unwrap_or(Access::Hidden) {
                let (verb, key) = match grant.access() {
                    Access::Writable => ("writing to", "rw"),
                    _ => ("reading", "ro"),
                };
                return Err(self.forbid(format!("{verb} {:?}", grant.path()), key));
            }
        }
        let tightened = GrantIndex::new(&own.grants);
        paths
            .grants
            .retain(|rule| tightened.get(rule.path()).is_none_or(|own| own >= rule.access()));
        paths.notes.extend(own.notes);
        paths.grants.extend(own.grants);
        paths.first_on_path = own.first_on_path.or(paths.first_on_path);
        paths.project = own.project.or(paths.project);
        paths.toolchains.extend(own.toolchains);
        let mut defaults = asked.defaults;
        defaults.env = class.defaults.env.clone().into_iter().chain(defaults.env).collect();
        defaults.cwd =
            match (class.defaults.cwd.clone().filter(|_| asked.project.is_none()), defaults.cwd) {
                (Some(usual), Some(own)) => Some(usual.join(own)),
                (usual, own) => own.or(usual),
            };
        Resolved::with_paths(
            Spec {
                limits,
                lifetimes,
                network,
                writable_root: asked.writable_root,
                snapshot: asked.snapshot,
                publish: asked.publish,
                defaults,
                labels: asked.labels,
                explain: asked.explain,
                ..class.clone().floor(asked.floor)
            },
            paths,
        )
    }

    /// `asked`, with the class's limits wherever it states none.
    pub(crate) fn confine_command(&self, mut asked: Command) -> Result<Command> {
        let usual = self.apply(Command::new("any"));
        let (timeout, kept, ceiling) = (usual.get_timeout(), usual.kept(), usual.ceiling());
        asked.needed_controls().try_for_each(|control| self.allow_control(&control))?;
        let unstated = if asked.is_open_ended { self.spec.lifetimes.total() } else { timeout };
        asked.timeout =
            self.pick("timeout", asked.timeout, Some(timeout), Time)?.or(Some(unstated));
        asked.max_output =
            self.pick("max_output", asked.max_output, Some(kept), Size)?.or(Some(kept));
        asked.output_ceiling = self
            .pick("output_ceiling", asked.output_ceiling, Some(ceiling), Size)?
            .or(Some(ceiling));
        Ok(asked)
    }

    pub(crate) fn allow_control(&self, control: &Control) -> Result<()> {
        if self.forbidden.contains(control) {
            return Err(self.forbid(format!("the use of `{control}`"), control.as_str()));
        }
        Ok(())
    }

    pub(crate) fn allow_port(&self, port: u16) -> Result<()> {
        if self.ports.iter().any(|range| range.contains(&port)) {
            return Ok(());
        }
        Err(self.forbid(format!("connections to port {port}"), "publish"))
    }

    pub(crate) fn allow_mapping(&self, mapping: PortMapping) -> Result<()> {
        self.allow_port(mapping.port)?;
        match mapping.host.ip() {
            address if address.is_loopback() || self.host_addresses.contains(&address) => Ok(()),
            address => Err(self.forbid(format!("listening on {address}"), "publish_addresses")),
        }
    }

    /// Files must not pass from one class to another, whose rules may be looser.
    fn allow_snapshot(&self, snapshot: &Snapshot) -> Result<()> {
        self.allow_control(&Control::SNAPSHOTS)?;
        let [own, theirs] = [&self.spec.class, &snapshot.origin.class]
            .map(|name| name.as_deref().unwrap_or_default());
        if own.to_lowercase() == theirs.to_lowercase() {
            return Ok(());
        }
        let why = format!(
            "the class {own:?} starts only from its own snapshots, and this one's class is {theirs:?}"
        );
        Err(Error::new(ErrorKind::NotAllowed, why).nothing_ran())
    }

    fn limits(&self, asked: &Limits) -> Result<Limits> {
        let class = &self.spec.limits;
        let cpus = |thousandths| f64::from(thousandths) / 1000.0;
        Ok(Limits {
            memory: self.pick("memory", asked.memory, Some(class.memory()), Size)?.or(class.memory),
            tasks: self.pick("tasks", asked.tasks, Some(class.tasks()), u64::from)?.or(class.tasks),
            disk: self.pick("disk", asked.disk, Some(class.disk()), Size)?.or(class.disk),
            cpu_time: self
                .pick("cpu_time", asked.cpu_time, class.cpu_time, Time)?
                .or(class.cpu_time),
            millicpus: self
                .pick("cpus", asked.millicpus, class.millicpus, cpus)?
                .or(class.millicpus),
        })
    }

    /// Gives `asked` back, unless it is more than `most`.
    fn pick<T: Copy + Ord, D: Display>(
        &self,
        key: &str,
        asked: Option<T>,
        most: Option<T>,
        show: fn(T) -> D,
    ) -> Result<Option<T>> {
        match asked.zip(most) {
            Some((asked, most)) if asked > most => {
                let (asked, most) = (show(asked), show(most));
                Err(self.forbid(format!("{key} = {asked}, which is more than its {most}"), key))
            }
            _ => Ok(asked),
        }
    }

    fn forbid(&self, what: impl Display, key: &str) -> Error {
        let class = self.spec.class.as_deref().unwrap_or_default();
        let message = format!(
            "the class {class:?} does not allow {what}. A request can only tighten its class: ask \
             for less, or change `{key}` in the policy"
        );
        Error::new(ErrorKind::NotAllowed, message).nothing_ran()
    }
}
