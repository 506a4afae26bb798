//! The `<inject>` section, which adds the host, tag and time to each record.

use schemars::JsonSchema;
use serde::Deserialize;

use super::time::{TimeFormatter, WrittenAs};
use crate::config::{self, Section, SectionReader};
use crate::event::{Entries, Raw, encode};

/// Adds fields to each record. A field that is already there keeps its place and gets the new value.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The field for the host's name.
    hostname_key: Option<String>,
    /// The host's name. The default is what `hostname` prints.
    hostname: Option<String>,
    /// The field for the worker's number, which is always 0.
    worker_id_key: Option<String>,
    /// The field for the event's tag.
    tag_key: Option<String>,
    /// The field for the event's time.
    time_key: Option<String>,
}

pub struct Inject {
    /// Encoded keys, all distinct, with the source of each one's value.
    fields: Vec<(Vec<u8>, FieldSource)>,
    time: TimeFormatter,
    tag_prefix: Option<String>,
}

enum FieldSource {
    Encoded(Vec<u8>),
    Tag,
    Time,
}

impl Inject {
    /// Reads the `<inject>` child of an output's or filter's section. `None` if there is nothing to add.
    pub fn read(section: SectionReader<'_>) -> Result<Option<Self>, config::Error> {
        Self::read_with(section, |_| {})
    }

    /// Like `read`, but first `set_defaults` fills in a plugin's own defaults.
    pub fn read_with(
        section: SectionReader<'_>,
        set_defaults: impl FnOnce(&mut Section),
    ) -> Result<Option<Self>, config::Error> {
        let Some(mut inject) = section.child("inject").map(|inject| inject.raw.clone()) else { return Ok(None) };
        set_defaults(&mut inject);
        let inject = section.reading(&inject);
        let params: Params = inject.parse()?;
        let hostname = match params.hostname {
            Some(name) => name,
            None => host_name(inject)?,
        };
        let mut fields: Vec<(Vec<u8>, FieldSource)> = Vec::new();
        for (key, source) in [
            (params.hostname_key, FieldSource::Encoded(encode::encoded_str(&hostname))),
            (params.worker_id_key, FieldSource::Encoded(vec![0])),
            (params.tag_key, FieldSource::Tag),
            (params.time_key, FieldSource::Time),
        ] {
            let Some(key) = key.as_deref().map(encode::encoded_str) else { continue };
            match fields.iter_mut().find(|(earlier, _)| *earlier == key) {
                Some(field) => field.1 = source,
                None => fields.push((key, source)),
            }
        }
        let time = TimeFormatter::read(inject, WrittenAs::Float)?;
        Ok((!fields.is_empty()).then_some(Self { fields, time, tag_prefix: None }))
    }

    pub fn removing_tag_prefix(self, tag_prefix: Option<String>) -> Self {
        Self { tag_prefix, ..self }
    }

    pub fn apply(&mut self, tag: &str, entries: &Entries) -> Entries {
        let tag = encode::encoded_str(without_prefix(tag, self.tag_prefix.as_deref()));
        let mut time = Vec::new();
        let has_time = self.fields.iter().any(|(_, source)| matches!(source, FieldSource::Time));
        let mut injected = Entries::with_capacity(entries.bytes().len() + entries.count() * 32 * self.fields.len());
        for event in entries.iter() {
            if has_time {
                time.clear();
                self.time.write_value(event.time, &mut time);
            }
            let fields = self.fields.iter().map(|(key, source)| {
                let value = match source {
                    FieldSource::Encoded(value) => value,
                    FieldSource::Tag => &tag,
                    FieldSource::Time => &time,
                };
                (Raw::new(key), Raw::new(value))
            });
            injected.push(event.time, |out| event.record.write_with(fields, out));
        }
        injected
    }
}

/// The tag without `prefix` and the dot after it.
pub fn without_prefix<'a>(tag: &'a str, prefix: Option<&str>) -> &'a str {
    prefix.and_then(|prefix| tag.strip_prefix(prefix)?.strip_prefix('.')).unwrap_or(tag)
}

/// What `hostname` prints, for a section whose `hostname` parameter is absent.
pub fn host_name(section: SectionReader<'_>) -> Result<String, config::Error> {
    let name = hostname::get().map_err(|error| section.error(format!("cannot get the host's name: {error}")))?;
    Ok(name.to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{TAG, entries, records};

    fn injected(body: &str, record: serde_json::Value) -> Option<String> {
        let root = config::parse(&format!("<inject>\n{body}\n</inject>\n"), "test.conf").unwrap();
        Some(records(&Inject::read(root.untracked()).unwrap()?.apply(TAG, &entries(&[record])))[0].to_string())
    }

    #[test]
    fn fields_come_in_a_fixed_order_or_keep_their_place() {
        let body = "time_key at\ntag_key tag\nworker_id_key w\nhostname_key host\nhostname web1";
        let expected = r#"{"tag":"test.tag","n":1,"host":"web1","w":0,"at":1750000000.123456}"#;
        assert_eq!(injected(body, json!({"tag": "old", "n": 1})).unwrap(), expected);
        assert_eq!(injected("hostname_key k\ntag_key k", json!({})).unwrap(), r#"{"k":"test.tag"}"#);
        assert_eq!(injected("time_format %F", json!({})), None);
    }

    #[test]
    fn times_of_every_type() {
        for (body, expected) in [
            ("unixtime", "1750000000"),
            ("unixtime_millis", "1750000000123"),
            ("unixtime_micros", "1750000000123456"),
            ("unixtime_nanos", "1750000000123456789"),
            ("string\nutc true\nlocaltime true", "\"2025-06-15T15:06:40Z\""),
            ("string\ntime_format %R.%L\ntimezone +09:00\nutc true", "\"00:06.123\""),
        ] {
            let record = injected(&format!("time_key t\ntime_type {body}"), json!({}));
            assert_eq!(record.unwrap(), format!("{{\"t\":{expected}}}"));
        }
    }
}
