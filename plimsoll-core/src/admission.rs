//! The two floor checks: at admission, against what a backend declares, and at launch, against what
//! its sandbox shows.

use std::collections::BTreeSet;
use std::net::SocketAddrV4;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::cells::Interpreter;
use crate::defaults::Defaults;
use crate::grant::{self, Access, Grant, GrantIndex};
use crate::internal::{SandboxAudit, run_blocking};
use crate::lease::Lifetimes;
use crate::limits::Limits;
use crate::sandbox::Instance;
use crate::{
    Boundary, Command, Control, Danger, Enforcement, Error, ErrorKind, Floor, Image, Network, Note,
    NoteKind, Result, Sandbox, Spec, Tier, hide, network, python,
};

/// A [`Spec`] that has passed the floor check for one backend. Only core can make one.
#[derive(Debug)]
pub struct Admitted(Resolved);

impl Admitted {
    /// The floor in force.
    pub fn floor(&self) -> &Floor {
        &self.0.floor
    }

    /// The image to show instead of the host's programs.
    pub fn image(&self) -> Option<&Image> {
        self.0.image.as_ref()
    }

    /// The rules for host paths, parents first.
    pub fn grants(&self) -> &[Grant] {
        &self.0.grants
    }

    /// A granted folder that goes first on `PATH`.
    pub fn first_on_path(&self) -> Option<&Path> {
        self.0.first_on_path.as_deref()
    }

    /// Where on its own loopback the sandbox listens for [`Instance::accept`], if it has a network.
    pub fn gateway(&self) -> Option<SocketAddrV4> {
        self.0.network.as_ref().map(|_| network::ADDRESS)
    }

    /// The sandbox's limits.
    pub fn limits(&self) -> &Limits {
        &self.0.limits
    }

    /// Whether the caller opted in to `danger`.
    pub fn allows(&self, danger: &Danger) -> bool {
        self.0.dangers.contains(danger)
    }
}

/// A valid [`Spec`] whose paths have been looked up.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Resolved {
    pub(crate) floor: Floor,
    pub(crate) class: Option<String>,
    pub(crate) limits: Limits,
    pub(crate) network: Option<Network>,
    pub(crate) defaults: Defaults,
    pub(crate) lifetimes: Lifetimes,
    pub(crate) notes: Vec<Note>,
    image: Option<Image>,
    grants: Vec<Grant>,
    first_on_path: Option<PathBuf>,
    dangers: BTreeSet<Danger>,
    /// The controls that the spec cannot be honoured without.
    needs: BTreeSet<Control>,
}

/// A sandbox that has passed both checks, and has run none of the caller's code.
pub(crate) struct Launched {
    pub(crate) backend: Arc<dyn Sandbox>,
    pub(crate) declared: Boundary,
    pub(crate) instance: Box<dyn Instance>,
    /// Python's and JavaScript's, if a pool has started them.
    pub(crate) interpreters: [Option<Interpreter>; 2],
}

/// What a [`Spec`]'s paths lead to on the host.
pub(crate) struct Paths {
    pub(crate) grants: Vec<Grant>,
    pub(crate) first_on_path: Option<PathBuf>,
    pub(crate) notes: Vec<Note>,
}

impl Paths {
    /// Blocks on the file system if the spec names paths.
    pub(crate) fn look_up(spec: &Spec, inherited: &[Grant]) -> Result<Paths> {
        let mut grants = Vec::new();
        for (path, access) in spec.grants.iter().filter(|(_, access)| *access != Access::Hidden) {
            grants.extend(Grant::resolve(path, *access)?);
        }
        let mut notes = Vec::from_iter(single_file_note(&grants));
        let (hidden, unmatched) = hide::resolve(spec, &grants, inherited)?;
        grants.extend(hidden);
        notes.extend(unmatched);
        let python = spec.python.as_ref().map(|given| python::grant(given, &mut grants));
        Ok(Paths { first_on_path: python.transpose()?, grants, notes })
    }
}

impl Resolved {
    /// Blocks on the file system if the spec names paths.
    pub(crate) fn new(spec: Spec) -> Result<Resolved> {
        let mut paths = Paths::look_up(&spec, &[])?;
        paths.grants.extend(hide::withheld_in_view(&spec.withheld, &paths.grants, &spec.dangers)?);
        Resolved::with_paths(spec, paths)
    }

    pub(crate) fn with_paths(spec: Spec, paths: Paths) -> Result<Resolved> {
        let Spec { floor, class, image, limits, dangers, network, mut defaults, lifetimes, .. } =
            spec;
        let (grants, first_on_path) = (grant::settle(paths.grants)?, paths.first_on_path);
        limits.validate()?;
        lifetimes.validate()?;
        for (name, value) in
            network.iter().flat_map(|network| network.0.variables(network::ADDRESS))
        {
            defaults.env.entry(name.into()).or_insert(value.into());
        }
        defaults.apply(Command::new("any")).validate()?;
        if image.is_some() && first_on_path.is_some() {
            return Err(Error::invalid(
                "a Python of the host's cannot run on an image's libraries: use --image or --python",
            ));
        }

        let mut needs: BTreeSet<Control> = limits.stated().collect();
        needs.extend(network.as_ref().map(|_| Control::EGRESS));
        needs.extend(image.as_ref().map(|_| Control::IMAGES));
        needs.extend(first_on_path.as_ref().map(|_| Control::HOST_PYTHON));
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
            limits,
            network,
            defaults,
            lifetimes,
            notes: paths.notes,
            image,
            grants,
            first_on_path,
            dangers,
            needs,
        })
    }

    /// Also demands the controls that this command cannot be honoured without.
    pub(crate) fn need_for(&mut self, command: &Command) {
        self.needs.extend(needed_by(command));
    }

    pub(crate) fn has_grants(&self) -> bool {
        !self.grants.is_empty()
    }

    /// Whether a sandbox that was launched for this is one for `other` too.
    pub(crate) fn is_same_sandbox(&self, other: &Resolved) -> bool {
        // The gateway is attached only when a sandbox is handed out.
        let bare =
            |own: &Resolved| Resolved { network: None, needs: BTreeSet::new(), ..own.clone() };
        bare(self) == bare(other)
    }

    /// The first check. Returns what the backend declares.
    pub(crate) async fn admit(
        &self,
        backend: &Arc<dyn Sandbox>,
        case: Option<&Arc<dyn SandboxAudit>>,
    ) -> Result<Boundary> {
        let (tier, floor) = (backend.tier(), self.floor.tier());
        if tier < floor {
            return Err(below(format!("the {tier} tier is below the {floor} floor")));
        }
        // `declare` is handed none of the caller's code.
        let declared = backend.declare().await.map_err(Error::nothing_ran)?;
        self.check(tier, &declared)?;
        let Some(case) = case.cloned() else { return Ok(declared) };
        let name = backend.name().to_owned();
        run_blocking(move || case.admit(&name, &declared).map(|()| declared))
            .await
            .map_err(Error::nothing_ran)
    }

    /// Opens a sandbox on `backend`, if it passes both checks.
    pub(crate) async fn launch(
        &self,
        backend: &Arc<dyn Sandbox>,
        case: Option<&Arc<dyn SandboxAudit>>,
    ) -> Result<Launched> {
        let (tier, declared) = (backend.tier(), self.admit(backend, case).await?);
        let instance = backend.open(Admitted(self.clone())).await?;
        let shown = instance.boundary();
        let checked = self.check(tier, shown).and_then(|()| match &self.image {
            Some(image) if shown.image() != Some(image.digest()) => {
                Err(below("it shows another image".into()))
            }
            _ => Ok(()),
        });
        if let Err(refusal) = checked {
            // Dropping the instance kills it too, so the refusal is the error that matters.
            let _ = instance.close().await;
            return Err(Error::new(refusal.kind(), format!("at launch, {refusal}")).nothing_ran());
        }
        Ok(Launched { backend: backend.clone(), declared, instance, interpreters: [None, None] })
    }

    fn check(&self, declared: Tier, shown: &Boundary) -> Result<()> {
        if shown.tier() < declared {
            let shown = shown.tier();
            return Err(below(format!("it declares the {declared} tier but shows only {shown}")));
        }
        if let Some(shortfall) = self.floor.shortfall(shown.tier(), shown.controls()) {
            let advice = shown.advice().iter().map(|advice| format!(". {advice}"));
            return Err(below(shortfall + &advice.collect::<String>()));
        }
        if let Some(danger) = shown.dangers().difference(&self.dangers).next() {
            return Err(below(format!("it needs the {danger} danger, which was not opted in to")));
        }
        check_needs(self.needs.iter(), shown)
    }
}

/// Refuses a session's command that needs a control which its sandbox lacks.
pub(crate) fn check_command(command: &Command, shown: &Boundary) -> Result<()> {
    check_needs(needed_by(command).iter(), shown)
}

fn needed_by(command: &Command) -> Option<Control> {
    command.get_merge_stderr().then_some(Control::MERGED_OUTPUT)
}

fn check_needs<'a>(mut needs: impl Iterator<Item = &'a Control>, shown: &Boundary) -> Result<()> {
    match needs.find(|need| shown.controls().get(need) == Enforcement::Absent) {
        Some(need) => Err(Error::new(ErrorKind::Unsupported, lacking(need)).nothing_ran()),
        None => Ok(()),
    }
}

fn single_file_note(grants: &[Grant]) -> Option<Note> {
    let index = GrantIndex::new(grants);
    let is_alone = |grant: &&Grant| {
        let around = grant.path().parent().and_then(|folder| index.access_at(folder));
        grant.access() == Access::Writable && !grant.is_folder && around != Some(Access::Writable)
    };
    let text = format!(
        "--rw {:?} grants a single file, so programs that replace it by a rename, such as sed -i and \
         most editors, fail on it: grant its folder instead",
        grants.iter().find(is_alone)?.path()
    );
    Some(Note::new(NoteKind::SINGLE_FILE_GRANT, text))
}

fn below(why: String) -> Error {
    Error::new(ErrorKind::FloorNotMet, why).nothing_ran()
}

fn lacking(control: &Control) -> String {
    let what = if *control == Control::HIDDEN_PATHS {
        "hide a path (--hide); use --copy with --exclude, or another backend"
    } else if *control == Control::NESTED_GRANTS {
        "keep a path read-only inside a writable one; grant less with --rw, or use another backend"
    } else if *control == Control::WRITABLE_GRANTS {
        "grant a writable host folder (--rw); use --copy and --collect, or another backend"
    } else if *control == Control::READ_ONLY_GRANTS {
        "grant a host folder (--ro); use --copy, or another backend"
    } else if *control == Control::EGRESS {
        "hold the code to an allow-list (--allow-host, or a service); use a stronger tier"
    } else if *control == Control::MERGED_OUTPUT {
        "merge standard error into standard output; read the two apart, or use another backend"
    } else if *control == Control::IMAGES {
        "run an image (--image); use another backend"
    } else if *control == Control::HOST_PYTHON {
        "run a Python of the host's (--python); use an image that has one, or another backend"
    } else {
        "apply this limit here; leave the limit out, or use another backend"
    };
    format!("it lacks the {control} control, so it cannot {what}")
}
