//! The `<extract>` section, which takes an event's tag and time from its record.

use schemars::JsonSchema;
use serde::Deserialize;

use super::time::{ReadAs, TimeParser, invalid_time};
use crate::config::{self, SectionReader};
use crate::event::encode::OpenHeader;
use crate::event::{Event, Raw};
use crate::plugin::{ParseError, Parsed};
use crate::ruby;

/// Takes the tag and the time from fields of each record. An event without the field keeps its tag or time.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Params {
    /// The field that holds the event's tag.
    tag_key: Option<String>,
    /// Leave the tag's field in the record.
    keep_tag_key: bool,
    /// The field that holds the event's time, by default as seconds since 1970.
    time_key: Option<String>,
    /// Leave the time's field in the record.
    keep_time_key: bool,
}

#[derive(Clone)]
pub struct Extract {
    params: Params,
    time: TimeParser,
    tag: Vec<u8>,
}

impl Extract {
    /// Reads the `<extract>` child of a plugin's section. `None` if there is nothing to take.
    pub fn read(section: SectionReader<'_>) -> Result<Option<Self>, config::Error> {
        let Some(extract) = section.child("extract") else { return Ok(None) };
        let params: Params = extract.parse()?;
        if params.tag_key.is_none() && params.time_key.is_none() {
            return Ok(None);
        }
        let mut time = TimeParser::read(extract, ReadAs::Float)?;
        // Here Fluentd's default type is `float` even with a `time_format`, so numbers must still parse.
        if extract.has("time_format") && !extract.has("time_type") {
            time = time.or_float();
        }
        Ok(Some(Self { params, time, tag: Vec::new() }))
    }

    /// Adds the event to `out`, under its own tag if it has one. After an error nothing is added.
    pub fn apply(&mut self, event: Event<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        let Params { tag_key, keep_tag_key, time_key, keep_time_key } = &self.params;
        let find = |key: &Option<String>| event.record.get(key.as_ref()?.as_bytes()).map(Raw::value);
        let time = match find(time_key) {
            Some(value) => self.time.parse(value, out.now).ok_or_else(|| invalid_time(value))?,
            None => event.time,
        };
        let entries = match find(tag_key) {
            Some(value) => {
                self.tag.clear();
                ruby::write_to_s(value, &mut self.tag);
                out.entries_under(&String::from_utf8_lossy(&self.tag))
            }
            None => &mut out.entries,
        };
        let dropped = [(tag_key, keep_tag_key), (time_key, keep_time_key)];
        let dropped = dropped.map(|(key, &keep)| key.as_deref().filter(|_| !keep).map(str::as_bytes));
        entries.push(time, |out| {
            let header = OpenHeader::new(out);
            let mut count = 0;
            for (key, value) in event.record.fields() {
                if key.as_text().is_none_or(|name| !dropped.contains(&Some(name))) {
                    out.extend_from_slice(key.bytes());
                    out.extend_from_slice(value.bytes());
                    count += 1;
                }
            }
            header.close_map(out, count);
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;
    use crate::testing::{NOW, TAG, entries, to_json};

    fn read(body: &str) -> Option<Extract> {
        Extract::read(config::parse(&format!("<extract>\n{body}\n</extract>\n"), "test.conf").unwrap().untracked())
            .unwrap()
    }

    fn extracted(body: &str, record: Json) -> Result<(String, i64, Json), ParseError> {
        let mut out = Parsed::new(TAG.into(), NOW);
        read(body).unwrap().apply(entries(&[record]).iter().next().unwrap(), &mut out)?;
        let (tag, entries) = out.into_parts().next().unwrap();
        let event = entries.iter().next().unwrap();
        Ok((tag.to_string(), event.time.seconds(), to_json(event.record)))
    }

    #[test]
    fn takes_the_fields_that_are_there() {
        let (both, record) = ("tag_key g\ntime_key t", json!({"g": 7, "t": "5.5", "n": 1}));
        assert_eq!(extracted(both, record.clone()), Ok(("7".into(), 5, json!({"n": 1}))));
        let keep = format!("{both}\nkeep_tag_key true\nkeep_time_key true");
        assert_eq!(extracted(&keep, record.clone()), Ok(("7".into(), 5, record)));
        assert_eq!(extracted(both, json!({"n": 1})), Ok((TAG.into(), NOW.seconds(), json!({"n": 1}))));
        assert!(read("keep_tag_key true").is_none());
    }

    #[test]
    fn a_format_without_a_type_takes_numbers_too() {
        let body = "time_key t\ntime_format %F\ntimezone +01:00";
        let time = |body: &str, value: Json| extracted(body, json!({"t": value})).map(|event| event.1);
        assert_eq!(time(body, json!("1970-01-02")), Ok(82_800));
        assert_eq!(time(body, json!(9)), Ok(9));
        assert_eq!(
            time(&format!("{body}\ntime_type string"), json!(9)),
            Err(ParseError::Invalid("invalid time 9".into()))
        );
    }
}
