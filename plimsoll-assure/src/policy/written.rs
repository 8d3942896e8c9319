//! One version of the policy file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use plimsoll_core::{Error, Result};

use super::Class;
use crate::audit::Log;
use crate::digest;
use crate::document::{self, Table, Value, suggest};

#[derive(Debug)]
pub(crate) struct Written {
    pub(super) text: String,
    pub(crate) digest: String,
    pub(crate) state_dir: PathBuf,
    pub(crate) log: Log,
    pub(crate) log_is_required: bool,
    pub(crate) classes: Vec<Class>,
}

impl Written {
    pub(super) fn parse(path: &Path, text: &str) -> Result<Written> {
        let own = std::path::absolute(path).unwrap_or_default();
        document::read(path, text, |top| {
            top.version(1);
            let state_dir = top.get("state_dir", Value::path);
            let state_dir = state_dir.unwrap_or_else(|| own.with_file_name("evidence"));
            let audit = |audit: &mut Table<'_>| {
                (audit.get("required", Value::flag), audit.get("signing_key", Value::path))
            };
            let (required, key) = top.get("audit", |value| value.table(audit)).unwrap_or_default();

            let (mut names, mut has_any) = (BTreeSet::new(), false);
            let classes = top.named("class", |name, value| {
                has_any = true;
                if !names.insert(name.to_lowercase()) {
                    return Err("another class has this name in other letters: rename one".into());
                }
                let class = Class::read(name, value)?;
                class.keep_from("the policy", &own, false)?;
                class.keep_from("`state_dir`", &state_dir, false)?;
                key.iter().try_for_each(|key| class.keep_from("the signing key", key, true))?;
                Ok((class, value))
            });
            let secrets: Vec<_> =
                classes.iter().flat_map(|(class, _)| class.reach.secret_files()).collect();
            for (class, value) in &classes {
                let exposed = secrets
                    .iter()
                    .try_for_each(|path| class.keep_from("a `secret_file`", path, true));
                exposed
                    .err()
                    .into_iter()
                    .for_each(|why| value.complain(format!("class {:?}: {why}", class.name)));
            }
            let classes = classes.into_iter().map(|(class, _)| class).collect();
            if !has_any {
                top.complain("there is no class: add [class.NAME], with a `floor` below it");
            }
            Written {
                text: text.to_owned(),
                digest: digest::of(text),
                log: Log { path: state_dir.join("audit.jsonl"), key },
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
            Error::invalid(match name {
                Some(name) => format!("the policy has no class {name:?}: {hint}"),
                None => format!("under a policy, a request names its class (--class): {hint}"),
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::Policy;

    /// The reader lists the keys that it knows when it meets one like none of them.
    #[test]
    fn the_schema_has_the_keys_that_are_read() {
        let schema: Value = serde_json::from_str(Policy::SCHEMA).unwrap();
        for (table, place) in [
            ("", ""),
            ("[audit]", "/properties/audit"),
            ("[class.a]", "/$defs/class"),
            ("[class.a.service.b]", "/$defs/service"),
        ] {
            let error = Written::parse("p".as_ref(), &format!("{table}\nqqqq = 1")).unwrap_err();
            let message = error.to_string();
            let listed = message.rsplit("use one of ").next().unwrap().lines().next().unwrap();
            let described = schema.pointer(place).unwrap()["properties"].as_object().unwrap();
            assert_eq!(
                BTreeSet::from_iter(listed.split(", ")),
                described.keys().map(String::as_str).collect()
            );
        }
    }

    #[test]
    fn the_starter_is_valid_with_its_examples_switched_on_or_off() {
        let lines = Policy::STARTER.lines().map(|line| line.strip_prefix("# ").unwrap_or(line));
        for text in [Policy::STARTER, &lines.collect::<Vec<_>>().join("\n")] {
            assert_eq!(Written::parse("/a/p".as_ref(), text).unwrap().classes.len(), 2);
        }
    }
}
