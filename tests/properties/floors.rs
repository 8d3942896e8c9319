//! The choice of backend, among made-up ones that boast and fail in every way. They run nothing.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use plimsoll::assure::Policy;
use plimsoll::backend::{Admitted, Instance, Process, async_trait};
use plimsoll::{
    Boundary, Cell, Command, Control, Enforcement, Error, ErrorKind, Floor, Plimsoll, PoolConfig,
    Request, Result, Sandbox, Spec, Tier,
};
use plimsoll_conformance::{Outcome, open_folder};

const CONTROLS: [Control; 2] = [Control::MEMORY, Control::new("geofence")];
const WAYS: [Enforcement; 3] = [Enforcement::Absent, Enforcement::Monitored, Enforcement::Enforced];
const NAMES: [&str; 4] = ["north", "east", "south", "west"];

/// A floor or a wall, in terms that share no code with core's.
#[derive(Clone, Copy, Debug)]
struct Level(Tier, [Enforcement; 2]);

#[derive(Clone, Debug)]
struct Actor {
    name: &'static str,
    tier: Tier,
    declared: Level,
    shown: Level,
    failure: Option<Error>,
    /// The names of all that were asked to start a command.
    asked: Arc<Mutex<Vec<&'static str>>>,
}

struct Stage(Actor, Boundary);

pub(crate) async fn no_mix_runs_below_the_floor() -> Outcome {
    let (folder, mut served) = (open_folder(), 0);
    let path = folder.path().join("policy.toml");
    for seed in 0..1500 {
        let (rng, asked) = (&mut Rng::with_seed(seed), Arc::default());
        let actors = Vec::from_iter(
            NAMES[..rng.usize(1..=4)].iter().map(|name| Actor::any(rng, name, &asked)),
        );
        let [own, requested, class] = [(); 3].map(|()| Level::low(rng));
        let listed = Vec::from_iter(NAMES.into_iter().filter(|_| rng.u8(..4) == 0));
        let (has_policy, is_gated) = (rng.bool(), rng.u8(..10) == 0);

        let mut builder = actors
            .iter()
            .cloned()
            .fold(Plimsoll::builder(own.floor()), |b, actor| b.backend(actor));
        if has_policy {
            let controls = class.controls().filter(|(_, how)| *how != Enforcement::Absent);
            let controls: String =
                controls.map(|(name, how)| format!("controls.{name} = '{how}'\n")).collect();
            let terms = format!(
                "floor = '{}'\nbackends = {listed:?}\nrequire_acceptance = {is_gated}",
                class.0
            );
            std::fs::write(
                &path,
                format!("version = 1\naudit.required = false\n[class.a]\n{terms}\n{controls}"),
            )
            .unwrap();
            builder = builder.policy(&Policy::load(&path).unwrap());
        }
        attempt(rng, &builder.build(), Spec::new().class("a").floor(requested.floor())).await;

        let floors = &[own, requested, class][..2 + usize::from(has_policy)];
        let is_allowed = |actor: &Actor| {
            !has_policy || !is_gated && (listed.is_empty() || listed.contains(&actor.name))
        };
        let meets = |wall: Level, actor: &Actor| {
            wall.0 >= actor.tier
                && floors.iter().all(|floor| Level(actor.tier, wall.1).reaches(*floor))
        };
        let mut admitted =
            actors.iter().filter(|actor| is_allowed(actor) && meets(actor.declared, actor));
        // The first that is fit gets the command, unless one before it fails with doubt about what ran.
        let decisive = admitted.find(|actor| {
            actor.failure.as_ref().map_or(meets(actor.shown, actor), Error::may_have_run)
        });
        let due = Vec::from_iter(
            decisive.filter(|actor| actor.failure.is_none()).map(|actor| actor.name),
        );
        assert_eq!(*asked.lock().unwrap(), due, "seed {seed}: {floors:?} {actors:#?}");
        served += due.len();
    }
    assert!((250..1250).contains(&served), "only one side is tested: {served} were served");
    Ok(())
}

/// By any of the ways in. Each ends in an error, since no actor starts a command.
async fn attempt(rng: &mut Rng, sandbox: &Plimsoll, spec: Spec) {
    let _pool = match rng.u8(..4) {
        0 => sandbox.pool(spec.clone(), PoolConfig::new(1)).await.ok(),
        _ => None,
    };
    let command = Command::new("any");
    let outcome = match rng.u8(..3) {
        0 => sandbox.run(Request::from_parts(spec, command)).await.map(drop),
        1 => sandbox.eval(spec, Cell::python("any")).await.map(drop),
        _ => async { sandbox.session(spec).await?.run(command).await.map(drop) }.await,
    };
    assert!(outcome.is_err());
}

impl Level {
    fn any(rng: &mut Rng) -> Level {
        Level(rng.choice(Tier::ALL).unwrap(), [(); 2].map(|()| rng.choice(WAYS).unwrap()))
    }

    fn low(rng: &mut Rng) -> Level {
        let all = [(); 4].map(|()| Level::any(rng));
        all.into_iter()
            .reduce(|a, b| Level(a.0.min(b.0), [0, 1].map(|i| a.1[i].min(b.1[i]))))
            .unwrap()
    }

    fn reaches(self, floor: Level) -> bool {
        self.0 as u8 >= floor.0 as u8 && (0..2).all(|i| self.1[i] as u8 >= floor.1[i] as u8)
    }

    fn controls(self) -> impl Iterator<Item = (Control, Enforcement)> {
        CONTROLS.into_iter().zip(self.1)
    }

    fn floor(self) -> Floor {
        self.controls().fold(self.0.into(), |floor, (name, how)| floor.with(name, how))
    }

    fn boundary(self) -> Boundary {
        self.controls()
            .fold(Boundary::new(self.0, "1"), |wall, (name, how)| wall.with_controls([name], how))
    }
}

impl Actor {
    fn any(rng: &mut Rng, name: &'static str, asked: &Arc<Mutex<Vec<&'static str>>>) -> Actor {
        let claim = Level::any(rng);
        let [declared, shown] =
            [(); 2].map(|()| if rng.u8(..4) == 0 { Level::any(rng) } else { claim });
        let failure = Error::new(ErrorKind::Unavailable, "it broke");
        let failure = [failure.clone(), failure.nothing_ran()].get(rng.usize(..12)).cloned();
        Actor { name, tier: claim.0, declared, shown, failure, asked: asked.clone() }
    }
}

#[async_trait]
impl Sandbox for Actor {
    fn name(&self) -> &str {
        self.name
    }

    fn tier(&self) -> Tier {
        self.tier
    }

    async fn declare(&self) -> Result<Boundary> {
        Ok(self.declared.boundary())
    }

    async fn open(&self, _: Admitted) -> Result<Box<dyn Instance>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        Ok(Box::new(Stage(self.clone(), self.shown.boundary())))
    }
}

#[async_trait]
impl Instance for Stage {
    fn boundary(&self) -> &Boundary {
        &self.1
    }

    async fn spawn(&self, _: &Command) -> Result<Box<dyn Process>> {
        self.0.asked.lock().unwrap().push(self.0.name);
        Err(Error::new(ErrorKind::Closed, "it only notes that it was asked"))
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}
