//! The `splunk_hec` output: events and metrics for Splunk's HTTP Event Collector.

mod params;
#[cfg(test)]
mod tests;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::config::TagPattern;
use crate::event::{Accessor, Event, Raw, Record, Value, json, repair_utf8};
use crate::metrics::{excerpt, warn_throttled};
use crate::plugin::http::{Api, Items, Reply, Request, Sender, Verdict, Verdicts};
use crate::plugin::{Chunk, Formatter, Output, WriteError};
pub use params::Params;

const INCORRECT_INDEX: u32 = 7;
/// The codes for an invalid format, a missing event, a blank event and invalid `fields`.
const INVALID_EVENT: [u32; 4] = [6, 12, 13, 15];

struct SplunkHec {
    sender: Sender,
    request: Request,
    /// The members of an event's JSON that come from the configuration, and those that come from fields.
    texts: Vec<(&'static str, String)>,
    keys: Vec<(&'static str, Accessor)>,
    /// The fields with a metric's name and value.
    metric: Option<(Accessor, Accessor)>,
    fields: Vec<(String, Accessor)>,
    removed: Vec<Accessor>,
    formatters: Formatters,
    sends_metrics: bool,
    has_fields_section: bool,
    /// For bytes that are not UTF-8. Without it such an event is rejected.
    replacement: Option<String>,
    index_varies: bool,
}

/// One write. `sent` has the numbers of the item and of the Splunk index for each JSON object of the last request.
struct Post<'a> {
    output: &'a SplunkHec,
    sent: Mutex<Vec<(usize, usize)>>,
}

#[derive(Deserialize)]
struct Status {
    code: u32,
    #[serde(rename = "invalid-event-number")]
    number: Option<usize>,
}

type Formatters = Vec<(TagPattern, Mutex<Box<dyn Formatter>>)>;

#[async_trait]
impl Output for SplunkHec {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let tag = chunk.key.tag.as_deref().unwrap_or_default();
        let formatter = self.formatters.iter().find(|(pattern, _)| tag.is_empty() || pattern.matches(tag));
        let formatter = formatter.map(|(_, formatter)| formatter);
        let mut constants = Vec::new();
        for (name, text) in &self.texts {
            json::write_string(text.replace("${tag}", tag).as_bytes(), member(name, &mut constants));
        }
        let mut scratch = Default::default();
        let mut head = Vec::new();
        let mut entry = Vec::new();
        let mut text = Vec::new();
        let encode = |_, event: Event<'_>, item: &mut Vec<u8>, index: &mut Vec<u8>| {
            self.write_head(event, &constants, &mut head, index);
            let rest = Accessor::without_all(&self.removed, event.record, &mut scratch);
            if self.sends_metrics {
                return self.write_metrics(event.record, rest, &head, item);
            }
            item.extend_from_slice(&head);
            if self.has_fields_section {
                write_fields(self.indexed_fields(event.record), item);
            }
            text.clear();
            match formatter {
                Some(formatter) => formatter.lock().format(tag, event.with_record(rest, &mut entry), &mut text)?,
                None => json::write(rest.raw(), &mut text),
            }
            match &text[..] {
                b"" | b"{}" => return Err("the event is blank, which Splunk refuses".into()),
                object if formatter.is_none() => member("event", item).extend_from_slice(object),
                text if simdutf8::basic::from_utf8(text).is_ok() => json::write_string(text, member("event", item)),
                text => {
                    let replacement = self.replacement.as_deref().ok_or("the event is not UTF-8")?;
                    let repaired = String::from_iter(repair_utf8(text, |_| replacement));
                    json::write_string(repaired.as_bytes(), member("event", item));
                }
            }
            item.extend_from_slice(b"}\n");
            Ok(())
        };
        self.sender.send_events(chunk, &mut Post { output: self, sent: Mutex::default() }, encode).await
    }
}

impl SplunkHec {
    /// The open JSON object with the event's time, host, index, source and source type.
    fn write_head(&self, event: Event<'_>, constants: &[u8], head: &mut Vec<u8>, index: &mut Vec<u8>) {
        let mut found = self.keys.iter().filter_map(|(name, key)| Some((*name, present(key, event.record)?)));
        head.clear();
        head.extend_from_slice(b"{\"time\":");
        match found.clone().find(|(name, _)| *name == "time") {
            Some((_, time)) => json::write(time, head),
            None => {
                head.push(b'"');
                json::write_float(event.time.seconds() as f64 + f64::from(event.time.nanos()) / 1e9, head);
                head.push(b'"');
            }
        }
        head.extend_from_slice(constants);
        found
            .clone()
            .filter(|(name, _)| *name != "time")
            .for_each(|(name, value)| json::write(value, member(name, head)));
        index.extend(found.find(|(name, _)| *name == "index").map_or(&[][..], |(_, value)| value.bytes()));
    }

    fn indexed_fields<'a>(&'a self, record: Record<'a>) -> impl Iterator<Item = (&'a [u8], Raw<'a>)> {
        self.fields.iter().filter_map(move |(name, field)| Some((name.as_bytes(), field.get(record)?)))
    }

    /// Splunk answers with success for a metric without a number, and then discards it.
    fn write_metrics(
        &self,
        record: Record<'_>,
        rest: Record<'_>,
        head: &[u8],
        item: &mut Vec<u8>,
    ) -> Result<(), String> {
        let mut dimensions = Vec::new();
        let mut metrics = Vec::new();
        match &self.metric {
            None => metrics.extend(rest.fields()),
            Some((name, value)) => {
                metrics.extend(present(name, record).zip(value.get(record)));
                let others = rest.fields().filter_map(|(name, value)| Some((name.as_text()?, value)));
                dimensions.extend(self.indexed_fields(record).chain(others.filter(|_| !self.has_fields_section)));
            }
        }
        if !metrics.iter().any(|(_, value)| is_number(*value)) {
            return Err("the record has no metric with a name and a number".into());
        }
        for (name, value) in metrics {
            if !is_number(value) {
                let name = excerpt(name.as_text().unwrap_or_default());
                warn_throttled!((); "Splunk discards the metric {name:?}, since its value is not a number");
            }
            item.extend_from_slice(head);
            write_fields([(&b"metric_name"[..], name), (b"_value", value)].iter().chain(&dimensions).copied(), item);
            item.extend_from_slice(b",\"event\":\"metric\"}\n");
        }
        Ok(())
    }
}

fn present<'a>(key: &Accessor, record: Record<'a>) -> Option<Raw<'a>> {
    key.get(record).filter(|value| value.value() != Value::Nil)
}

fn is_number(value: Raw<'_>) -> bool {
    match value.value() {
        Value::Text(text) => str::from_utf8(text).is_ok_and(|text| text.parse().is_ok_and(f64::is_finite)),
        other => matches!(other, Value::Int(_) | Value::BigInt(_) | Value::Float(_)),
    }
}

/// Begins a further member of a JSON object.
fn member<'a>(name: &str, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
    [",\"", name, "\":"].iter().for_each(|piece| out.extend_from_slice(piece.as_bytes()));
    out
}

fn write_fields<'a>(fields: impl Iterator<Item = (&'a [u8], Raw<'a>)>, out: &mut Vec<u8>) {
    member("fields", out).push(b'{');
    for (index, (name, value)) in fields.filter(|(_, value)| value.value() != Value::Nil).enumerate() {
        out.extend((index > 0).then_some(b','));
        json::write_string(name, out);
        out.push(b':');
        json::write(value, out);
    }
    out.push(b'}');
}

impl Api for Post<'_> {
    fn request(&self, items: Items<'_>) -> Request {
        let by_index =
            items.groups().enumerate().flat_map(|(index, (_, items))| items.iter().map(move |item| (index, item)));
        let objects = by_index
            .enumerate()
            .flat_map(|(at, (index, item))| memchr::memchr_iter(b'\n', item).map(move |_| (at, index)));
        *self.sent.lock() = objects.collect();
        self.output.request.with_body(items.joined().into())
    }

    /// Splunk stores the events before an invalid one, and reads none after it. Any other refusal, such as that of the
    /// token or of the one configured index, says nothing against the events, so they wait.
    fn judge(&mut self, reply: &Reply, count: usize) -> Result<Verdicts, WriteError> {
        reply.check_is_from_api()?;
        let is_invalid = |code| INVALID_EVENT.contains(&code) || code == INCORRECT_INDEX && self.output.index_varies;
        let Status { code, number } = match reply.json::<Status>() {
            // The codes 24 and 25 warn of a queue that fills.
            None | Some(Status { code: 0 | 24 | 25, .. }) if reply.is_success() => {
                return Ok(Verdicts::All(Verdict::Delivered));
            }
            Some(status) if is_invalid(status.code) => status,
            _ if reply.status() == 403 => return Err(WriteError::Unreachable(reply.summary())),
            _ => return Err(reply.failure()),
        };
        // For an index, Splunk counts from 1 although its manual says 0. It stops at the index's first event.
        let sent = self.sent.get_mut();
        let begins_index = |at: &usize| *at < sent.len() && (*at == 0 || sent[at - 1].1 != sent[*at].1);
        let earlier =
            number.and_then(|number| number.checked_sub(1)).filter(|at| code == INCORRECT_INDEX && begins_index(at));
        let Some(&(first, index)) = earlier.or(number).and_then(|number| sent.get(number)) else {
            return Ok(Verdicts::SomeInvalid(reply.summary()));
        };
        let last =
            sent.iter().rfind(|(_, other)| code == INCORRECT_INDEX && *other == index).map_or(first, |(at, _)| *at);
        let mut verdicts = vec![Verdict::Delivered; first];
        verdicts.resize(last + 1, Verdict::Rejected(reply.summary()));
        verdicts.resize(count, Verdict::Unread);
        Ok(Verdicts::Each(verdicts))
    }
}
