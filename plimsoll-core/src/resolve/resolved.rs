use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::Arc;

use super::checkpoint::Checkpoint;
use super::hide::withheld_in_view;
use super::paths::Paths;
use super::project::Project;
use super::template::TemplateTerms;
use super::toolchain;
use crate::error::{Error, Result, Setting};
use crate::isolation::{Control, Danger, Floor, Note};
use crate::message;
use crate::request::{
    Access, Command, Defaults, Explain, GATEWAY_ADDRESS, Grant, GrantIndex, Image, Labels,
    Lifetimes, Limits, Network, PATH, PROJECT_TIMEOUT, PortMapping, Snapshot, Spec, TemplateStep,
    sort_grants, validate_labels, validate_port,
};

/// A valid [`Spec`] whose paths have been looked up.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Resolved {
    pub(crate) floor: Floor,
    pub(crate) class: Option<String>,
    pub(crate) labels: Labels,
    pub(crate) limits: Limits,
    pub(crate) network: Option<Network>,
    pub(crate) publish: Vec<PortMapping>,
    pub(crate) scratch_on_disk: bool,
    pub(crate) defaults: Defaults,
    pub(crate) lifetimes: Lifetimes,
    pub(crate) notes: Vec<Note>,
    /// The notes on what was chosen for the project and the toolchains.
    pub(crate) choices: Vec<Note>,
    pub(crate) project: Option<Project>,
    pub(crate) explain: Option<Explain>,
    pub(crate) image: Option<Image>,
    pub(crate) writable_root: bool,
    /// Whether commands may name their user.
    pub(crate) has_users: bool,
    pub(crate) snapshot: Option<Snapshot>,
    pub(crate) template: Option<TemplateTerms>,
    /// For a fork, or the copy of a template: what was saved to start from.
    pub(crate) checkpoint: Option<Checkpoint>,
    pub(crate) grants: Vec<Grant>,
    pub(crate) first_on_path: Option<PathBuf>,
    pub(crate) dangers: BTreeSet<Danger>,
    /// The controls that the spec cannot be honoured without.
    pub(crate) needs: BTreeSet<Control>,
}

impl Resolved {
    /// Blocks on the file system if the spec names paths.
    pub(crate) fn new(spec: Spec) -> Result<Resolved> {
        let mut paths = Paths::look_up(&spec, &[])?;
        paths.grants.extend(withheld_in_view(&spec.withheld, &paths.grants, &spec.dangers)?);
        Resolved::with_paths(spec, paths)
    }

    pub(crate) fn with_paths(spec: Spec, paths: Paths) -> Result<Resolved> {
        let spec = with_origin(spec)?;
        let Spec { floor, class, image, limits, dangers, network, mut defaults, lifetimes, .. } =
            spec;
        let Spec { publish, scratch_on_disk, writable_root, snapshot, explain, labels, .. } = spec;
        let has_users = writable_root
            || defaults.user.is_some()
            || snapshot.as_ref().is_some_and(|from| from.origin.has_users);
        let (grants, first_on_path) = (sort_grants(paths.grants)?, paths.first_on_path);
        validate_labels(&labels)?;
        limits.validate()?;
        lifetimes.validate()?;
        publish.iter().try_for_each(|mapping| validate_port(mapping.port, network.is_some()))?;
        if let Some(network) = &network {
            for (name, value) in network.0.variables(GATEWAY_ADDRESS) {
                defaults.env.entry(name.into()).or_insert(value.into());
            }
        }
        let (project, choice) = paths.project.unzip();
        let mut choices = Vec::from_iter(choice);
        if let Some(Project { top, .. }) = &project {
            defaults.cwd.get_or_insert_with(|| top.clone());
        }
        for (toolchain, install) in &paths.toolchains {
            let offline = install.offline_env.iter().filter(|_| network.is_none());
            for (name, value) in install.env.iter().chain(offline) {
                defaults.env.entry(name.into()).or_insert_with(|| value.clone());
            }
            choices.push(toolchain::describe(*toolchain, install, network.is_some()));
        }
        if !paths.toolchains.is_empty() {
            let bins = first_on_path
                .iter()
                .chain(paths.toolchains.values().flat_map(|install| &install.bins));
            defaults.env.entry("PATH".into()).or_insert_with(|| search_path(bins));
        }
        let has_host_programs = first_on_path.is_some() || !paths.toolchains.is_empty();
        defaults.apply(Command::new("any")).validate()?;
        if image.is_some() && has_host_programs {
            return Err(Error::invalid_setting(message![
                "a Python or a toolchain of the host's cannot run on an image's libraries: use ",
                Setting::IMAGE,
                " or ",
                if first_on_path.is_some() { Setting::PYTHON } else { Setting::TOOLCHAIN }
            ]));
        }
        if writable_root && image.is_none() {
            return Err(Error::invalid_setting(message![
                "the host's own programs cannot be changed: a writable root needs ",
                Setting::IMAGE
            ]));
        }

        let mut needs: BTreeSet<Control> = limits.stated().collect();
        needs.extend(network.as_ref().map(|_| Control::EGRESS));
        needs.extend(publish.first().map(|_| Control::PORTS));
        needs.extend(scratch_on_disk.then_some(Control::SCRATCH_ON_DISK));
        needs.extend(image.as_ref().map(|_| Control::IMAGES));
        needs.extend(writable_root.then_some(Control::WRITABLE_ROOT));
        needs.extend(has_users.then_some(Control::USERS));
        needs.extend(snapshot.as_ref().map(|_| Control::SNAPSHOTS));
        needs.extend(has_host_programs.then_some(Control::HOST_PYTHON));
        needs.extend(project.as_ref().map(|_| Control::PROJECTS));
        needs.extend(explain.map(|_| Control::EXPLAIN));
        let index = GrantIndex::new(&grants);
        for grant in &grants {
            let around = grant.path().parent().and_then(|up| index.access_at(up));
            needs.insert(match (grant.access(), around) {
                (Access::Hidden, _) => Control::HIDDEN_PATHS,
                (Access::Writable, _) => Control::WRITABLE_GRANTS,
                (Access::ReadOnly, Some(Access::Writable)) => Control::NESTED_GRANTS,
                (Access::ReadOnly, _) => Control::READ_ONLY_GRANTS,
            });
        }
        Ok(Resolved {
            floor,
            class,
            labels,
            limits,
            network,
            publish,
            scratch_on_disk,
            defaults,
            lifetimes,
            notes: paths.notes,
            choices,
            project,
            explain,
            image,
            writable_root,
            has_users,
            snapshot,
            template: None,
            checkpoint: None,
            grants,
            first_on_path,
            dangers,
            needs,
        })
    }

    /// Also demands the controls that this command cannot be honoured without.
    pub(crate) fn need_for(&mut self, command: &Command) {
        self.needs.extend(command.needed_controls());
        self.has_users |= command.user.is_some();
    }

    /// Makes it a copy of a template with these imports.
    pub(crate) fn copy_template(&mut self, imports: Arc<[String]>) {
        self.needs.insert(Control::TEMPLATES);
        let (defaults, has_short_name) = (self.defaults.clone(), self.first_on_path.is_some());
        self.template =
            Some(TemplateTerms { step: TemplateStep::Resume, imports, defaults, has_short_name });
    }

    /// Gives a command the sandbox's defaults, and lets the template's Python take its place if that can.
    pub(crate) fn complete(&self, command: Command) -> Command {
        let mut command = self.defaults.apply(command);
        // The notes that explain a failure come from a tracer, which follows a program from its start.
        if self.explain.is_none()
            && self.template.as_ref().is_some_and(|template| template.covers(&command))
        {
            command.template = Some(TemplateStep::Resume);
        }
        command
    }

    /// Gives a command in a project its longer default timeout. A class has set its own by now.
    pub(crate) fn with_timeout(&self, mut command: Command) -> Command {
        if self.project.is_some() && !command.is_open_ended {
            command.timeout.get_or_insert(PROJECT_TIMEOUT);
        }
        command
    }

    pub(crate) fn has_grants(&self) -> bool {
        !self.grants.is_empty()
    }

    /// Whether a sandbox that was launched for this is one for `other` too.
    pub(crate) fn is_same_sandbox(&self, other: &Resolved) -> bool {
        // The gateway is attached only when a sandbox is handed out.
        let bare = |own: &Resolved| Resolved {
            network: None,
            needs: BTreeSet::new(),
            labels: Labels::new(),
            ..own.clone()
        };
        bare(self) == bare(other)
    }
}

/// These folders, and then the usual ones. One of those keeps its place, so that it hides no other toolchain.
fn search_path<'a>(folders: impl Iterator<Item = &'a PathBuf>) -> OsString {
    let usual = Vec::from_iter(PATH.split(':').map(OsStr::new));
    let own = folders.map(|folder| folder.as_os_str()).filter(|folder| !usual.contains(folder));
    Vec::from_iter(own.chain(usual.iter().copied())).join(OsStr::new(":"))
}

/// A snapshot's files belong on its own image.
pub(super) fn with_origin(spec: Spec) -> Result<Spec> {
    let Some(origin) = spec.snapshot.as_ref().map(|from| from.origin.clone()) else {
        return Ok(spec);
    };
    if origin.image.is_some() && spec.image.is_some() && origin.image != spec.image {
        return Err(Error::invalid_setting(message![
            "the snapshot was taken on another image, and brings that one: leave out ",
            Setting::IMAGE
        ]));
    }
    let writable_root = spec.writable_root || origin.writable_root;
    Ok(Spec { image: origin.image.or(spec.image), writable_root, ..spec })
}
