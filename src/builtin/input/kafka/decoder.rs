//! Turns a message into events: parses it, and sets the tag, the time and any added fields.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rdkafka::message::{Headers, Message};

use super::params::{Params, TagSource, TimeSource};
use crate::config::{self, SectionReader, same_name};
use crate::event::encode::{self, OpenHeader};
use crate::event::json::{Keys, fingerprint};
use crate::event::{Entries, Event, EventTime, MAX_TAG_BYTES, Raw, Record, Tag, Text, Value};
use crate::plugin::helpers::time::{TimeParser, invalid_time};
use crate::plugin::{ParseError, Parsed, Parser, Setup};

const OFFSET_FIELDS: [&str; 3] = ["kafka_topic", "kafka_partition", "kafka_offset"];

pub struct MessageDecoder {
    parser: Box<dyn Parser>,
    /// Whether a trailing line end is kept as part of the message.
    keeps_line_end: bool,
    enricher: Enricher,
    /// Scratch space for parsed events that `enricher` still changes. `None` if it has nothing to change.
    draft: Option<Parsed>,
}

struct Enricher {
    params: Params,
    /// `None` keeps the time from the parser.
    time_source: Option<TimeSource>,
    time: TimeParser,
    /// The fields to add to the events of the current message, as an encoded map.
    added: Vec<u8>,
    tag: String,
}

impl MessageDecoder {
    pub fn new(params: Params, setup: &Setup<'_>) -> Result<Self, config::Error> {
        let section = setup.section();
        let mut parse = setup.child_or_empty("parse");
        let format = section.reading(&parse).type_param().map_or("json", |param| &param.value).to_owned();
        let is = |names: &[&str]| names.iter().any(|name| same_name(name, &format));
        if is(&["text"]) {
            parse.set("@type", "none");
            if !parse.has("message_key") {
                parse.set("message_key", &params.message_key);
            }
        }
        // With the formats that fluent-plugin-kafka has built in, a record keeps its field `time` unparsed.
        let ignores_time_field = is(&["json", "ltsv", "msgpack"]) && !has_time_params(section.reading(&parse), section);
        if ignores_time_field {
            parse.set("time_key", "");
        }
        let by_default =
            (section.has("format") && !ignores_time_field && !is(&["text", "none"])).then_some(TimeSource::Now);
        let time_source = params.use_record_time.then_some(TimeSource::Record).or(params.time_source).or(by_default);
        let time = TimeParser::strict(params.time_format.as_deref(), None);
        let time = time.map_err(|why| section.error_at("time_format", why))?;
        let adds_fields = params.kafka_message_key.is_some() || params.add_headers || params.add_offset_in_record;
        let is_changed = time_source.is_some() || adds_fields || params.tag_source == TagSource::Record;
        Ok(Self {
            parser: setup.plugin_of(&parse, Some("json"))?,
            keeps_line_end: is(&["text", "none", "msgpack"]),
            draft: is_changed.then(|| Parsed::new("".into(), EventTime::default())),
            enricher: Enricher { params, time_source, time, added: Vec::new(), tag: String::new() },
        })
    }

    pub fn is_ready(&mut self) -> bool {
        self.parser.is_ready_or_panics()
    }

    pub fn wants_prefetch(&self) -> bool {
        self.parser.wants_prefetch()
    }

    /// Announces to the parser what `decode` will give it for these messages.
    pub fn announce(&mut self, messages: &[impl Message]) {
        let parsed = messages.iter().filter(|message| self.enricher.prepare(*message).is_ok());
        self.parser.announce(parsed.map(|message| text_of(message, self.keeps_line_end).bytes()));
    }

    /// Returns an empty `Parsed` with the tag for `topic`.
    pub fn begin(&mut self, topic: &str, capacity: usize) -> Parsed {
        let tag = Tag::from(self.enricher.tag_for(topic));
        let now = EventTime::now();
        self.draft.iter_mut().for_each(|draft| *draft = Parsed::new(tag.clone(), now));
        Parsed::with_capacity(tag, now, capacity)
    }

    #[inline]
    pub fn decode(&mut self, message: &impl Message, out: &mut Parsed) -> Result<(), ParseError> {
        let text = text_of(message, self.keeps_line_end);
        let Some(draft) = &mut self.draft else { return self.parser.parse(text, out) };
        self.enricher.prepare(message)?;
        let mut result = self.parser.parse(text, draft);
        out.bad_input.append(&mut draft.bad_input);
        draft.drain(|tag, event| {
            if let Err(error) = self.enricher.add(message, tag, event, out) {
                result = Err(error);
            }
        });
        result
    }
}

#[inline]
fn text_of(message: &impl Message, keeps_line_end: bool) -> Text<'_> {
    let whole = Text::new(message.payload().unwrap_or_default());
    if keeps_line_end { whole } else { whole.chomp() }
}

/// Whether `parse` has time parameters. A flat `time_format` is copied there, but belongs to the input.
fn has_time_params(parse: SectionReader<'_>, input: SectionReader<'_>) -> bool {
    parse.has("time_key") || parse.has("time_type") || parse.has("time_format") && !input.has("time_format")
}

impl Enricher {
    fn tag_for(&mut self, middle: &str) -> &str {
        self.tag.clear();
        self.tag.extend(self.params.add_prefix.iter().flat_map(|prefix| [prefix, "."]));
        self.tag.push_str(middle);
        self.tag.extend(self.params.add_suffix.iter().flat_map(|suffix| [".", suffix]));
        &self.tag
    }

    #[inline]
    fn prepare(&mut self, message: &impl Message) -> Result<(), ParseError> {
        // `rdkafka` panics if a header's name is not UTF-8.
        let encoded = catch_unwind(AssertUnwindSafe(|| self.encode_added_fields(message)));
        encoded.map_err(|_| ParseError::Invalid("a header's name is not UTF-8".into()))
    }

    fn encode_added_fields(&mut self, message: &impl Message) {
        let out = &mut self.added;
        let mut count = 0;
        out.clear();
        // Headers may repeat a name, in which case the last value wins.
        let mut keys = Keys::open(out);
        if self.params.add_offset_in_record {
            count += write_offset_fields(message, out);
            OFFSET_FIELDS.iter().for_each(|name| keys.add(fingerprint(name.as_bytes())));
        }
        let key = self.params.kafka_message_key.as_deref().map(|name| (name, message.key()));
        let headers = self.params.add_headers.then(|| message.headers()).flatten();
        let headers = headers.into_iter().flat_map(|headers| headers.iter()).map(|header| (header.key, header.value));
        for (name, value) in key.into_iter().chain(headers) {
            keys.add(fingerprint(name.as_bytes()));
            encode::str(out, name);
            match value {
                Some(value) => encode::text(out, Text::new(value)),
                None => encode::nil(out),
            }
            count += 1;
        }
        keys.close(count, out);
    }

    fn add(
        &mut self,
        message: &impl Message,
        tag: Option<&str>,
        event: Event<'_>,
        out: &mut Parsed,
    ) -> Result<(), ParseError> {
        let time = match self.time_source {
            None => event.time,
            Some(TimeSource::Now) => out.now,
            Some(TimeSource::Kafka) => message.timestamp().to_millis().map_or(out.now, |millis| {
                EventTime::new(millis.div_euclid(1000), millis.rem_euclid(1000) as u32 * 1_000_000)
            }),
            Some(TimeSource::Record) => {
                let value = event.record.get(self.params.record_time_key.as_bytes()).map_or(Value::Nil, Raw::value);
                self.time.parse(value, out.now).ok_or_else(|| invalid_time(value))?
            }
        };
        let entries = match tag {
            _ if self.params.tag_source == TagSource::Record => {
                let found = event.record.get(self.params.record_tag_key.as_bytes()).and_then(Raw::as_text);
                let found = found
                    .and_then(|tag| str::from_utf8(tag).ok())
                    .filter(|tag| (1..=MAX_TAG_BYTES).contains(&tag.len()));
                out.entries_under(self.tag_for(found.ok_or(ParseError::Invalid("the record has no tag".into()))?))
            }
            Some(tag) => out.entries_under(tag),
            None => &mut out.entries,
        };
        entries.push(time, |record| event.record.write_merged(Record::new(&self.added), record));
        Ok(())
    }
}

/// Returns the number of fields.
fn write_offset_fields(message: &impl Message, out: &mut Vec<u8>) -> usize {
    encode::str(out, OFFSET_FIELDS[0]);
    encode::str(out, message.topic());
    encode::str(out, OFFSET_FIELDS[1]);
    encode::int(out, message.partition().into());
    encode::str(out, OFFSET_FIELDS[2]);
    encode::int(out, message.offset());
    OFFSET_FIELDS.len()
}

/// Adds an unusable message as an unparsed event, to be sent to `@ERROR`.
#[cold]
pub fn add_raw(message: &impl Message, now: EventTime, entries: &mut Entries) {
    entries.push(now, |record| {
        let header = OpenHeader::new(record);
        encode::str(record, "message");
        encode::text(record, Text::new(message.payload().unwrap_or_default()));
        let fields = 1 + write_offset_fields(message, record);
        header.close_map(record, fields);
    });
}
