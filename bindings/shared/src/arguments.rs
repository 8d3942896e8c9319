//! Reads a call's arguments. Each is taken once, and one that is left over is an error.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use plimsoll::options::{CommandOptions, FileOptions, optional_size, optional_time};
use plimsoll::{
    Cell, Command, Control, Enforcement, Error, Floor, Language, PoolConfig, PortMapping, Request,
    Result, TerminalSize, Tier,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::OwnedMutexGuard;

use crate::failure::Spelling;
use crate::turn::Turn;

pub(crate) struct Arguments {
    named: Map<String, Value>,
    blobs: Vec<Vec<u8>>,
    /// The names that were asked for, to list them beside one that is unknown.
    known: Vec<String>,
    spelling: Spelling,
    pub(crate) turn: Option<Turn>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text or bytes")]
pub(crate) enum Bytes {
    Text(String),
    Blob { blob: usize },
}

#[derive(Deserialize)]
struct Size(#[serde(deserialize_with = "optional_size")] Option<u64>);

#[derive(Deserialize)]
struct Time(#[serde(deserialize_with = "optional_time")] Option<Duration>);

impl Arguments {
    /// A null counts as left out.
    pub(crate) fn new(json: &str, blobs: Vec<Vec<u8>>, spelling: Spelling) -> Result<Arguments> {
        let mut named: Map<_, _> = serde_json::from_str(json).map_err(|_| {
            Error::invalid(
                "an argument has half of a surrogate pair, or a number that is not finite",
            )
        })?;
        named.retain(|_, value| !value.is_null());
        Ok(Arguments { named, blobs, known: Vec::new(), spelling, turn: None })
    }

    /// Waits for the calls before this one in its queue. The next one waits while the guard lives.
    pub(crate) async fn turn(&mut self) -> Option<OwnedMutexGuard<()>> {
        Some(self.turn.take()?.await)
    }

    pub(crate) fn peek(&self, name: &str) -> Option<&str> {
        self.named.get(name)?.as_str()
    }

    pub(crate) fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        let value = self.remove(name).unwrap_or_default();
        serde_json::from_value(value).map_err(|cause| self.invalid(name, &cause))
    }

    pub(crate) fn flag(&mut self, name: &str) -> Result<bool> {
        Ok(self.take::<Option<bool>>(name)?.unwrap_or_default())
    }

    pub(crate) fn size(&mut self, name: &str) -> Result<Option<u64>> {
        Ok(self.take::<Size>(name)?.0)
    }

    pub(crate) fn time(&mut self, name: &str) -> Result<Option<Duration>> {
        Ok(self.take::<Time>(name)?.0)
    }

    pub(crate) fn bytes(&mut self, name: &str) -> Result<Vec<u8>> {
        self.take(name).and_then(|bytes| self.resolve(bytes))
    }

    pub(crate) fn path(&mut self, name: &str) -> Result<PathBuf> {
        Ok(os_string(self.bytes(name)?).into())
    }

    pub(crate) fn mapping(&mut self, name: &str) -> Result<PortMapping> {
        self.named.get_mut(name).into_iter().for_each(number_as_text);
        self.take(name)
    }

    pub(crate) fn resolve(&mut self, bytes: Bytes) -> Result<Vec<u8>> {
        match bytes {
            Bytes::Text(text) => Ok(text.into()),
            Bytes::Blob { blob } => self
                .blobs
                .get_mut(blob)
                .map(std::mem::take)
                .ok_or_else(|| Error::invalid("expected text or bytes")),
        }
    }

    /// Takes the arguments that are fields of `T`. A list of one item may be given as that item.
    pub(crate) fn options<T: Default + Serialize + DeserializeOwned>(&mut self) -> Result<T> {
        let Ok(Value::Object(fields)) = serde_json::to_value(T::default()) else {
            unreachable!("options are structs")
        };
        let mut given = Map::new();
        for (name, default) in fields {
            let Some(mut value) = self.remove(&name) else { continue };
            if default.is_array() && !value.is_array() {
                value = vec![value].into();
            }
            match (&*name, &mut value) {
                ("publish", Value::Array(ports)) => ports.iter_mut().for_each(number_as_text),
                ("tty", Value::Bool(has_one)) => {
                    value = serde_json::json!(has_one.then(TerminalSize::default))
                }
                _ => {}
            }
            given.insert(name, value);
        }
        serde_path_to_error::deserialize(Value::Object(given))
            .map_err(|cause| self.invalid(&cause.path().to_string(), cause.inner()))
    }

    /// `argv`, `stdin` and the options of a command.
    pub(crate) fn command(&mut self) -> Result<Command> {
        let words: Vec<Bytes> = self.take("argv")?;
        let words: Result<Vec<_>> =
            words.into_iter().map(|word| self.resolve(word).map(os_string)).collect();
        let command = self.options::<CommandOptions>()?.command(words?);
        Ok(match self.take::<Option<Bytes>>("stdin")? {
            Some(input) => command.stdin(self.resolve(input)?),
            None => command,
        })
    }

    /// Adds `files`, and the options for what is copied in and collected.
    pub(crate) fn with_files(&mut self, mut request: Request) -> Result<Request> {
        for (name, content) in
            self.take::<Option<BTreeMap<String, Bytes>>>("files")?.into_iter().flatten()
        {
            request = request.file(name, self.resolve(content)?);
        }
        self.options::<FileOptions>()?.add_to(request)
    }

    pub(crate) fn pool_config(&mut self) -> Result<PoolConfig> {
        let mut config = PoolConfig::new(self.take("count")?);
        if let Some(bytes) = self.size("max_memory")? {
            config = config.max_memory(bytes);
        }
        let interpreters: Option<BTreeMap<String, Vec<String>>> = self.take("interpreters")?;
        for (language, modules) in interpreters.into_iter().flatten() {
            config = config.interpreter(language.parse()?, modules);
        }
        Ok(config)
    }

    /// The floor of this tier, with the `controls`.
    pub(crate) fn with_controls(&mut self, tier: Tier) -> Result<Floor> {
        let controls: Option<BTreeMap<Control, Enforcement>> = self.take("controls").map_err(|error| {
            Error::invalid(format!("{error}. Give each name with how it must hold, as in {{\"memory\": \"enforced\"}}"))
        })?;
        Ok(controls
            .into_iter()
            .flatten()
            .fold(tier.into(), |floor: Floor, (control, how)| floor.with(control, how)))
    }

    pub(crate) fn language(&mut self) -> Result<Language> {
        self.take::<Option<String>>("language")?.map_or(Ok(Language::Python), |name| name.parse())
    }

    pub(crate) fn cell(&mut self) -> Result<Cell> {
        let mut cell = Cell::new(self.language()?, self.take::<String>("code")?);
        if let Some(time) = self.time("timeout")? {
            cell = cell.timeout(time);
        }
        if let Some(bytes) = self.size("max_output")? {
            cell = cell.max_output(bytes);
        }
        Ok(cell)
    }

    /// Call it before anything runs.
    pub(crate) fn finish(mut self) -> Result<()> {
        let Some(unknown) = self.named.keys().next() else { return Ok(()) };
        self.known.retain(|name| !["argv", "code"].contains(&name.as_str()));
        self.known.sort();
        self.known.dedup();
        let known: Vec<_> = self.known.iter().map(|name| self.spelling.name(name)).collect();
        let is_for_sandbox = self.known.iter().any(|name| name == "lifetime");
        let near = self.known.iter().find(|name| strsim::damerau_levenshtein(name, unknown) == 1);
        let fix = match (unknown.as_str(), near) {
            ("timeout" | "max_output" | "stdin" | "tty", _) if is_for_sandbox => {
                "give it to each command".into()
            }
            ("copy" | "files" | "collect", _) if is_for_sandbox => {
                "it belongs to one run. A session has methods for files, and can copy from a grant"
                    .into()
            }
            (_, Some(near)) => format!("did you mean `{}`?", self.spelling.name(near)),
            _ => format!("use `{}`", known.join("`, `")),
        };
        Err(Error::invalid(format!("there is no option {:?}: {fix}", self.spelling.name(unknown))))
    }

    fn invalid(&self, name: &str, cause: &serde_json::Error) -> Error {
        Error::invalid(format!("`{}`: {cause}", self.spelling.name(name)))
    }

    fn remove(&mut self, name: &str) -> Option<Value> {
        self.known.push(name.into());
        self.named.remove(name)
    }
}

fn number_as_text(value: &mut Value) {
    if value.is_number() {
        *value = value.to_string().into();
    }
}

#[cfg(unix)]
pub(crate) fn os_string(bytes: Vec<u8>) -> OsString {
    std::os::unix::ffi::OsStringExt::from_vec(bytes)
}

#[cfg(not(unix))]
pub(crate) fn os_string(bytes: Vec<u8>) -> OsString {
    String::from_utf8_lossy(&bytes).into_owned().into()
}
