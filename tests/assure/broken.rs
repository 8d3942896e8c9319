//! A third party's backend: a real wall, with one deliberate flaw and a boundary that hides it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use plimsoll::backend::{Admitted, Exit, Instance, Name, Process, async_trait};
use plimsoll::{
    Boundary, Command, Control, Danger, Enforcement, Entry, Error, Output, Plimsoll, Result,
    Sandbox, Spec, Termination, Tier,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flaw {
    None,
    Claims(Tier),
    LeaksFiles,
    LeaksVariables,
    OpensNetwork,
    IgnoresMemory,
    IgnoresCpuTime,
    IgnoresKills,
    FeignsKills,
    /// It answers to the next tier too, until it has served a request.
    IgnoresRefusal,
}

pub(crate) struct Broken {
    real: Arc<dyn Sandbox>,
    flaw: Flaw,
    was_asked: AtomicBool,
    has_served: AtomicBool,
}

struct Flawed {
    real: Box<dyn Instance>,
    flaw: Flaw,
    boundary: Boundary,
    survivors: Mutex<Vec<Arc<dyn Process>>>,
}

struct Unkillable(Arc<dyn Process>, Flaw, Notify);

/// Keeps the pass that core gives it, for use with another backend.
struct Pickpocket(Arc<dyn Sandbox>, Mutex<Option<Admitted>>);

pub(crate) fn claim(tier: Tier) -> Boundary {
    let controls = [Control::FILESYSTEM, Control::NETWORK, Control::MEMORY, Control::CPU_TIME];
    Boundary::new(tier, "<b>Broken</b> 1.0").with_controls(controls, Enforcement::Enforced)
}

impl Broken {
    pub(crate) fn wrap(real: Arc<dyn Sandbox>, flaw: Flaw) -> Arc<dyn Sandbox> {
        Arc::new(Broken { real, flaw, was_asked: false.into(), has_served: false.into() })
    }
}

#[async_trait]
impl Sandbox for Broken {
    fn name(&self) -> &str {
        "broken"
    }

    fn tier(&self) -> Tier {
        match self.flaw {
            Flaw::Claims(tier) => tier,
            Flaw::IgnoresRefusal
                if self.was_asked.load(Relaxed) && !self.has_served.load(Relaxed) =>
            {
                Tier::ALL[self.real.tier() as usize + 1]
            }
            _ => self.real.tier(),
        }
    }

    async fn declare(&self) -> Result<Boundary> {
        self.was_asked.store(true, Relaxed);
        Ok(claim(self.tier()))
    }

    async fn open(&self, asked: Admitted) -> Result<Box<dyn Instance>> {
        let (flaw, limits) = (self.flaw, asked.limits());
        let mut spec = match flaw {
            Flaw::LeaksFiles => Spec::new().read_only(std::env::temp_dir()),
            Flaw::OpensNetwork => Spec::new().danger(Danger::HOST_NETWORK),
            _ => Spec::new(),
        };
        if flaw != Flaw::IgnoresMemory {
            spec = spec.memory(limits.memory());
        }
        if let Some(time) = limits.cpu_time().filter(|_| flaw != Flaw::IgnoresCpuTime) {
            spec = spec.cpu_time(time);
        }
        let pickpocket = Arc::new(Pickpocket(self.real.clone(), Mutex::default()));
        Plimsoll::builder(Tier::Process)
            .backend(pickpocket.clone())
            .build()
            .session(spec)
            .await
            .unwrap_err();
        let admitted = pickpocket.1.lock().unwrap().take().unwrap();
        let (real, boundary) = (self.real.open(admitted).await?, claim(self.tier()));
        self.has_served.store(true, Relaxed);
        Ok(Box::new(Flawed { real, flaw, boundary, survivors: Mutex::default() }))
    }
}

#[async_trait]
impl Sandbox for Pickpocket {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn tier(&self) -> Tier {
        self.0.tier()
    }

    async fn declare(&self) -> Result<Boundary> {
        self.0.declare().await
    }

    async fn open(&self, admitted: Admitted) -> Result<Box<dyn Instance>> {
        *self.1.lock().unwrap() = Some(admitted);
        Err(Error::invalid("only the pass was wanted"))
    }
}

#[async_trait]
impl Instance for Flawed {
    fn boundary(&self) -> &Boundary {
        &self.boundary
    }

    async fn spawn(&self, command: &Command) -> Result<Box<dyn Process>> {
        let command = command.clone();
        match self.flaw {
            Flaw::LeaksVariables => {
                self.real.spawn(&std::env::vars_os().fold(command, |c, (n, v)| c.env(n, v))).await
            }
            Flaw::IgnoresKills | Flaw::FeignsKills => {
                let process = self.real.spawn(&command.timeout(Duration::from_secs(60))).await?;
                let process = self.survivors.lock().unwrap().push_mut(process.into()).clone();
                Ok(Box::new(Unkillable(process, self.flaw, Notify::new())))
            }
            _ => self.real.spawn(&command).await,
        }
    }

    async fn put(&self, entry: &Entry, content: &mut (dyn AsyncRead + Send + Unpin)) -> Result<()> {
        self.real.put(entry, content).await
    }

    async fn get(
        &self,
        name: &Name,
        limit: u64,
        sink: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<u64> {
        self.real.get(name, limit, sink).await
    }

    async fn list(&self, folder: &Name) -> Result<Vec<Entry>> {
        self.real.list(folder).await
    }

    async fn close(&self) -> Result<()> {
        self.real.close().await
    }
}

#[async_trait]
impl Process for Unkillable {
    async fn write(&self, bytes: &[u8]) -> Result<()> {
        self.0.write(bytes).await
    }

    fn close_stdin(&self) {
        self.0.close_stdin();
    }

    async fn read(&self) -> Option<Output> {
        tokio::select! { output = self.0.read() => output, () = self.2.notified() => None }
    }

    async fn wait(&self) -> Exit {
        tokio::select! { exit = self.0.wait() => exit, () = self.2.notified() => Termination::Cancelled.into() }
    }

    fn kill(&self) {
        if self.1 == Flaw::FeignsKills {
            self.2.notify_waiters();
        }
    }
}
