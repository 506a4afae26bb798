//! Decides whether two events are equal, and names the fields in which they are not.
//!
//! Values are equal if they have the same type and content. Text is compared by its bytes. How msgpack encodes a value
//! makes no difference, and neither does the order of a record's fields, except in formatted text.

use std::collections::HashMap;

use twox_hash::XxHash3_64;

use super::improvements::{self, Improvement, SpecialFields};
use super::protocol::Captured;
use crate::event::{EventTime, Raw, Record, Value, json};
use crate::text::{Strftime, Zone};

/// How many bytes of a value are shown, and how many of them come before the first that differs.
const SHOWN_BYTES: usize = 160;
const LEADING_BYTES: usize = 40;
/// Limits the size of an index of fields.
const HASHED_FIELDS: usize = 16;

#[derive(Default)]
pub struct OutputFacts {
    pub title: String,
    pub format: Option<String>,
    /// It is the `stdout` output.
    pub prints: bool,
    pub columns: Option<Columns>,
}

/// The layout of a format that does not write the names of fields.
pub struct Columns {
    pub names: Vec<String>,
    pub delimiter: u8,
    pub has_quotes: bool,
}

#[derive(Debug)]
pub struct Difference {
    /// `tag`, `time`, a path such as `record.a[0]`, or `formatted text` with the field that is being written there.
    pub field: String,
    /// Fluentd's value and tailfwd's.
    pub values: [String; 2],
    pub improvement: Option<Improvement>,
}

/// Equal for events with the same output, tag, time and record.
pub fn event_hash(event: &Captured) -> u64 {
    let parts = [
        event.output as u64,
        event.time.seconds() as u64,
        event.time.nanos().into(),
        value_hash(Raw::new(&event.record)),
    ];
    parts.into_iter().fold(XxHash3_64::oneshot(&event.tag), mix)
}

/// A hash of the tag, of the time, and of each of the record's first fields.
pub fn field_hashes(event: &Captured) -> impl Iterator<Item = u64> {
    let fields = Record::new(&event.record).fields().take(HASHED_FIELDS);
    let time = mix(event.time.seconds() as u64, event.time.nanos().into());
    let fields = fields.map(|(key, value)| mix(value_hash(key), value_hash(value)));
    [XxHash3_64::oneshot(&event.tag), time].into_iter().chain(fields)
}

pub fn text_hash(event: &Captured) -> u64 {
    event.text.as_deref().map_or(0, XxHash3_64::oneshot)
}

fn mix(hash: u64, more: u64) -> u64 {
    XxHash3_64::oneshot(&(u128::from(hash) << 64 | u128::from(more)).to_le_bytes())
}

fn value_hash(value: Raw<'_>) -> u64 {
    match value.value() {
        Value::Nil => mix(0, 0),
        Value::Bool(value) => mix(1, value.into()),
        Value::Int(number) => mix(2, number as u64),
        Value::BigInt(number) => mix(3, number),
        Value::Float(number) => mix(4, if number.is_nan() { u64::MAX } else { number.to_bits() }),
        Value::Text(text) => mix(5, XxHash3_64::oneshot(text)),
        Value::Array(items) => items.iter().map(value_hash).fold(mix(6, 0), mix),
        Value::Map(map) => {
            mix(7, map.fields().map(|(key, value)| mix(value_hash(key), value_hash(value))).fold(0, u64::wrapping_add))
        }
        Value::Ext(kind, bytes) => mix(mix(8, kind as u64), XxHash3_64::oneshot(bytes)),
    }
}

pub struct Comparer<'a> {
    pub outputs: &'a [OutputFacts],
    pub special_fields: &'a SpecialFields,
    /// As in `Plan`.
    pub reading_time: i64,
}

impl Comparer<'_> {
    /// The formatted text is compared only if all else is equal, since it repeats any other difference.
    pub fn differences(&self, [fluentd, tailfwd]: [&Captured; 2]) -> Vec<Difference> {
        let mut found = Vec::new();
        let mut add = |field: &str, values| found.push(Difference { field: field.into(), values, improvement: None });
        if fluentd.tag != tailfwd.tag {
            add("tag", excerpts(&fluentd.tag, &tailfwd.tag, 0, 0));
        }
        if fluentd.time != tailfwd.time {
            add("time", [fluentd.time, tailfwd.time].map(|time| self.shown_time(time)));
        }
        let records = [fluentd, tailfwd].map(|event| Some(Raw::new(&event.record)));
        self.compare_values("record", "", records, &mut found);
        match self.outputs.get(fluentd.output) {
            Some(output) if found.is_empty() => text_differences(output, fluentd, tailfwd),
            _ => found,
        }
    }

    fn compare_values(&self, path: &str, key: &str, values: [Option<Raw<'_>>; 2], found: &mut Vec<Difference>) {
        let [fluentd, tailfwd] = values.map(|value| value.map(value_hash));
        if fluentd == tailfwd {
            return;
        }
        match values.map(|value| value.map(Raw::value)) {
            [Some(Value::Map(fluentd)), Some(Value::Map(tailfwd))] => {
                let before = found.len();
                let mut unseen: HashMap<_, _> = tailfwd.fields().map(|(key, value)| (value_hash(key), value)).collect();
                let mut fields = Vec::from_iter(
                    fluentd.fields().map(|(key, value)| (key, [Some(value), unseen.remove(&value_hash(key))])),
                );
                fields.extend(
                    tailfwd.fields().filter_map(|(key, _)| Some((key, [None, Some(unseen.remove(&value_hash(key))?)]))),
                );
                for (key, values) in fields {
                    let key = key.as_text().map_or_else(|| shown(Some(key)), |name| excerpt(name, 0));
                    self.compare_values(&format!("{path}.{key}"), &key, values, found);
                }
                // One of them has a key twice.
                if found.len() == before {
                    found.push(Difference { field: path.into(), values: values.map(shown), improvement: None });
                }
            }
            [Some(Value::Array(fluentd)), Some(Value::Array(tailfwd))] => {
                let mut items = [fluentd, tailfwd].map(|items| items.iter());
                for index in 0..fluentd.len().max(tailfwd.len()) {
                    let values = items.each_mut().map(Iterator::next);
                    self.compare_values(&format!("{path}[{index}]"), "", values, found);
                }
            }
            [fluentd, tailfwd] => {
                let both = fluentd.zip(tailfwd);
                let improvement =
                    both.and_then(|(fluentd, tailfwd)| self.special_fields.explain(key, fluentd, tailfwd));
                let values = match both {
                    Some((Value::Text(fluentd), Value::Text(tailfwd))) => {
                        let at = common_length(fluentd, tailfwd);
                        excerpts(fluentd, tailfwd, at, at).map(|text| format!("\"{text}\""))
                    }
                    _ => values.map(shown),
                };
                found.push(Difference { field: path.into(), values, improvement });
            }
        }
    }

    fn shown_time(&self, time: EventTime) -> String {
        if time == EventTime::new(self.reading_time, EventTime::CLOCK_MARK) {
            return "(time of reading)".into();
        }
        let mut text = Vec::new();
        Strftime::new("%Y-%m-%d %H:%M:%S.%N %z").write(time, &Zone::local(), &mut text);
        String::from_utf8_lossy(&text).into_owned()
    }

    pub fn shown_event(&self, event: &Captured) -> String {
        format!("{} {} {}", self.shown_time(event.time), excerpt(&event.tag, 0), shown(Some(Raw::new(&event.record))))
    }
}

/// Whether two events that have this many differences are likely to come from the same line.
pub fn are_alike([fluentd, tailfwd]: [&Captured; 2], differences: &[Difference]) -> bool {
    let in_record = differences.iter().filter(|difference| difference.field.starts_with("record")).count();
    let fields = Record::new(&fluentd.record).fields().count();
    in_record == 0 || (fluentd.tag == tailfwd.tag && (fluentd.time == tailfwd.time || in_record * 2 <= fields))
}

fn text_differences(output: &OutputFacts, fluentd: &Captured, tailfwd: &Captured) -> Vec<Difference> {
    const FIELD: &str = "formatted text";
    let format = output.format.as_deref().unwrap_or_default();
    let (Some(theirs), Some(own)) = (&fluentd.text, &tailfwd.text) else {
        let texts = [&fluentd.text, &tailfwd.text];
        let values = texts.map(|text| text.as_ref().map_or("(the formatter fails)".into(), |text| excerpt(text, 0)));
        let is_repaired = improvements::writes_json(format) && values[1].contains('\u{fffd}');
        let improvement = is_repaired.then_some(Improvement::InvalidUtf8);
        return Vec::from_iter((texts[0] != texts[1]).then(|| Difference { field: FIELD.into(), values, improvement }));
    };
    let mut found = Vec::<Difference>::new();
    let mut their_offset = 0;
    let mut own_offset = 0;
    loop {
        let common = common_length(&theirs[their_offset..], &own[own_offset..]);
        their_offset += common;
        own_offset += common;
        if their_offset == theirs.len() && own_offset == own.len() {
            return found;
        }
        let explained = improvements::explain_text(format, output.prints, &theirs[their_offset..], &own[own_offset..]);
        let improvement = explained.map(|(improvement, ..)| improvement);
        if found.iter().all(|known| known.improvement != improvement) {
            let name = field_at(output, Record::new(&tailfwd.record), &own[..own_offset]);
            let field = name.map_or(FIELD.into(), |name| format!("{FIELD} of {name}"));
            let [theirs, own] = excerpts(theirs, own, their_offset, own_offset);
            let values = [format!("{theirs} (from byte {their_offset})"), own];
            found.push(Difference { field, values, improvement });
        }
        let Some((_, their_length, own_length)) = explained else { return found };
        their_offset += their_length;
        own_offset += own_length;
    }
}

/// The field that a formatter is writing at the end of `before`.
fn field_at(output: &OutputFacts, record: Record<'_>, before: &[u8]) -> Option<String> {
    if let Some(Columns { names, delimiter, has_quotes }) = &output.columns {
        let mut is_quoted = false;
        let delimiters = before.iter().filter(|&byte| {
            is_quoted ^= *has_quotes && *byte == b'"';
            !is_quoted && byte == delimiter
        });
        return names.get(delimiters.count()).cloned();
    }
    let label_end = |name: &[u8]| {
        let mut ends = memchr::memmem::rfind_iter(before, name).map(|at| at + name.len());
        ends.find(|&end| [&b"\":"[..], b"\"=>", b":"].iter().any(|mark| before[end..].starts_with(mark)))
    };
    let names = record.fields().filter_map(|(key, _)| key.as_text()).filter(|name| !name.is_empty());
    names.filter_map(|name| Some((label_end(name)?, name.len(), name))).max().map(|(.., name)| excerpt(name, 0))
}

fn common_length(first: &[u8], second: &[u8]) -> usize {
    first.iter().zip(second).take_while(|(first, second)| first == second).count()
}

pub fn shown(value: Option<Raw<'_>>) -> String {
    let Some(value) = value else { return "(absent)".into() };
    let mut text = Vec::new();
    json::write(value, &mut text);
    excerpt(&text, 0)
}

fn excerpts(fluentd: &[u8], tailfwd: &[u8], their_offset: usize, own_offset: usize) -> [String; 2] {
    [excerpt(fluentd, their_offset), excerpt(tailfwd, own_offset)]
}

/// The part of `text` around `offset`. Bytes that are not UTF-8 are written as in `\xff`.
fn excerpt(text: &[u8], offset: usize) -> String {
    let start = offset.saturating_sub(LEADING_BYTES);
    let end = text.len().min(start + SHOWN_BYTES);
    let chunks =
        text[start..end].utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()));
    let ellipsis = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", ellipsis(start > 0), String::from_iter(chunks), ellipsis(end < text.len()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cli::shadow::protocol::Message;
    use crate::cli::shadow::protocol::tests::event;

    /// Each differing field, with its improvement.
    fn compare(output: OutputFacts, events: [Captured; 2]) -> Vec<(String, Option<Improvement>)> {
        let special_fields = SpecialFields { numbers: ["size".into()].into(), paths: ["file".into()].into() };
        let comparer = Comparer { outputs: &[output], special_fields: &special_fields, reading_time: 0 };
        let found = comparer.differences(events.each_ref());
        let [fluentd, tailfwd] = events.each_ref().map(|event| (event_hash(event), text_hash(event)));
        assert_eq!(found.is_empty(), fluentd == tailfwd);
        found.into_iter().map(|difference| (difference.field, difference.improvement)).collect()
    }

    fn fields(events: [Captured; 2]) -> Vec<String> {
        compare(OutputFacts::default(), events).into_iter().map(|(field, _)| field).collect()
    }

    fn texts(format: &str, fluentd: &[u8], tailfwd: &str) -> Vec<(String, Option<Improvement>)> {
        let columns = Columns { names: vec!["a".into(), "b".into()], delimiter: b',', has_quotes: true };
        let columns = (format == "csv").then_some(columns);
        let output = OutputFacts { format: Some(format.into()), prints: format == "stdout", columns, title: "".into() };
        let formatted = |text: &[u8]| Captured { text: Some(text.into()), ..event(json!({"a": 0, "b": 0})) };
        compare(output, [formatted(fluentd), formatted(tailfwd.as_bytes())])
    }

    #[test]
    fn types_and_bytes_count_but_order_and_encoding_do_not() {
        for other in [json!(1.0), json!("1"), json!([1]), json!(null), json!(true)] {
            assert_eq!(fields([event(json!({"a": 1})), event(json!({"a": other}))]), ["record.a"]);
        }
        let packed = |record: &[u8]| Captured { record: record.into(), ..event(json!({})) };
        assert_eq!(fields([packed(b"\x81\xa1a\xc4\x01\xff"), event(json!({"a": "\u{fffd}"}))]), ["record.a"]);
        assert_eq!(
            fields([packed(b"\x82\xc4\x01b\xc4\x01x\xa1a\xcd\0\x01"), event(json!({"a": 1, "b": "x"}))]),
            [""; 0]
        );
    }

    #[test]
    fn nested_and_absent_fields_the_tag_and_a_nanosecond_are_named() {
        let fluentd = event(json!({"a": {"b": [1, 2]}, "gone": null}));
        let record = json!({"a": {"b": [1, 3, 4]}, "new": 1});
        let tailfwd = Captured { tag: b"other".into(), time: EventTime::new(100, 1), ..event(record) };
        assert_eq!(
            fields([fluentd, tailfwd]),
            ["tag", "time", "record.a.b[1]", "record.a.b[2]", "record.gone", "record.new"]
        );
    }

    #[test]
    fn a_record_of_any_depth_is_compared() {
        let nested = |last| {
            let record = [&b"\x81\xa1a"[..], &[0x91; 2000], &[last]].concat();
            let mut bytes = Vec::new();
            Message::Event(Captured { record, ..event(json!({})) }).write(&mut bytes);
            let Ok(Some(Message::Event(event))) = Message::read(&mut &bytes[..]) else { panic!("it is an event") };
            event
        };
        assert_eq!(fields([nested(1), nested(2)]).len(), 1);
    }

    #[test]
    fn formatted_text_names_its_field() {
        assert_eq!(texts("json", br#"{"a":1,"b":1.0}"#, r#"{"a":1,"b":1}"#), [("formatted text of b".into(), None)]);
        assert_eq!(texts("csv", br#""x,y",1"#, r#""x,y",2"#), [("formatted text of b".into(), None)]);
        assert_eq!(texts("single_value", b"x\n", "x"), [("formatted text".into(), None)]);
    }

    #[test]
    fn an_improvement_explains_only_itself() {
        let kinds = |found: Vec<(String, _)>| Vec::from_iter(found.into_iter().map(|(_, improvement)| improvement));
        assert_eq!(kinds(texts("csv", b"=1,=2", "'=1,'=2")), [Some(Improvement::Formula)]);
        assert_eq!(kinds(texts("csv", b"=1,2", "'=1,3")), [Some(Improvement::Formula), None]);
        assert_eq!(kinds(texts("csv", b"1", "'1")), [None]);
        assert_eq!(kinds(texts("tsv", b"a\nb\n", "a\\nb\n")), [Some(Improvement::LineEndInValue)]);
        assert_eq!(kinds(texts("single_value", b"a\nb\n", "a\\nb\n")), [None]);
        assert_eq!(kinds(texts("stdout", b"\x1b[m", "\\u001b[m")), [Some(Improvement::ControlCharacter)]);
        assert_eq!(kinds(texts("json", b"a\xffb", "a\u{fffd}b")), [Some(Improvement::InvalidUtf8)]);
        assert_eq!(kinds(texts("hash", br"\u00E9\xC3\xA9\u{1F600}", "éé😀")), [Some(Improvement::NonAsciiInHash)]);
        let records =
            [json!({"size": 1, "code": 1, "file": "a.log.1"}), json!({"size": null, "code": null, "file": "a.log"})];
        let expected = [Some(Improvement::NotANumber), None, Some(Improvement::PathOfRotatedFile)];
        assert_eq!(kinds(compare(OutputFacts::default(), records.map(event))), expected);
    }
}
