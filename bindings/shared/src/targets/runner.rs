use std::sync::{Arc, Mutex, Weak};

use plimsoll::backend::async_trait;
use plimsoll::options::SpecOptions;
use plimsoll::{Command, Plimsoll, Request, Result, Spec};
use plimsoll_core::internal::{lock, run_blocking};

use super::child::SharedChild;
use super::pool::{PooledSpec, SharedPool};
use super::session::SharedSession;
use super::template::SharedTemplate;
use crate::arguments::Arguments;
use crate::object::{Object, Outcome, no_method};
use crate::reply::Answer;

pub(crate) struct Runner {
    sandbox: Plimsoll,
    /// A pool serves only clones of its own spec, so equal options must lead to that.
    pooled: Mutex<Vec<Weak<PooledSpec>>>,
}

#[async_trait]
impl Object for Runner {
    async fn call(&self, method: &str, mut arguments: Arguments) -> Result<Outcome> {
        let sandbox = &self.sandbox;
        Ok(match method {
            "run" => Answer::of(sandbox.run(self.request(arguments).await?).await?).into(),
            "spawn" => SharedChild::outcome(sandbox.spawn(self.request(arguments).await?).await?),
            "eval" => {
                let (cell, options) = (arguments.cell()?, arguments.options()?);
                arguments.finish()?;
                Answer::evaluation(sandbox.eval(self.spec(&options).await?, cell).await?).into()
            }
            "session" => {
                let options = arguments.options()?;
                arguments.finish()?;
                SharedSession::outcome(sandbox.session(self.spec(&options).await?).await?)
            }
            "pool" => self.pool(arguments).await?,
            "template" => {
                let (imports, options): (Option<Vec<String>>, _) =
                    (arguments.take("imports")?, arguments.options()?);
                arguments.finish()?;
                let template = sandbox
                    .template(self.spec(&options).await?, imports.unwrap_or_default())
                    .await?;
                Outcome::object(Answer::of(()), SharedTemplate::new(template))
            }
            "drain" => Answer::of(sandbox.drain().await).into(),
            _ => return Err(no_method(method)),
        })
    }

    async fn drain(&self) {
        self.sandbox.drain().await;
    }
}

impl Runner {
    pub(crate) fn new(sandbox: Plimsoll) -> Runner {
        Runner { sandbox, pooled: Mutex::default() }
    }

    async fn request(&self, mut arguments: Arguments) -> Result<Request> {
        // As for the command, `env`, `cwd` and `user` are the sandbox's.
        let mut options: SpecOptions = arguments.options()?;
        let mut command = arguments.command()?;
        // A run may add variables to those of no pool, and still be served by one.
        if self.find_pooled(&options).is_none() {
            let add = |command: Command, (name, value)| command.env(name, value);
            command = std::mem::take(&mut options.env).into_iter().fold(command, add);
        }
        let request =
            arguments.with_files(Request::from_parts(self.spec(&options).await?, command))?;
        arguments.finish().map(|()| request)
    }

    async fn pool(&self, mut arguments: Arguments) -> Result<Outcome> {
        let config = arguments.pool_config()?;
        let options = arguments.options()?;
        arguments.finish()?;
        let pooled = Arc::new(PooledSpec { spec: self.spec(&options).await?, options });
        let pool = self.sandbox.pool(pooled.spec.clone(), config).await?;
        let mut all = lock(&self.pooled);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&pooled));
        Ok(Outcome::object(Answer::of(()), SharedPool::new(pool, Some(pooled))))
    }

    async fn spec(&self, options: &SpecOptions) -> Result<Spec> {
        match self.find_pooled(options) {
            Some(pooled) => Ok(pooled.spec.clone()),
            None if options.blocks() => {
                let options = options.clone();
                run_blocking(move || options.spec()).await
            }
            None => options.spec(),
        }
    }

    fn find_pooled(&self, options: &SpecOptions) -> Option<Arc<PooledSpec>> {
        lock(&self.pooled)
            .iter()
            .filter_map(Weak::upgrade)
            .find(|pooled| pooled.options == *options)
    }
}
