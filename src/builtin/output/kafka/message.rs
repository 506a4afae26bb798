//! Turns an event into a message: finds its topic, key, partition and headers, and formats what is left.

use rdkafka::message::{Header, OwnedHeaders};

use crate::event::{Accessor, Entries, Event, Raw, Record, Value, json};
use crate::plugin::Formatter;
use crate::ruby;

/// A top-level field that gives a message its topic, key or partition.
pub struct Field {
    name: String,
    is_excluded: bool,
    default: Option<String>,
    /// A buffer for the text of a value that is not a string.
    scratch: Vec<u8>,
}

impl Field {
    pub fn new(name: String, is_excluded: bool, default: Option<String>) -> Self {
        Self { name, is_excluded, default, scratch: Vec::new() }
    }

    #[inline]
    fn text<'a>(&'a mut self, found: Option<Raw<'a>>) -> Option<&'a [u8]> {
        match found.map(Raw::value) {
            None | Some(Value::Nil | Value::Bool(false)) => self.default.as_deref().map(str::as_bytes),
            Some(value) => Some(ruby::to_s(value, &mut self.scratch)),
        }
    }
}

pub struct Message<'a> {
    pub topic: Option<&'a [u8]>,
    pub key: Option<&'a [u8]>,
    pub partition_key: Option<&'a [u8]>,
    pub partition: Option<i32>,
    pub headers: Option<OwnedHeaders>,
    pub payload: &'a [u8],
    /// The size of the key, the payload and the headers.
    pub bytes: usize,
}

/// The most that the two lengths of a header take.
const HEADER_OVERHEAD: usize = 10;

type Headers<Value> = Vec<(String, Value)>;

pub struct Composer {
    /// The fields for the topic, the message key, the partition key and the partition.
    fields: [Field; 4],
    /// Bit n is set if one of their names has the length n (63 for longer ones), which rules out most keys quickly.
    name_lengths: u64,
    fixed_headers: Headers<String>,
    field_headers: Headers<Accessor>,
    excluded: Vec<Accessor>,
    part: Option<Accessor>,
    formatter: Box<dyn Formatter>,
    is_json: bool,
    drafts: [Vec<u8>; 2],
    payload: Vec<u8>,
}

impl Composer {
    pub fn new(
        fields: [Field; 4],
        (mut fixed_headers, field_headers): (Headers<String>, Headers<Accessor>),
        (mut excluded, part): (Vec<Accessor>, Option<Accessor>),
        (formatter, is_json): (Box<dyn Formatter>, bool),
    ) -> Self {
        fixed_headers.retain(|(name, _)| field_headers.iter().all(|(other, _)| other != name));
        excluded.extend(fields.iter().filter(|field| field.is_excluded).map(|field| Accessor::of_name(&field.name)));
        let name_lengths = fields.iter().fold(0, |lengths, field| lengths | 1 << field.name.len().min(63)) & !1;
        Self {
            fields,
            name_lengths,
            fixed_headers,
            field_headers,
            excluded,
            part,
            formatter,
            is_json,
            drafts: Default::default(),
            payload: Vec::new(),
        }
    }

    pub fn begin_chunk(&mut self) {
        self.formatter.begin_batch();
    }

    /// Announces to the formatter what `compose` will give it for these events, if the formatter wants that.
    pub fn announce<'a>(&mut self, tag: &str, events: impl Iterator<Item = Event<'a>>) {
        if !self.formatter.wants_prefetch() {
            return;
        }
        let mut formatted = Entries::default();
        for event in events {
            let record = without(&self.excluded, event.record, &mut self.drafts);
            let part = self.part.as_ref().map_or(Some(record.raw()), |path| path.get(record));
            if let Some(Value::Map(part)) = part.map(Raw::value) {
                formatted.push(event.time, |out| out.extend_from_slice(part.raw().bytes()));
            }
        }
        if !formatted.is_empty() {
            self.formatter.prefetch(tag, &Vec::from_iter(formatted.iter()));
        }
    }

    #[inline]
    pub fn compose<'a>(&'a mut self, tag: &str, event: Event<'a>) -> Result<Message<'a>, String> {
        self.format(tag, event)?;
        let mut found = [None; 4];
        let (headers, header_bytes) = self.headers(event.record).unzip();
        for (key, value) in event.record.fields() {
            if let Some(name) = key.as_text().filter(|name| self.name_lengths >> name.len().min(63) & 1 != 0) {
                let wanted = self.fields.iter().zip(&mut found).filter(|(field, _)| field.name.as_bytes() == name);
                wanted.for_each(|(_, found)| *found = Some(value));
            }
        }
        let [topic, key, partition_key, partition] = &mut self.fields;
        let number = |text| str::from_utf8(text).ok()?.parse().ok().filter(|number: &i32| *number >= -1);
        let partition = partition
            .text(found[3])
            .map(|text| number(text).ok_or("the partition's field does not hold a partition number"));
        let key = key.text(found[1]);
        Ok(Message {
            bytes: self.payload.len() + key.map_or(0, <[u8]>::len) + header_bytes.unwrap_or(0),
            topic: topic.text(found[0]),
            key,
            partition_key: partition_key.text(found[2]),
            partition: partition.transpose()?.filter(|&number| number >= 0),
            headers,
            payload: &self.payload,
        })
    }

    /// The headers and their size.
    fn headers(&self, record: Record<'_>) -> Option<(OwnedHeaders, usize)> {
        let count = Some(self.fixed_headers.len() + self.field_headers.len()).filter(|&count| count > 0)?;
        let mut headers = OwnedHeaders::new_with_capacity(count);
        let mut bytes = count * HEADER_OVERHEAD;
        let mut scratch = Vec::new();
        for (key, value) in &self.fixed_headers {
            bytes += key.len() + value.len();
            headers = headers.insert(Header { key, value: Some(value) });
        }
        for (key, path) in &self.field_headers {
            let value = ruby::to_s(path.get(record).map_or(Value::Nil, Raw::value), &mut scratch);
            bytes += key.len() + value.len();
            headers = headers.insert(Header { key, value: Some(value) });
        }
        Some((headers, bytes))
    }

    #[inline]
    fn format(&mut self, tag: &str, event: Event<'_>) -> Result<(), String> {
        let record = without(&self.excluded, event.record, &mut self.drafts);
        self.payload.clear();
        let Some(path) = &self.part else {
            return self.formatter.format(tag, Event { record, ..event }, &mut self.payload);
        };
        match path.get(record).map(|part| (part, part.value())) {
            Some((_, Value::Map(record))) => {
                self.formatter.format(tag, Event { record, ..event }, &mut self.payload)?
            }
            Some((part, _)) if self.is_json => json::write(part, &mut self.payload),
            _ => return Err(format!("`{}` holds nothing that the formatter can write", path.source())),
        }
        Ok(())
    }
}

/// The record without the fields at `paths`.
#[inline]
fn without<'a>(paths: &[Accessor], record: Record<'a>, [current, next]: &'a mut [Vec<u8>; 2]) -> Record<'a> {
    let mut is_drafted = false;
    for path in paths {
        next.clear();
        path.write_without(if is_drafted { Record::new(current) } else { record }, next);
        std::mem::swap(current, next);
        is_drafted = true;
    }
    if is_drafted { Record::new(current) } else { record }
}
