use std::any::Any;
use std::sync::Arc;

/// A running sandbox at one moment, in a form that only its backend knows.
#[derive(Clone, Debug)]
pub struct Checkpoint(pub Arc<dyn Any + Send + Sync>);

impl PartialEq for Checkpoint {
    fn eq(&self, other: &Checkpoint) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

// Nothing changes it once it is made.
impl std::panic::UnwindSafe for Checkpoint {}
impl std::panic::RefUnwindSafe for Checkpoint {}
