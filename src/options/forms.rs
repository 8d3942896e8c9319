//! How sizes, times and environment variables are written.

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

/// A map from names to values.
pub(super) mod variables {
    use std::collections::BTreeMap;
    use std::ffi::OsString;

    use serde::ser::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    type Variables = Vec<(OsString, OsString)>;

    pub(crate) fn serialize<S: Serializer>(all: &Variables, to: S) -> Result<S::Ok, S::Error> {
        let texts: Option<Vec<_>> =
            all.iter().map(|(name, value)| name.to_str().zip(value.to_str())).collect();
        to.collect_map(
            texts.ok_or_else(|| S::Error::custom("an environment variable is not UTF-8"))?,
        )
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Variables, D::Error> {
        let all = BTreeMap::<String, String>::deserialize(from)?;
        Ok(all.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// Reads `KEY=VALUE`, whose value need not be UTF-8.
#[cfg(feature = "clap")]
pub(super) fn variable_parser() -> clap::builder::ValueParser {
    use clap::builder::{OsStringValueParser, TypedValueParser};
    use clap_lex::OsStrExt;

    let split = |setting: std::ffi::OsString| match setting.split_once("=") {
        Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
        None => Err("it has no value: write it as KEY=VALUE"),
    };
    OsStringValueParser::new().try_map(split).into()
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
