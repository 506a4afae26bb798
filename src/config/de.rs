//! Deserializes a section into a parameter struct: which field reads what, and where an error points.

use std::borrow::Cow;

use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, Visitor};

use super::coerce::{Origin, RawValue, ReadError};
use super::types::SECRET;
use super::{Error, Names, Param, SectionReader, secrets, suggest, without_equals_sign};

/// The field name under which a struct reads the section's argument.
const ARG: &str = "@arg";

impl SectionReader<'_> {
    /// Reads the parameters and child sections that `T` names. Others are left for other readers.
    pub fn parse<T: DeserializeOwned>(self) -> Result<T, Error> {
        self.mark(&self.id);
        let mut section = Cow::Borrowed(self.raw);
        loop {
            match T::deserialize(Field::section(self.reading(&section))) {
                // Only the field's type tells whether `nil` is text or the absence of a value.
                Err(ReadError::Nil(id)) if section.to_mut().remove_param(&id) => {}
                read => return read.map_err(|error| error.in_section(self.reading(&section))),
            }
        }
    }

    /// One parameter, converted as a struct's field would be.
    pub fn value<T: DeserializeOwned>(self, key: &str) -> Result<Option<T>, Error> {
        let read = |param| Field::param(self, param, FieldValue::Param).read(std::marker::PhantomData);
        match self.read(key).map(read).transpose() {
            Err(ReadError::Nil(_)) => Ok(None),
            read => read.map_err(|error| error.in_section(self)),
        }
    }
}

impl ReadError {
    fn in_section(self, section: SectionReader<'_>) -> Error {
        match self {
            Self::Placed(error) => error,
            Self::Nil(_) => section.error(format!("{section}: {self}")),
            Self::Invalid(message) => section.error(format!("{section}: {message}")),
            Self::Missing(ARG) => section.error(format!("{section} needs an argument")),
            Self::Missing(name) => {
                let error = section.error(format!("`{name}` is required in {section}"));
                let unread = section
                    .params
                    .iter()
                    .filter(|param| !section.usage.is_some_and(|usage| usage.is_marked(&param.id)))
                    .map(|param| &param.key);
                match suggest(name, unread.chain(section.children.iter().map(|child| &child.name))) {
                    Some(typo) if error.help.is_none() => {
                        error.with_help(format!("is `{typo}` a misspelling of `{name}`?"))
                    }
                    _ => error,
                }
            }
        }
    }
}

/// The parameter and the child sections that have one name. The field's type decides which of them are read.
struct Field<'a> {
    /// The section that has the field.
    parent: SectionReader<'a>,
    name: &'a str,
    value: Option<FieldValue<'a>>,
    sections: Vec<SectionReader<'a>>,
}

#[derive(Clone, Copy)]
enum FieldValue<'a> {
    Param(&'a Param),
    /// A line of a section such as `<record>`, whose key is the user's and says nothing about its value.
    Pair(&'a Param),
    Argument,
}

impl<'a> Field<'a> {
    fn section(section: SectionReader<'a>) -> Self {
        Self { parent: section, name: &section.raw.name, value: None, sections: vec![section] }
    }

    fn param(parent: SectionReader<'a>, param: &'a Param, given: fn(&'a Param) -> FieldValue<'a>) -> Self {
        parent.mark(&param.id);
        Self { parent, name: &param.key, value: Some(given(param)), sections: Vec::new() }
    }

    fn named(section: SectionReader<'a>, name: &'a str) -> Option<Self> {
        let value = match name {
            ARG => (!section.arg.is_empty()).then_some(FieldValue::Argument),
            _ => section.read(name).map(FieldValue::Param),
        };
        let sections: Vec<_> = section.children_named(name).collect();
        (value.is_some() || !sections.is_empty()).then_some(Self { parent: section, name, value, sections })
    }

    fn raw_value(&self) -> Result<RawValue<'a>, ReadError> {
        let origin = |place| Origin { section: self.parent, place };
        Ok(match self.value.ok_or_else(|| ReadError::Invalid("expected a parameter, not a section".into()))? {
            FieldValue::Param(param) => {
                RawValue::new(param.value.as_str().into(), origin(&param.place), Names::of(&param.key))
            }
            FieldValue::Pair(param) => RawValue::item(param.value.as_str().into(), origin(&param.place)),
            FieldValue::Argument => RawValue::item(self.parent.arg.as_str().into(), origin(&self.parent.raw.place)),
        })
    }

    /// As `raw_value`, for a type that has no value `nil`.
    fn unless_nil(&self) -> Result<RawValue<'a>, ReadError> {
        match self.value {
            Some(FieldValue::Param(param)) if without_equals_sign(&param.value).trim() == "nil" => {
                Err(ReadError::Nil(param.id.clone()))
            }
            _ => self.raw_value(),
        }
    }

    fn only_section(&self) -> Result<Option<SectionReader<'a>>, ReadError> {
        match self.sections[..] {
            [_, second, ..] => {
                Err(ReadError::Placed(second.error(format!("<{}> may appear only once here", self.name))))
            }
            _ => Ok(self.sections.first().copied()),
        }
    }

    /// Deserializes this field, and gives any error its place.
    fn read<'de, S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, ReadError> {
        let Self { parent, name, value, .. } = self;
        let section = self.sections.first().copied();
        seed.deserialize(self).map_err(|error| match (error, value, section) {
            (error @ (ReadError::Placed(_) | ReadError::Nil(_)), ..) | (error, None, None) => error,
            (error, Some(FieldValue::Argument), _) => {
                ReadError::Placed(Error::new(&parent.place, format!("invalid argument: {error}")))
            }
            (error, Some(FieldValue::Param(param) | FieldValue::Pair(param)), _) => {
                ReadError::Placed(param.error(format!("invalid `{name}`: {error}")))
            }
            (error, None, Some(section)) => ReadError::Placed(error.in_section(section)),
        })
    }
}

macro_rules! read_the_value {
    ($value:ident: $($method:ident($($arg:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($arg: $type,)* visitor: V) -> Result<V::Value, ReadError> {
            self.$value()?.$method($($arg,)* visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Field<'_> {
    type Error = ReadError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        if self.value.is_some() { self.raw_value()?.deserialize_any(visitor) } else { self.deserialize_map(visitor) }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        let Some(section) = self.only_section()? else {
            return self.raw_value()?.deserialize_struct(name, fields, visitor);
        };
        let present = fields.iter().filter_map(|name| Field::named(section, name));
        visitor.visit_map(Fields::new(present)).map_err(|error| match error {
            ReadError::Nil(_) => error,
            _ => ReadError::Placed(error.in_section(section)),
        })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        if self.sections.is_empty() {
            return self.raw_value()?.deserialize_map(visitor);
        }
        visitor.visit_map(Fields::new(
            self.sections
                .iter()
                .flat_map(|section| &section.raw.params)
                .map(|param| Field::param(self.parent, param, FieldValue::Pair)),
        ))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        if self.sections.is_empty() {
            return self.raw_value()?.deserialize_seq(visitor);
        }
        visitor.visit_seq(Fields::new(self.sections.into_iter().map(Field::section)))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        if let (SECRET, Some(FieldValue::Param(param))) = (name, self.value) {
            secrets::add_parameter(&param.key, &param.value);
        }
        if self.sections.is_empty() {
            let is_number = matches!(name, "Size" | "Seconds" | "Mode");
            return if is_number { self.unless_nil() } else { self.raw_value() }?
                .deserialize_newtype_struct(name, visitor);
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_unit()
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        self.sections.iter().for_each(|section| section.ignore_all());
        visitor.visit_unit()
    }

    read_the_value! {
        unless_nil:
        deserialize_bool() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64()
    }

    read_the_value! {
        raw_value:
        deserialize_char() deserialize_str() deserialize_string() deserialize_identifier()
        deserialize_bytes() deserialize_byte_buf()
        deserialize_tuple(len: usize) deserialize_tuple_struct(name: &'static str, len: usize)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}

/// Fields that serde reads as a map or as a sequence.
struct Fields<'a>(std::collections::VecDeque<Field<'a>>);

impl<'a> Fields<'a> {
    /// Looks all of them up at once, so that they count as used even if the first is invalid.
    fn new(fields: impl Iterator<Item = Field<'a>>) -> Self {
        Self(fields.collect())
    }
}

impl<'de> de::MapAccess<'de> for Fields<'_> {
    type Error = ReadError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, ReadError> {
        self.0.front().map(|field| seed.deserialize(field.name.into_deserializer())).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, ReadError> {
        self.0.pop_front().expect("serde asks for a value only after its key").read(seed)
    }
}

impl<'de> de::SeqAccess<'de> for Fields<'_> {
    type Error = ReadError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, ReadError> {
        self.0.pop_front().map(|field| field.read(seed)).transpose()
    }
}
