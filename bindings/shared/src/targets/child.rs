use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use plimsoll::backend::async_trait;
use plimsoll::{Child, Controller, Error, ErrorKind, ExecutionResult, Output, Result};
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinHandle;

use crate::arguments::Arguments;
use crate::object::{Object, Outcome, no_method, within};
use crate::reply::Answer;

/// How far a wait may read ahead of a reader.
const MAX_UNREAD_BYTES: usize = 16 << 20;

pub(super) struct SharedChild {
    controller: Controller,
    state: Mutex<State>,
    /// What a wait has read, for a reader. An error stands for all that did not fit.
    unread: Mutex<mpsc::UnboundedReceiver<Result<Output>>>,
    unread_bytes: AtomicUsize,
}

struct State {
    child: Option<Child>,
    for_reader: Option<mpsc::UnboundedSender<Result<Output>>>,
    /// A task makes the result, so that a cancelled wait does not lose it.
    ending: Option<JoinHandle<ExecutionResult>>,
    result: Option<ExecutionResult>,
}

impl SharedChild {
    pub(super) fn outcome(child: Child) -> Outcome {
        let (controller, child) = child.split();
        let answer = Answer::of(child.published());
        let (sender, unread) = mpsc::unbounded_channel();
        let state =
            State { child: Some(child), for_reader: Some(sender), ending: None, result: None };
        let (state, unread) = (state.into(), unread.into());
        Outcome::object(answer, SharedChild { controller, state, unread, unread_bytes: 0.into() })
    }

    async fn read(&self) -> Result<Option<Output>> {
        let mut unread = self.unread.lock().await;
        let kept = tokio::select! {
            biased;
            Some(kept) = unread.recv() => kept,
            mut state = self.state.lock() => match (unread.try_recv(), &mut state.child) {
                (Ok(kept), _) => kept,
                (_, Some(child)) => return Ok(child.read().await),
                (_, None) => return Ok(None),
            },
        }?;
        self.unread_bytes.fetch_sub(length(&kept), Relaxed);
        Ok(Some(kept))
    }

    /// Dropping the future only stops the wait.
    async fn ended(&self) -> Result<Answer> {
        let state = &mut *self.state.lock().await;
        while let Some(child) = &mut state.child {
            match child.read().await {
                Some(output) => self.keep(output, &mut state.for_reader),
                None => state.ending = state.child.take().map(|child| tokio::spawn(child.wait())),
            }
        }
        if let Some(ending) = &mut state.ending {
            state.result = ending.await.ok();
            state.ending = None;
        }
        let lost =
            || Error::new(ErrorKind::Closed, "the result was lost with the task that made it");
        state.result.as_ref().map(Answer::of).ok_or_else(lost)
    }

    fn keep(&self, output: Output, for_reader: &mut Option<mpsc::UnboundedSender<Result<Output>>>) {
        let Some(sender) = for_reader else { return };
        if self.unread_bytes.fetch_add(length(&output), Relaxed) < MAX_UNREAD_BYTES {
            return drop(sender.send(Ok(output)));
        }
        let why =
            "a wait has taken the rest of the output: read it to its end first, and then wait";
        drop(sender.send(Err(Error::new(ErrorKind::Closed, why))));
        *for_reader = None;
    }
}

fn length(output: &Output) -> usize {
    let (Output::Stdout(bytes) | Output::Stderr(bytes)) = output;
    bytes.len()
}

#[async_trait]
impl Object for SharedChild {
    async fn call(&self, method: &str, mut arguments: Arguments) -> Result<Outcome> {
        let controller = &self.controller;
        let answer = match method {
            "read" => match self.read().await? {
                Some(Output::Stdout(bytes)) => Answer::of("stdout").with([bytes]),
                Some(Output::Stderr(bytes)) => Answer::of("stderr").with([bytes]),
                None => Answer::of(()),
            },
            "write" => {
                let _turn = arguments.turn().await;
                Answer::of(controller.write(arguments.bytes("data")?).await?)
            }
            "close_stdin" => {
                let _turn = arguments.turn().await;
                Answer::of(controller.close_stdin().await)
            }
            "signal" => Answer::of(controller.signal(arguments.take("number")?)),
            "resize" => Answer::of(controller.resize(arguments.take("size")?)?),
            "kill" => Answer::of(controller.kill()),
            "wait" => {
                let limit = arguments.time("timeout")?;
                let end_input = async {
                    let _turn = arguments.turn().await;
                    controller.close_stdin().await;
                };
                // A write that is under way ends only if the output is read meanwhile.
                within(limit, async { tokio::join!(end_input, self.ended()).1 }).await?
            }
            "close" => Answer::of(self.close().await),
            _ => return Err(no_method(method)),
        };
        Ok(answer.into())
    }

    async fn close(&self) {
        self.controller.kill();
        drop(self.ended().await);
    }
}
