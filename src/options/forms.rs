//! How sizes, times and environment variables are written.

use std::ffi::OsString;

use clap_lex::OsStrExt;
use plimsoll_core::Explain;
pub(super) use plimsoll_core::internal::units::{size as parse_size, time as parse_time};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// A number, or text with a unit.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a number, or text such as 512MiB or 30s")]
enum Amount {
    Number(f64),
    Text(String),
}

fn amount<'de, D: Deserializer<'de>, T>(
    from: D,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, D::Error> {
    let parsed = match Option::deserialize(from)? {
        None => return Ok(None),
        Some(Amount::Number(number)) => parse(&number.to_string()),
        Some(Amount::Text(text)) => parse(&text),
    };
    parsed.map(Some).map_err(D::Error::custom)
}

/// A number is bytes.
pub(super) mod size {
    use serde::{Deserializer, Serialize, Serializer};

    pub(crate) fn serialize<S: Serializer>(bytes: &Option<u64>, to: S) -> Result<S::Ok, S::Error> {
        bytes.serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
        super::amount(from, super::parse_size)
    }
}

/// A number is seconds.
pub(super) mod time {
    use std::time::Duration;

    use serde::{Deserializer, Serialize, Serializer};

    pub(crate) fn serialize<S: Serializer>(
        time: &Option<Duration>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        time.map(|time| time.as_secs_f64()).serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Duration>, D::Error> {
        super::amount(from, super::parse_time)
    }
}

/// A map from names to values, or a list of what `--env` takes.
pub(super) mod variables {
    use std::collections::BTreeMap;
    use std::ffi::OsString;

    use serde::ser::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    type Variables = Vec<(OsString, OsString)>;

    #[derive(Deserialize)]
    #[serde(
        untagged,
        expecting = "expected a map from names to text, or a list of names to pass on"
    )]
    enum Written {
        Values(BTreeMap<String, String>),
        Flags(Vec<String>),
    }

    pub(crate) fn serialize<S: Serializer>(all: &Variables, to: S) -> Result<S::Ok, S::Error> {
        let texts: Option<Vec<_>> =
            all.iter().map(|(name, value)| name.to_str().zip(value.to_str())).collect();
        to.collect_map(
            texts.ok_or_else(|| S::Error::custom("an environment variable is not UTF-8"))?,
        )
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Variables, D::Error> {
        match Written::deserialize(from)? {
            Written::Values(all) => {
                Ok(all.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
            }
            Written::Flags(all) => all
                .into_iter()
                .map(|one| super::variable(one.into()).map_err(serde::de::Error::custom))
                .collect(),
        }
    }
}

/// A map from names to values, or on the command line `NAME=VALUE`.
pub(super) mod labels {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Deserializer, Serializer};

    type Label = (String, String);

    pub(crate) fn serialize<S: Serializer>(all: &[Label], to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(all.iter().cloned())
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Label>, D::Error> {
        Ok(Option::<BTreeMap<_, _>>::deserialize(from)?.into_iter().flatten().collect())
    }

    #[cfg(feature = "clap")]
    pub(crate) fn parse(text: &str) -> Result<Label, &'static str> {
        let (name, value) = text.split_once('=').ok_or("write NAME=VALUE, such as user=ada")?;
        Ok((name.into(), value.into()))
    }
}

/// Reads `NAME=VALUE`, whose value need not be UTF-8, or a `NAME` of this process's environment.
fn variable(setting: OsString) -> Result<(OsString, OsString), String> {
    if let Some((name, value)) = setting.split_once("=") {
        return Ok((name.to_owned(), value.to_owned()));
    }
    match std::env::var_os(&setting) {
        Some(value) => Ok((setting, value)),
        None => Err(format!(
            "{setting:?} is not set, so it cannot be passed on: export it, or write KEY=VALUE"
        )),
    }
}

/// `true` is for the caller, as the bare flag is.
pub(super) fn explain<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Explain>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a boolean, \"caller\" or \"model\"")]
    enum Written {
        Switch(bool),
        Reader(String),
    }
    match Option::deserialize(from)? {
        None | Some(Written::Switch(false)) => Ok(None),
        Some(Written::Switch(true)) => Ok(Some(Explain::ForCaller)),
        Some(Written::Reader(name)) => name.parse().map(Some).map_err(D::Error::custom),
    }
}

#[cfg(feature = "clap")]
pub(super) fn variable_parser() -> clap::builder::ValueParser {
    use clap::builder::{OsStringValueParser, TypedValueParser};

    OsStringValueParser::new().try_map(variable).into()
}

/// Reads names as the command's flags do, so that an unknown one is an error.
pub(super) fn parse_each<'de, D: Deserializer<'de>, T>(from: D) -> Result<Vec<T>, D::Error>
where
    T: std::str::FromStr<Err = plimsoll_core::Error>,
{
    let names = Vec::<String>::deserialize(from)?;
    names.iter().map(|name| name.parse().map_err(serde::de::Error::custom)).collect()
}

/// Reads a number of bytes, or text with a unit.
pub fn optional_size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    size::deserialize(from)
}

/// Reads a number of seconds, or text with a unit.
pub fn optional_time<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<std::time::Duration>, D::Error> {
    time::deserialize(from)
}
