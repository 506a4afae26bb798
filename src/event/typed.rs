//! Records from and to Rust's own types, for plugins outside the project. Whatever they write is checked.

use serde::{Deserialize, Serialize};

use super::{Entries, Event, EventTime, Record, decode};

/// Why a value is no record, or a record is not of the type that was asked for.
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
    /// Adds an event whose record is a struct or a map. After an error nothing has been added.
    pub fn add(&mut self, time: EventTime, record: &impl Serialize) -> Result<(), InvalidRecord> {
        self.try_push(|out| write(record, out).map(|()| time))
    }

    /// Adds an event with the fields of a struct or map set in its record. Its other fields keep their bytes and their
    /// order. After an error nothing has been added.
    pub fn add_with(&mut self, event: Event<'_>, fields: &impl Serialize) -> Result<(), InvalidRecord> {
        let mut added = Vec::new();
        write(fields, &mut added)?;
        self.push(event.time, |out| event.record.write_merged(Record::new(&added), out));
        Ok(())
    }
}

impl<'a> Record<'a> {
    /// Reads the record into a type, which may borrow its texts.
    pub fn to<T: Deserialize<'a>>(self) -> Result<T, InvalidRecord> {
        rmp_serde::from_slice(self.raw().bytes()).map_err(invalid)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;
    use crate::testing::{NOW, records};

    #[test]
    fn only_a_sound_map_becomes_a_record() {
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
