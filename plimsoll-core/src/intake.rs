//! One request for a sandbox, from its spec to all who hear of it.

use std::sync::Arc;

use crate::admission::Resolved;
use crate::internal::{Overseer, off_executor};
use crate::observer::Observers;
use crate::{Error, Result, Spec};

pub(crate) struct Intake {
    /// With the floor that is in force.
    spec: Spec,
    pub(crate) observers: Observers,
}

impl Intake {
    pub(crate) async fn open(
        mut spec: Spec,
        mut observers: Observers,
        overseer: Option<Arc<dyn Overseer>>,
    ) -> Result<Intake> {
        if let Some(overseer) = overseer {
            let class = spec.class.clone();
            let case = off_executor(move || Ok(overseer.open_case(class.as_deref()))).await?;
            if let Ok(Some(bounds)) = case.bounds() {
                spec = spec.floor(bounds.spec.floor.clone());
            }
            observers.case = Some(case);
        }
        Ok(Intake { spec, observers })
    }

    /// Validates the spec, holds it to its class, and looks its paths up.
    pub(crate) async fn resolve(&self) -> Result<Resolved> {
        let (spec, case) = (self.spec.clone(), self.observers.case.clone());
        if case.is_none() && spec.grants.is_empty() && spec.python.is_none() {
            return Resolved::new(spec);
        }
        let resolved = off_executor(move || {
            match case.as_ref().map(|case| case.bounds()).transpose()?.flatten() {
                Some(bounds) => bounds.confine(spec),
                None => Resolved::new(spec),
            }
        });
        resolved.await.map_err(Error::nothing_ran)
    }

    /// Reports the outcome if it is an error, and gives it back.
    pub(crate) async fn conclude<T>(&self, outcome: Result<T>) -> Result<T> {
        self.observers.hear(&self.spec.floor, self.spec.class.as_deref(), outcome).await
    }
}
