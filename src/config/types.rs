//! Parameter types with a syntax of their own: sizes, durations, permissions, secrets and ordered maps.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

/// The newtype name by which the deserializer recognizes a `Secret`.
pub const SECRET: &str = "config::Secret";

/// Splits `1.5 MB` into the number and the unit, in lower case.
fn quantity(text: &str) -> Option<(f64, String)> {
    let text = text.trim().replace('_', "");
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim_start().to_ascii_lowercase()))
}

/// Writes `amount` in the first of `units` that divides it.
fn write_in_units(f: &mut fmt::Formatter, amount: u64, units: &[(u64, &str)]) -> fmt::Result {
    match units.iter().find(|(scale, _)| amount > 0 && amount.is_multiple_of(*scale)) {
        Some((scale, unit)) => write!(f, "{}{unit}", amount / scale),
        None => write!(f, "{amount}"),
    }
}

/// A number of bytes, such as `512`, `64k` or `8MB`. Units are powers of 1024.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl Size {
    /// Larger sizes are clamped to this, so that adding a few of them cannot overflow.
    const MAX: u64 = 1 << 60;
    const UNITS: [(u64, &str); 4] = [(1 << 40, "t"), (1 << 30, "g"), (1 << 20, "m"), (1 << 10, "k")];

    /// A size in KiB.
    pub const fn kib(count: u64) -> Self {
        Self(count << 10)
    }

    /// A size in MiB.
    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    /// A size in GiB.
    pub const fn gib(count: u64) -> Self {
        Self(count << 30)
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = quantity(text).and_then(|(number, unit)| {
            let scale = match ["bytes", "byte", "ib", "b", "i"]
                .iter()
                .find_map(|end| unit.strip_suffix(end))
                .unwrap_or(&unit)
            {
                "" => 1,
                prefix => Self::UNITS.iter().find(|(_, name)| *name == prefix)?.0,
            };
            Some((number * scale as f64).min(Self::MAX as f64))
        });
        bytes
            .map(|bytes| Self(bytes as u64))
            .ok_or_else(|| format!("expected a size such as 512k or 8m, but got `{text}`"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_in_units(f, self.0, &Self::UNITS)
    }
}

/// A length of time, such as `0.5`, `30s`, `5m`, `2h` or `1d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seconds(pub Duration);

impl Seconds {
    /// A thousand years. Longer times are clamped to this, so that adding one to a clock reading cannot overflow.
    const MAX_SECONDS: f64 = 1000.0 * 365.0 * 86_400.0;

    /// A duration in whole seconds.
    pub const fn new(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Seconds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let seconds = quantity(text).and_then(|(number, unit)| match unit.as_str() {
            "ms" | "msec" => Some(number / 1000.0),
            "" | "s" | "sec" | "secs" | "second" | "seconds" => Some(number),
            "m" | "min" | "mins" | "minute" | "minutes" => Some(number * 60.0),
            "h" | "hr" | "hrs" | "hour" | "hours" => Some(number * 3600.0),
            "d" | "day" | "days" => Some(number * 86_400.0),
            _ => None,
        });
        seconds
            .map(|seconds| Self(Duration::from_secs_f64(seconds.min(Self::MAX_SECONDS))))
            .ok_or_else(|| format!("expected a time such as 30s, 5m, 2h or 1d, but got `{text}`"))
    }
}

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.subsec_nanos() {
            0 => write_in_units(f, self.0.as_secs(), &[(86_400, "d"), (3600, "h"), (60, "m"), (1, "s")]),
            _ => write!(f, "{}", self.0.as_secs_f64()),
        }
    }
}

/// File permissions in octal, such as `0644`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode(pub u32);

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bits = u32::from_str_radix(text.trim().trim_start_matches("0o"), 8).ok().filter(|bits| *bits <= 0o7777);
        bits.map(Self).ok_or_else(|| format!("expected octal permissions such as 0644, but got `{text}`"))
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:04o}", self.0)
    }
}

/// Reads a `T`, telling the deserializer which type it is for.
fn named<'de, T: Deserialize<'de>, D: Deserializer<'de>>(name: &'static str, deserializer: D) -> Result<T, D::Error> {
    struct Inner<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Inner<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a value")
        }

        fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
            T::deserialize(deserializer)
        }
    }

    deserializer.deserialize_newtype_struct(name, Inner(PhantomData))
}

/// Serde and schema support for types that are read by `FromStr` and written by `Display`.
macro_rules! written_as_text {
    ($($type:ident: $format:literal),*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                named::<String, D>(stringify!($type), deserializer)?.parse().map_err(de::Error::custom)
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": "string", "format": $format })
            }
        }
    )*};
}

written_as_text!(Size: "size", Seconds: "time", Mode: "octal");

/// A value that is never printed: not by `Debug`, not when serialized, and not in an error's excerpt.
#[derive(Clone, Default, PartialEq, Eq, JsonSchema)]
#[schemars(inline, description = "", extend("writeOnly" = true))]
pub struct Secret<T>(T);

impl<T> Secret<T> {
    #[cfg(test)]
    pub(crate) const fn new(value: T) -> Self {
        Self(value)
    }

    /// The value, which must not reach a log or an error.
    pub fn expose(&self) -> &T {
        &self.0
    }
}

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("******")
    }
}

impl<T> Serialize for Secret<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{self:?}"))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Secret<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        named(SECRET, deserializer).map(Self)
    }
}

/// Keys and values in the order written: a hash, or all the parameters of a section such as `<record>`.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(inline, description = "")]
pub struct Pairs<V>(#[schemars(with = "std::collections::BTreeMap<String, V>")] pub Vec<(String, V)>);

impl<V> Default for Pairs<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<V> std::ops::Deref for Pairs<V> {
    type Target = [(String, V)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<V> IntoIterator for Pairs<V> {
    type Item = (String, V);
    type IntoIter = std::vec::IntoIter<(String, V)>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<V: Serialize> Serialize for Pairs<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(key, value)| (key, value)))
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Pairs<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de, V: Deserialize<'de>> Visitor<'de> for Pairs<V> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a hash")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(pair) = map.next_entry()? {
            self.0.push(pair);
        }
        Ok(self)
    }
}
