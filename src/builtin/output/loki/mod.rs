//! The `loki` output: each event becomes a line in the stream of its labels.

mod params;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::sync::Arc;

use async_trait::async_trait;

use crate::config::Pairs;
use crate::event::{Accessor, Event, Record, Value, json, repair_utf8};
use crate::plugin::http::{Api, Items, Reply, Request, Sender, Verdict, Verdicts};
use crate::plugin::{Chunk, Output, Template, WriteError};
use crate::{metrics, ruby};
pub use params::Params;

/// Loki answers with this status, and stores nothing, while a tenant's ingestion is blocked.
const BLOCKED: u16 = 260;

struct Loki {
    sender: Sender,
    request: Request,
    tenant: Option<Template>,
    tenant_varies: bool,
    labels: Vec<(String, Accessor)>,
    extra_labels: Pairs<String>,
    has_pod_labels: bool,
    /// The fields of the labels, and `remove_keys`.
    removed: Vec<Accessor>,
    rules: Arc<LineRules>,
}

/// How a record becomes a line.
struct LineRules {
    remove_keys: Vec<Accessor>,
    drop_single_key: bool,
    is_json: bool,
}

/// The request for one chunk's tenant.
struct Push(Request);

impl LineRules {
    /// Loki keeps only one of the lines of a stream that have the same time and text. So the nth repeat of an event is
    /// sent n nanoseconds later, in every attempt. Returns these delays by the events' indexes. Blocks.
    fn delays(&self, chunk: &Chunk) -> io::Result<HashMap<usize, u32>> {
        let hasher = foldhash::quality::RandomState::default();
        let mut counts = foldhash::HashMap::default();
        let mut delays = HashMap::new();
        let mut scratch = Default::default();
        chunk.each_event(|index, event| {
            let rest = Accessor::without_all(&self.remove_keys, event.record, &mut scratch).raw().bytes();
            let count = counts.entry(hasher.hash_one((event.time.seconds(), event.time.nanos(), rest))).or_insert(0);
            delays.extend((*count > 0).then_some((index, *count)));
            *count += 1;
            true
        })?;
        Ok(delays)
    }

    fn write_line(&self, record: Record<'_>, line: &mut Vec<u8>) {
        let single = record.fields().next().filter(|_| self.drop_single_key && record.fields().count() == 1);
        match single.map(|(_, value)| value) {
            Some(value) => match value.as_text() {
                Some(text) => line.extend_from_slice(text),
                None => json::write(value, line),
            },
            None if self.is_json => json::write(record.raw(), line),
            None => write_pairs(record, line),
        }
    }
}

fn write_pairs(record: Record<'_>, line: &mut Vec<u8>) {
    let mut scratch = Vec::new();
    for (index, (key, value)) in record.fields().enumerate() {
        line.extend((index > 0).then_some(b' '));
        ruby::write_to_s(key.value(), line);
        line.push(b'=');
        let text = ruby::to_s(value.value(), &mut scratch);
        let quote = memchr::memchr2(b' ', b'=', text).map(|_| b'"');
        line.extend(quote);
        for byte in repair_utf8(text, |_| "?").flat_map(str::bytes) {
            line.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
            line.push(byte);
        }
        line.extend(quote);
    }
}

#[async_trait]
impl Output for Loki {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let mut push = Push(self.request_for(chunk).map_err(WriteError::Rejected)?);
        let rules = self.rules.clone();
        let delays = chunk.read_with(move |chunk| rules.delays(chunk)).await?;
        let mut scratch = Default::default();
        let mut line = Vec::new();
        let encode = |index, event: Event<'_>, item: &mut Vec<u8>, stream: &mut Vec<u8>| {
            let nanos = i64::from(event.time.nanos()) + i64::from(delays.get(&index).copied().unwrap_or(0));
            let time = event.time.seconds().checked_mul(1_000_000_000).and_then(|whole| whole.checked_add(nanos));
            let _ =
                write!(item, "[\"{}\",", time.filter(|time| *time >= 0).ok_or("Loki cannot hold the event's time")?);
            line.clear();
            self.rules.write_line(Accessor::without_all(&self.removed, event.record, &mut scratch), &mut line);
            json::write_string(&line, item);
            item.push(b']');
            self.write_labels(event.record, stream);
            Ok(())
        };
        match self.sender.send_events(chunk, &mut push, encode).await {
            // One tenant's limits must not delay the others.
            Err(WriteError::Unreachable(why)) if self.tenant_varies => Err(WriteError::Blocked(why)),
            result => result,
        }
    }
}

impl Loki {
    fn request_for(&self, chunk: &Chunk) -> Result<Request, String> {
        let request = self.request.with_body(Vec::new());
        let Some(tenant) = &self.tenant else { return Ok(request) };
        let tenant = tenant.render_with(&chunk.key, chunk.id, |value, out| out.extend_from_slice(value));
        if tenant.is_empty() || tenant.iter().any(|byte| !byte.is_ascii_graphic() || *byte == b'|') {
            Err(format!("{:?} is not the name of one tenant", metrics::excerpt(&tenant)))
        } else {
            request.with_header("X-Scope-OrgID", tenant).map_err(|error| error.to_string())
        }
    }

    /// The labels are sorted, so that equal sets are one stream. Of those with one name, the last counts.
    fn write_labels(&self, record: Record<'_>, out: &mut Vec<u8>) {
        let own = self.labels.iter().filter_map(|(name, field)| Some((name.as_bytes(), field.get(record)?.value())));
        let pod = self.has_pod_labels.then(|| map_at(map_at(record, b"kubernetes")?, b"labels"));
        let pod = pod.flatten().into_iter().flat_map(Record::fields);
        let pod = pod.filter_map(|(name, value)| Some((name.as_text()?, value.value())));
        let extra = self.extra_labels.iter().map(|(name, value)| (name.as_bytes(), Value::Text(value.as_bytes())));
        let labels = own.chain(pod).chain(extra).filter(|(_, value)| *value != Value::Nil);
        let mut scratch = Vec::new();
        for (name, value) in BTreeMap::from_iter(labels.map(|(name, value)| (label_name(name), value))) {
            out.extend((!out.is_empty()).then_some(b','));
            json::write_string(&name, out);
            out.push(b':');
            json::write_string(ruby::to_s(value, &mut scratch), out);
        }
    }
}

fn map_at<'a>(record: Record<'a>, key: &[u8]) -> Option<Record<'a>> {
    if let Value::Map(map) = record.get(key)?.value() { Some(map) } else { None }
}

/// Loki refuses a stream unless each name is `[a-zA-Z_][a-zA-Z0-9_]*`.
fn label_name(name: &[u8]) -> Vec<u8> {
    let start = name.first().is_none_or(u8::is_ascii_digit).then_some(b'_');
    start.into_iter().chain(name.iter().map(|&byte| if byte.is_ascii_alphanumeric() { byte } else { b'_' })).collect()
}

impl Api for Push {
    fn request(&self, items: Items<'_>) -> Request {
        let streams = items.groups().map(|(labels, items)| {
            // Loki refuses a line that is far behind the newest one of its stream. An item begins with its time.
            let mut values = Vec::from_iter(items.iter());
            values.sort_by_key(|item| memchr::memchr(b',', item).map(|end| (end, &item[..end])));
            [b"{\"stream\":{", labels, b"},\"values\":[", &values.join(&b','), b"]}"].concat()
        });
        self.0.with_body([b"{\"streams\":[", &Vec::from_iter(streams).join(&b',')[..], b"]}"].concat())
    }

    fn judge(&mut self, reply: &Reply, _: usize) -> Result<Verdicts, WriteError> {
        reply.check_is_from_api()?;
        match reply.status() {
            BLOCKED => Err(WriteError::Unreachable(reply.summary())),
            200..300 => Ok(Verdicts::All(Verdict::Delivered)),
            // Loki stores the valid lines of such a request, and ignores them when they come again.
            400 | 422 => Ok(Verdicts::SomeInvalid(reply.summary())),
            _ => Err(reply.failure()),
        }
    }
}
