use std::time::Duration;

use plimsoll::backend::async_trait;
use plimsoll::{Job, Result};

use crate::arguments::Arguments;
use crate::object::{Object, Outcome, no_method, within};
use crate::reply::Answer;

const DEFAULT_WAIT: Duration = Duration::from_secs(30);

#[async_trait]
impl Object for Job {
    async fn call(&self, method: &str, mut arguments: Arguments) -> Result<Outcome> {
        let timeout = arguments.time("timeout")?;
        let limit = timeout.unwrap_or(DEFAULT_WAIT);
        if method == "wait" {
            let end = async {
                drop(arguments.turn().await);
                self.wait_shared().await
            };
            return Ok(Answer::of(within(timeout, end).await?).into());
        }
        let _turn = arguments.turn().await;
        let answer = match method {
            "is_running" => Answer::of(self.is_running()),
            "take_output" => Answer::of(()).with(<[_; 2]>::from(self.take_output())),
            "skip_output" => Answer::of(self.skip_output()),
            "screen" => Answer::of(self.screen().await),
            "write" => Answer::of(self.write(arguments.bytes("data")?).await?),
            "close_stdin" => Answer::of(self.close_stdin().await),
            "signal" => Answer::of(self.signal(arguments.take("number")?)),
            "resize" => Answer::of(self.resize(arguments.take("size")?).await?),
            "wait_for_output" => Answer::of(
                self.wait_for_output(&arguments.take::<String>("pattern")?, limit).await?,
            ),
            "wait_for_port" => {
                Answer::of(self.wait_for_port(arguments.take("port")?, limit).await?)
            }
            "kill" => Answer::of(self.kill()),
            "close" => {
                self.kill();
                Answer::of(self.wait_shared().await.map(drop)?)
            }
            _ => return Err(no_method(method)),
        };
        Ok(answer.into())
    }
}
