//! Converts records from and to Rust types with serde, for external plugins. Everything that they write is validated.

use serde::ser::{SerializeMap, SerializeSeq};
use serde::{Deserialize, Serialize, Serializer};
use serde_bytes::Bytes;

use super::{Entries, Event, EventTime, Raw, Record, Value, decode};

/// The error when a value cannot be stored as a record, or a record cannot be read as the requested type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidRecord(String);

fn invalid(cause: impl ToString) -> InvalidRecord {
    InvalidRecord(cause.to_string())
}

fn write(record: &impl Serialize, out: &mut Vec<u8>) -> Result<(), InvalidRecord> {
    let start = out.len();
    rmp_serde::encode::write_named(out, record).map_err(invalid)?;
    match &out[start..] {
        map @ [0x80..=0x8f | 0xde | 0xdf, ..] if decode::value_length(map).map_err(invalid)? == map.len() => Ok(()),
        _ => Err(invalid("a record must be a struct or a map")),
    }
}

impl Entries {
    /// Adds a copy of an event. Its record is copied byte for byte.
    pub fn add_event(&mut self, event: Event<'_>) {
        self.push(event.time, |out| out.extend_from_slice(event.record.raw().bytes()));
    }

    /// Adds an event whose record is a struct or a map. After an error nothing has been added.
    pub fn add(&mut self, time: EventTime, record: &impl Serialize) -> Result<(), InvalidRecord> {
        self.try_push(|out| write(record, out).map(|()| time))
    }

    /// Adds a copy of an event, with the `fields` of a struct or map added to its record or replacing those of the same
    /// name. The other fields keep their bytes and their order. After an error nothing has been added.
    pub fn add_with(&mut self, event: Event<'_>, fields: &impl Serialize) -> Result<(), InvalidRecord> {
        let mut added = Vec::new();
        write(fields, &mut added)?;
        self.push(event.time, |out| event.record.write_merged(Record::new(&added), out));
        Ok(())
    }
}

impl<'a> Record<'a> {
    /// Deserializes the record into a type, which may borrow its strings. Reading a string that is not UTF-8 as
    /// `String` or `&str` fails; [`Self::get`] gives its bytes.
    pub fn to<T: Deserialize<'a>>(self) -> Result<T, InvalidRecord> {
        rmp_serde::from_slice(self.raw().bytes()).map_err(invalid)
    }
}

impl Serialize for Record<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.fields().count()))?;
        self.fields().try_for_each(|(key, value)| map.serialize_entry(&key, &value))?;
        map.end()
    }
}

/// A string that is not UTF-8 is serialized as bytes.
impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.value() {
            Value::Nil => serializer.serialize_unit(),
            Value::Bool(value) => serializer.serialize_bool(value),
            Value::Int(number) => serializer.serialize_i64(number),
            Value::BigInt(number) => serializer.serialize_u64(number),
            Value::Float(number) => serializer.serialize_f64(number),
            Value::Text(bytes) => match str::from_utf8(bytes) {
                Ok(text) => serializer.serialize_str(text),
                Err(_) => serializer.serialize_bytes(bytes),
            },
            Value::Array(items) => {
                let mut list = serializer.serialize_seq(Some(items.len()))?;
                items.iter().try_for_each(|item| list.serialize_element(&item))?;
                list.end()
            }
            Value::Map(record) => record.serialize(serializer),
            Value::Ext(kind, bytes) => {
                serializer.serialize_newtype_struct(rmp_serde::MSGPACK_EXT_STRUCT_NAME, &(kind, Bytes::new(bytes)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;
    use crate::testing::{NOW, records};

    #[test]
    fn a_record_is_copied_with_each_kind_of_value_and_an_event_with_what_was_assigned() {
        let bytes =
            b"\x84\xa1a\xc4\x01\xe9\xa1b\x94\xc0\xc3\xff\xa1x\x01\x81\xa1c\xd4\x07\x09\xa1d\xcb\x3f\xf8\0\0\0\0\0\0";
        let (mut entries, mut copies) = (Entries::default(), Entries::default());
        entries.add(NOW, &Record::new(bytes)).unwrap();
        let mut event = entries.iter().next().unwrap();
        assert_eq!(event.record.raw().bytes(), bytes);
        (event.time, event.record) = (EventTime::new(1, 2), Record::new(b"\x80"));
        copies.add_event(event);
        assert_eq!(copies.bytes(), b"\x92\xd7\0\0\0\0\x01\0\0\0\x02\x80");
    }

    #[test]
    fn only_a_valid_map_becomes_a_record() {
        let (mut entries, mut changed) = (Entries::default(), Entries::default());
        let deep = (0..300).fold(json!(1), |inner, _| json!({"a": inner}));
        assert!([json!([1]), json!("a"), deep].iter().all(|record| entries.add(NOW, record).is_err()));
        entries.add(NOW, &json!({"a": 1, "b": 2})).unwrap();
        let event = entries.iter().next().unwrap();
        assert!(changed.add_with(event, &7).is_err() && event.record.to::<u8>().is_err());
        changed.add_with(event, &json!({"c": 3, "a": 4})).unwrap();
        assert_eq!((entries.count(), event.record.to::<Json>()), (1, Ok(json!({"a": 1, "b": 2}))));
        assert_eq!(Json::from(records(&changed)).to_string(), r#"[{"a":4,"b":2,"c":3}]"#);
    }
}
