//! The caller's own names for a sandbox, such as whose it is.

use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::text::clip;

const MAX_LABELS: usize = 32;
const MAX_NAME_BYTES: usize = 63;
const MAX_VALUE_BYTES: usize = 256;

pub(crate) type Labels = BTreeMap<String, String>;

pub(crate) fn validate_labels(labels: &Labels) -> Result<()> {
    if labels.len() > MAX_LABELS {
        return Err(Error::invalid(format!(
            "there are {} labels: use at most {MAX_LABELS}",
            labels.len()
        )));
    }
    for (name, value) in labels {
        let is_plain =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/".contains(&byte));
        if !is_plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(Error::invalid(format!(
                "{:?} cannot name a label: use 1 to {MAX_NAME_BYTES} ASCII letters, digits and any of ._-/",
                clip(name, MAX_NAME_BYTES + 1)
            )));
        }
        if value.len() > MAX_VALUE_BYTES || value.contains(char::is_control) {
            return Err(Error::invalid(format!(
                "the label {name:?} cannot have that value: use one line of at most {MAX_VALUE_BYTES} bytes"
            )));
        }
    }
    Ok(())
}
