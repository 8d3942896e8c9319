use std::sync::Arc;

use plimsoll::backend::async_trait;
use plimsoll::options::SpecOptions;
use plimsoll::{Pool, Result, Spec};
use serde_json::json;
use tokio::sync::RwLock;

use crate::arguments::Arguments;
use crate::object::{Object, Outcome, no_method};
use crate::reply::Answer;

/// A pool's spec, and the options that it was made from.
pub(super) struct PooledSpec {
    pub(super) options: SpecOptions,
    pub(super) spec: Spec,
}

pub(super) struct SharedPool(RwLock<Option<(Pool, Option<Arc<PooledSpec>>)>>);

impl SharedPool {
    /// A template's pool needs no `spec`, since all of its runs have the same.
    pub(super) fn new(pool: Pool, spec: Option<Arc<PooledSpec>>) -> SharedPool {
        SharedPool(Some((pool, spec)).into())
    }
}

#[async_trait]
impl Object for SharedPool {
    async fn call(&self, method: &str, _: Arguments) -> Result<Outcome> {
        let answer = match method {
            "close" => Answer::of(self.close().await),
            "filled" => match &*self.0.read().await {
                Some((pool, _)) => Answer::of(pool.filled().await?),
                None => {
                    return Err(plimsoll::Error::new(
                        plimsoll::ErrorKind::Closed,
                        "the pool is closed",
                    )
                    .nothing_ran());
                }
            },
            "state" => {
                // The lock is taken for writing only to close the pool.
                let open = self.0.try_read().ok();
                let figures = open
                    .as_deref()
                    .and_then(Option::as_ref)
                    .map(|(pool, _)| (pool.ready(), pool.memory()));
                let (ready, memory) = figures.unwrap_or_default();
                Answer::of(json!({"ready": ready, "memory": memory}))
            }
            _ => return Err(no_method(method)),
        };
        Ok(answer.into())
    }

    async fn close(&self) {
        if let Some((pool, _)) = self.0.write().await.take() {
            pool.close().await;
        }
    }
}
