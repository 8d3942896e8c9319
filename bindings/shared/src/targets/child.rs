use plimsoll::backend::async_trait;
use plimsoll::{Child, Controller, Error, ErrorKind, ExecutionResult, Output, Result};
use tokio::sync::Mutex;

use crate::arguments::Arguments;
use crate::object::{Object, Outcome, no_method};
use crate::reply::Answer;

pub(super) struct SharedChild {
    controller: Controller,
    reading: Mutex<State>,
}

struct State {
    child: Option<Child>,
    result: Option<ExecutionResult>,
}

impl SharedChild {
    pub(super) fn outcome(child: Child) -> Outcome {
        let (controller, child) = child.split();
        let answer = Answer::of(child.published());
        let reading = Mutex::new(State { child: Some(child), result: None });
        Outcome::object(answer, SharedChild { controller, reading })
    }

    /// Dropping the future kills the command.
    async fn wait(&self) -> Result<Answer> {
        let wait = async {
            let mut state = self.reading.lock().await;
            if let Some(child) = state.child.take() {
                state.result = Some(child.wait().await);
            }
            let cancelled = || {
                Error::new(
                    ErrorKind::Closed,
                    "the command was killed when a wait for it was cancelled",
                )
            };
            state.result.as_ref().map(Answer::of).ok_or_else(cancelled)
        };
        // A write that is under way ends only if the output is read meanwhile.
        tokio::join!(self.controller.close_stdin(), wait).1
    }
}

#[async_trait]
impl Object for SharedChild {
    async fn call(&self, method: &str, mut arguments: Arguments) -> Result<Outcome> {
        let controller = &self.controller;
        let answer = match method {
            "read" => {
                let mut state = self.reading.lock().await;
                match if let Some(child) = &mut state.child { child.read().await } else { None } {
                    Some(Output::Stdout(bytes)) => Answer::of("stdout").with([bytes]),
                    Some(Output::Stderr(bytes)) => Answer::of("stderr").with([bytes]),
                    None => Answer::of(()),
                }
            }
            "write" => Answer::of(controller.write(arguments.bytes("data")?).await?),
            "close_stdin" => Answer::of(controller.close_stdin().await),
            "signal" => Answer::of(controller.signal(arguments.take("number")?)),
            "resize" => Answer::of(controller.resize(arguments.take("size")?)?),
            "kill" => Answer::of(controller.kill()),
            "wait" => self.wait().await?,
            "close" => Answer::of(self.close().await),
            _ => return Err(no_method(method)),
        };
        Ok(answer.into())
    }

    async fn close(&self) {
        self.controller.kill();
        let mut state = self.reading.lock().await;
        if let Some(child) = state.child.take() {
            state.result = Some(child.wait().await);
        }
    }
}
