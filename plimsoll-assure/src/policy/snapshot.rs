//! The policy file as it was parsed at one moment.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use plimsoll_core::{Error, Result, Setting, message};

use super::class::Class;
use crate::audit::Log;
use crate::digest;
use crate::document::{self, Table, Value, suggest};

#[derive(Debug)]
pub(crate) struct PolicySnapshot {
    pub(super) text: String,
    pub(crate) digest: String,
    pub(crate) state_dir: PathBuf,
    pub(crate) log: Log,
    pub(crate) log_is_required: bool,
    pub(crate) classes: Vec<Class>,
}

impl PolicySnapshot {
    pub(super) fn parse(path: &Path, text: &str) -> Result<PolicySnapshot> {
        let own = std::path::absolute(path).unwrap_or_default();
        document::read(path, text, |top| {
            top.version(1);
            let state_dir = top.get("state_dir", Value::path);
            let state_dir = state_dir.unwrap_or_else(|| own.with_file_name("evidence"));
            let audit = |audit: &mut Table<'_>| {
                (audit.get("required", Value::flag), audit.get("signing_key", Value::path))
            };
            let (required, key) = top.get("audit", |value| value.table(audit)).unwrap_or_default();

            let mut names = BTreeSet::new();
            let mut has_any = false;
            let classes = top.named("class", |name, value| {
                has_any = true;
                if !names.insert(name.to_lowercase()) {
                    return Err("another class has this name in other letters: rename one".into());
                }
                let class = Class::read(name, value)?;
                class.check_protected("the policy", &own, false)?;
                class.check_protected("`state_dir`", &state_dir, false)?;
                if let Some(key) = &key {
                    class.check_protected("the signing key", key, true)?;
                }
                Ok((class, value))
            });
            let secrets: Vec<_> =
                classes.iter().flat_map(|(class, _)| class.network.secret_files()).collect();
            for (class, value) in &classes {
                let exposed = secrets
                    .iter()
                    .try_for_each(|path| class.check_protected("a `secret_file`", path, true));
                if let Err(why) = exposed {
                    value.report_error(format!("class {:?}: {why}", class.name));
                }
            }
            let mut classes = Vec::from_iter(classes.into_iter().map(|(class, _)| class));
            let writable: Arc<[_]> =
                classes.iter().flat_map(Class::writable_paths).cloned().collect();
            for class in &mut classes {
                class.bounds.writable_by_any = writable.clone();
            }
            if !has_any {
                top.report_error("there is no class: add [class.NAME], with a `floor` below it");
            }
            PolicySnapshot {
                text: text.to_owned(),
                digest: digest::of(text),
                log: Log::new(state_dir.join("audit.jsonl"), key),
                log_is_required: required.unwrap_or(true),
                state_dir,
                classes,
            }
        })
    }

    pub(crate) fn class(&self, name: Option<&str>) -> Result<&Class> {
        let wanted = name.map(str::to_lowercase);
        let found = self.classes.iter().find(|class| Some(class.name.to_lowercase()) == wanted);
        found.ok_or_else(|| {
            let name = name.map(|name| plimsoll_core::internal::clip(name, 100));
            let hint = suggest(name.as_deref().unwrap_or(""), self.classes.iter().map(Class::name));
            match name {
                Some(name) => Error::invalid(format!("the policy has no class {name:?}: {hint}")),
                None => Error::invalid_setting(message![
                    "under a policy, a request names its class (",
                    Setting::CLASS,
                    "): ",
                    hint
                ]),
            }
        })
    }
}
