//! Builds a record from a journal entry's fields, as the `<entry>` section specifies.

use std::ops::Range;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::Pairs;
use crate::event::{Text, encode};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Params {
    /// Maps a journal field to a new name or a list of names. Values that get the same name are joined by spaces.
    field_map: Pairs<OneOrMore>,
    /// Omits the fields that `field_map` does not name.
    field_map_strict: bool,
    /// Removes leading underscores from the names that `field_map` does not map.
    fields_strip_underscores: bool,
    /// Converts the names that `field_map` does not map to lower case.
    fields_lowercase: bool,
}

/// A string, a number, or a list of them.
#[derive(Deserialize, serde::Serialize, JsonSchema)]
#[serde(transparent)]
pub struct OneOrMore(serde_json::Value);

impl OneOrMore {
    pub fn texts(&self) -> impl Iterator<Item = String> {
        let items = self.0.as_array().map_or(std::slice::from_ref(&self.0), Vec::as_slice);
        items.iter().map(|item| item.as_str().map_or_else(|| item.to_string(), String::from))
    }
}

pub struct RecordBuilder {
    params: Params,
    /// Pairs of an old name and a new name. An old name may occur several times.
    renames: Vec<(String, String)>,
    /// The names and values of the current entry.
    bytes: Vec<u8>,
    fields: Vec<Field>,
    joined: Vec<u8>,
}

struct Field {
    name: Range<usize>,
    value: Range<usize>,
    /// The index in `renames`. As in fluent-plugin-systemd, values that are not renamed are joined first.
    rename: Option<usize>,
}

impl RecordBuilder {
    pub fn new(params: Params) -> Self {
        let renames =
            params.field_map.iter().flat_map(|(old, new)| new.texts().map(|new| (old.clone(), new))).collect();
        Self { params, renames, bytes: Vec::new(), fields: Vec::new(), joined: Vec::new() }
    }

    pub fn clear(&mut self) {
        const KEPT_BYTES: usize = 256 << 10;
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
        self.fields.clear();
    }

    /// Adds one `NAME=value` field to the current entry.
    pub fn add(&mut self, field: &[u8]) {
        let Some(equals) = memchr::memchr(b'=', field) else { return };
        let mut keep = |bytes: &[u8]| {
            self.bytes.extend_from_slice(bytes);
            self.bytes.len() - bytes.len()..self.bytes.len()
        };
        let mut name = &field[..equals];
        let value = keep(&field[equals + 1..]);
        let count = self.fields.len();
        for (place, (_, new)) in self.renames.iter().enumerate().filter(|(_, (old, _))| old.as_bytes() == name) {
            self.fields.push(Field { name: keep(new.as_bytes()), value: value.clone(), rename: Some(place) });
        }
        if self.fields.len() == count && !self.params.field_map_strict {
            while let Some(rest) = name.strip_prefix(b"_").filter(|_| self.params.fields_strip_underscores) {
                name = rest;
            }
            let name = keep(name);
            if self.params.fields_lowercase {
                self.bytes[name.clone()].make_ascii_lowercase();
            }
            self.fields.push(Field { name, value, rename: None });
        }
    }

    /// Appends the record, sorted by name. A name that occurs several times gets a list, as in `journalctl`.
    pub fn write(&mut self, out: &mut Vec<u8>) {
        let name = |field: &Field| &self.bytes[field.name.clone()];
        let value = |field: &Field| &self.bytes[field.value.clone()];
        self.fields.sort_unstable_by_key(|field| (name(field), field.rename, field.value.start));
        let groups = self.fields.chunk_by(|a, b| name(a) == name(b));
        encode::map_header(out, groups.clone().count());
        for group in groups {
            encode::text(out, Text::new(name(&group[0])));
            if group.iter().any(|field| field.rename.is_some()) {
                self.joined.clear();
                group.iter().for_each(|field| self.joined.extend([value(field), b" "].into_iter().flatten()));
                encode::text(out, Text::new(&self.joined[..self.joined.len() - 1]));
                continue;
            }
            if group.len() > 1 {
                encode::array_header(out, group.len());
            }
            group.iter().for_each(|field| encode::text(out, Text::new(value(field))));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config;
    use crate::event::Record;
    use crate::testing::to_json;

    fn shaped(section: &str) -> serde_json::Value {
        let (mut builder, mut out) =
            (RecordBuilder::new(config::parse(section, "test.conf").unwrap().untracked().parse().unwrap()), Vec::new());
        ["MESSAGE=a=b", "_PID=7", "_EXE=/bin/x", "_CMDLINE=x -y", "TAG=1", "TAG=2"]
            .iter()
            .for_each(|field| builder.add(field.as_bytes()));
        builder.write(&mut out);
        to_json(Record::new(&out))
    }

    #[test]
    fn fields_are_renamed_joined_and_left_out_as_in_the_gem() {
        assert_eq!(
            shaped(""),
            json!({"MESSAGE": "a=b", "_PID": "7", "_EXE": "/bin/x", "_CMDLINE": "x -y", "TAG": ["1", "2"]})
        );
        let map = r#"field_map {"_CMDLINE": "process", "_PID": ["process", "pid"], "MESSAGE": "exe"}"#;
        let all = format!("{map}\nfields_strip_underscores true\nfields_lowercase true");
        assert_eq!(shaped(&all), json!({"process": "x -y 7", "pid": "7", "exe": "/bin/x a=b", "tag": ["1", "2"]}));
        assert_eq!(
            shaped(&format!("{map}\nfield_map_strict true")),
            json!({"process": "x -y 7", "pid": "7", "exe": "a=b"})
        );
    }
}
