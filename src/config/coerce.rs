//! Turns a parameter's text into the type that its field asks for, as Fluentd's configuration types do.

use std::str::FromStr;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, IntoDeserializer, Visitor};
use serde_json::Value;

use super::section::Id;
use super::types::SECRET;
use super::typing::{Names, lookalike, without_equals_sign};
use super::{Error, Place, Seconds, SectionReader, Size, same_name, suggest};

/// A deserialization error. The first caller that knows its place in the file turns it into `Placed`.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{0}")]
    Invalid(String),
    #[error("`{0}` is required")]
    Missing(&'static str),
    #[error(transparent)]
    Placed(Error),
    /// This parameter is `nil` where a number or a boolean is due, so the section is to be read again without it.
    #[error("it cannot be nil")]
    Nil(Id),
}

impl serde::de::Error for ReadError {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self::Invalid(message.to_string())
    }

    fn missing_field(field: &'static str) -> Self {
        Self::Missing(field)
    }

    fn duplicate_field(field: &'static str) -> Self {
        Self::Invalid(format!("`{field}` is set twice, under two of its names"))
    }
}

/// Where a value is written, for the warnings about it.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub section: SectionReader<'a>,
    pub place: &'a Place,
}

/// A parameter's text, or an item of its array or hash.
pub struct RawValue<'a> {
    value: Value,
    origin: Origin<'a>,
    names: Names,
    is_item: bool,
}

impl<'a> RawValue<'a> {
    pub fn new(value: Value, origin: Origin<'a>, names: Names) -> Self {
        Self { value, origin, names, is_item: false }
    }

    pub fn item(value: Value, origin: Origin<'a>) -> Self {
        Self { value, origin, names: Names::Nothing, is_item: true }
    }

    /// The text of a value that cannot start with `=`, so that `name = value` is read as `name value`.
    fn word(self) -> String {
        without_equals_sign(&self.text()).into()
    }

    fn name(self) -> Result<String, ReadError> {
        let names = self.names;
        // A regex without slashes may well start with `=`.
        let is_bare_regex = names == Names::Matches
            && !self.value.as_str().is_some_and(|text| without_equals_sign(text).starts_with('/'));
        let text = if is_bare_regex { self.text() } else { self.word() };
        match serde_json::from_str::<[String; 1]>(&text) {
            Ok([name]) if names != Names::Matches && lookalike(&name).is_some() => Ok(name),
            _ => check(names, &text).map(|()| text),
        }
    }

    fn text(self) -> String {
        match self.value {
            Value::String(text) => text,
            Value::Null => String::new(),
            other => other.to_string(),
        }
    }

    /// The text, without whatever follows its number and unit if `T` cannot parse that, as in `retry_limit 10times`.
    /// Fluentd ignores such a suffix too, so it is only a warning.
    fn number<T: FromStr>(self) -> String {
        let Origin { section, place } = self.origin;
        let key = place.written_key();
        let text = self.word().trim().replace('_', "");
        if text.parse::<T>().is_ok() {
            return text;
        }
        let end_of = |allowed: &str| text.find(|c: char| !c.is_ascii_digit() && !allowed.contains(c));
        let ends = [end_of("+-.").map(|end| end + 1), end_of("+-."), end_of("+-")];
        match ends.into_iter().filter_map(|end| text.get(..end?)).find(|start| start.parse::<T>().is_ok()) {
            Some(start) => {
                section.warn(Error::new(place, format!("the text after the number in `{key}` is ignored")));
                start.into()
            }
            None => text,
        }
    }
}

fn expected(what: &str, text: &str) -> ReadError {
    ReadError::Invalid(format!("expected {what}, but got `{text}`"))
}

fn check(names: Names, name: &str) -> Result<(), ReadError> {
    let help = if names == Names::Matches { "put it between slashes" } else { "write the value as a JSON list" };
    names.check(name).map_err(|cause| ReadError::Invalid(format!("{cause}; if that is meant, {help}")))
}

fn json<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, ReadError> {
    serde_json::from_str(text).map_err(|error| ReadError::Invalid(format!("broken JSON: {error}")))
}

/// The items of `a, b, c`. As in Ruby's `split`, empty ones at the end do not count.
fn comma_separated(text: &str) -> impl Iterator<Item = &str> {
    text.trim_end_matches([',', ' ', '\t']).split_terminator(',').map(str::trim)
}

macro_rules! same_as {
    ($target:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for RawValue<'_> {
    type Error = ReadError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        self.value.deserialize_any(visitor).map_err(|error| ReadError::Invalid(error.to_string()))
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        let text = self.word();
        match text.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "" => visitor.visit_bool(true),
            "false" | "no" => visitor.visit_bool(false),
            // In `key # comment`, the grammar reads the comment as the value.
            comment if comment.starts_with('#') => visitor.visit_bool(true),
            _ => Err(expected("true or false", &text)),
        }
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        let text = self.number::<i128>();
        match (text.parse(), text.parse()) {
            (Ok(unsigned), _) => visitor.visit_u64(unsigned),
            (_, Ok(signed)) => visitor.visit_i64(signed),
            _ => Err(expected("an integer", &text)),
        }
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        let text = self.number::<f64>();
        let number = text.parse().ok().filter(|number: &f64| number.is_finite());
        visitor.visit_f64(number.ok_or_else(|| expected("a number", &text))?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        if self.names != Names::Nothing {
            return visitor.visit_string(self.name()?);
        }
        let Origin { section, place } = self.origin;
        let key = place.written_key();
        if !self.is_item && place.has_equals_sign() {
            let warning = Error::new(place, format!("the `=` is a part of the text in `{key}`"));
            section.warn(warning.with_help("a parameter is written `name value`"));
        }
        visitor.visit_string(self.text())
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        let Self { origin, names, .. } = self;
        let items: Vec<Value> = match self.word() {
            text if text.starts_with('[') => json(&text)?,
            text => {
                comma_separated(&text).map(|item| check(names, item).map(|()| item.into())).collect::<Result<_, _>>()?
            }
        };
        SeqDeserializer::new(items.into_iter().map(|item| RawValue::item(item, origin))).deserialize_any(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        let Self { origin, names, .. } = self;
        let pairs: serde_json::Map<String, Value> = match self.word() {
            text if text.starts_with('{') => json(&text)?,
            text => comma_separated(&text)
                .map(|pair| pair.split_once(':').ok_or_else(|| expected("key:value", pair)))
                .map(|pair| pair.and_then(|(key, value)| check(names, key).map(|()| (key.to_owned(), value.into()))))
                .collect::<Result<_, _>>()?,
        };
        let pairs =
            pairs.into_iter().map(|(key, value)| (RawValue::item(key.into(), origin), RawValue::item(value, origin)));
        MapDeserializer::new(pairs).deserialize_any(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        let text = self.word();
        // `:name` is how Ruby writes a symbol.
        let word = text.trim().trim_start_matches(':');
        let exact = variants.iter().find(|variant| **variant == word);
        match exact.or_else(|| variants.iter().find(|variant| same_name(variant, word))) {
            Some(variant) => visitor.visit_enum(variant.into_deserializer()),
            None => {
                let hint = suggest(word, variants).map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
                Err(ReadError::Invalid(format!("expected one of {}, but got `{text}`{hint}", variants.join(", "))))
            }
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        match name {
            "Size" => visitor.visit_newtype_struct(self.number::<Size>().into_deserializer()),
            "Seconds" => visitor.visit_newtype_struct(self.number::<Seconds>().into_deserializer()),
            "Mode" => visitor.visit_newtype_struct(self.word().into_deserializer()),
            SECRET => {
                self.origin.place.conceal();
                let secret = Self { names: Names::Nothing, ..self };
                // The inner message might quote the value.
                visitor
                    .visit_newtype_struct(secret)
                    .map_err(|_| ReadError::Invalid("the secret has the wrong form".into()))
            }
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        self.deserialize_map(visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, ReadError> {
        self.deserialize_seq(visitor)
    }

    same_as!(deserialize_i64: deserialize_i8 deserialize_i16 deserialize_i32);
    same_as!(deserialize_i64: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    same_as!(deserialize_f64: deserialize_f32);
    same_as!(deserialize_string: deserialize_str deserialize_char deserialize_identifier);
    serde::forward_to_deserialize_any!(bytes byte_buf unit unit_struct tuple_struct ignored_any);
}

impl<'de> IntoDeserializer<'de, ReadError> for RawValue<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
