use std::sync::Mutex;

use plimsoll::backend::async_trait;
use plimsoll::{Error, ErrorKind, Request, Result, Spec, Template};
use plimsoll_core::internal::lock;

use super::child::SharedChild;
use super::pool::SharedPool;
use super::session::SharedSession;
use crate::arguments::Arguments;
use crate::object::{Object, Outcome, no_method};
use crate::reply::Answer;

pub(super) struct SharedTemplate(Mutex<Option<Template>>);

impl SharedTemplate {
    pub(super) fn new(template: Template) -> SharedTemplate {
        SharedTemplate(Some(template).into())
    }
}

#[async_trait]
impl Object for SharedTemplate {
    async fn call(&self, method: &str, mut arguments: Arguments) -> Result<Outcome> {
        if method == "close" {
            return Ok(Answer::of(self.close().await).into());
        }
        let template = lock(&self.0).clone();
        let template = template
            .ok_or_else(|| Error::new(ErrorKind::Closed, "the template is closed").nothing_ran())?;
        Ok(match method {
            "run" => Answer::of(template.run(request(arguments)?).await?).into(),
            "spawn" => SharedChild::outcome(template.spawn(request(arguments)?).await?),
            "eval" => {
                let cell = arguments.cell()?;
                arguments.finish()?;
                Answer::evaluation(template.eval(cell).await?).into()
            }
            "session" => {
                arguments.finish()?;
                SharedSession::outcome(template.session().await?)
            }
            "pool" => {
                let config = arguments.pool_config()?;
                arguments.finish()?;
                Outcome::object(Answer::of(()), SharedPool::new(template.pool(config).await?, None))
            }
            _ => return Err(no_method(method)),
        })
    }

    async fn close(&self) {
        lock(&self.0).take();
    }
}

fn request(mut arguments: Arguments) -> Result<Request> {
    let request = Request::from_parts(Spec::new(), arguments.command()?);
    let request = arguments.with_files(request)?;
    arguments.finish().map(|()| request)
}
