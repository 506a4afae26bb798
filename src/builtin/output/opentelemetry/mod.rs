//! The `opentelemetry` output: OTLP over HTTP, for ordinary records and for the requests that the input has received.

mod log_record;
mod params;
mod resource;
mod severity;
#[cfg(test)]
mod tests;
mod value;

use async_trait::async_trait;
use hyper::header::{CONTENT_TYPE, HeaderValue};

use crate::event::Event;
use crate::metrics::{excerpt, warn_throttled};
use crate::net::otlp::wire::{self, OpenField};
use crate::net::otlp::{self, Encoding, PartialSuccess, Signal};
use crate::plugin::http::{Api, Items, Reply, Request, Sender, StatusRules, Verdict, Verdicts};
use crate::plugin::{Chunk, Output, WriteError};
use log_record::FieldNames;
pub use params::Params;
use resource::Resource;

struct OpenTelemetry {
    sender: Sender,
    /// The URL and the headers for each of `Signal::ALL`.
    requests: Vec<Request>,
    encoding: Encoding,
    rules: StatusRules,
    names: FieldNames,
    resource: Resource,
}

#[async_trait]
impl Output for OpenTelemetry {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let resource = self.resource.for_chunk(chunk);
        // Unlike the clock, this is the same in a retry, so that a server can detect duplicates.
        let observed = chunk.id.created().duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        // Each signal has a URL of its own. The pass for logs shows whether the chunk needs any other.
        let mut has_signal = [true, false, false];
        let mut refusal = None;
        for signal in Signal::ALL {
            if !has_signal[signal as usize] {
                continue;
            }
            let encode = |_, event: Event<'_>, item: &mut Vec<u8>, group: &mut Vec<u8>| {
                let found = self.names.find(event.record);
                match found.relayed(event.record) {
                    Some((own, json)) if own == signal => otlp::to_protobuf(signal, json, item)
                        .map_err(|error| format!("`message` is not a request for {}: {error}", signal.name())),
                    Some((other, _)) => {
                        has_signal[other as usize] = true;
                        Ok(())
                    }
                    None if signal == Signal::Logs => {
                        resource.write(event.record, group);
                        log_record::write(event, observed, &found, item);
                        Ok(())
                    }
                    None => Ok(()),
                }
            };
            let mut export = Export { output: self, signal, tag: chunk.key.tag.as_deref().unwrap_or_default() };
            match self.sender.send_events(chunk, &mut export, encode).await {
                // A server may take only some of the signals. The pass has ended before it has seen every event.
                Err(WriteError::Rejected(reason)) => {
                    refusal = Some(reason);
                    has_signal = [true; 3];
                }
                result => result?,
            }
        }
        refusal.map_or(Ok(()), |reason| give_up_pending(chunk, reason))
    }
}

/// Gives up the whole chunk only if none of it is delivered, since a replay would duplicate that part.
fn give_up_pending(chunk: &Chunk, reason: String) -> Result<(), WriteError> {
    let progress = chunk.progress();
    let pending = Vec::from_iter((0..chunk.count).filter(|&index| progress.is_pending(index)));
    if pending.len() == chunk.count {
        return Err(WriteError::Rejected(reason));
    }
    pending.into_iter().for_each(|index| progress.reject(index, &reason));
    Ok(())
}

struct Export<'a> {
    output: &'a OpenTelemetry,
    signal: Signal,
    tag: &'a str,
}

impl Export<'_> {
    /// A group is a resource with its log records. The items without one are whole requests, which merge when joined.
    fn protobuf(&self, items: Items<'_>) -> Vec<u8> {
        let mut body = Vec::with_capacity(items.size() + 1024);
        let mut scope = Vec::new();
        let scope_field = OpenField::new(&mut scope, 1);
        wire::bytes_field(&mut scope, 1, self.tag.as_bytes());
        scope_field.close(&mut scope);
        for (resource, items) in items.groups() {
            if !resource.is_empty() {
                let scope_logs = (scope.len() + items.size()) as u64;
                let resource_logs = resource.len() + 1 + wire::varint_length(scope_logs) + scope_logs as usize;
                wire::number_field(&mut body, 1, wire::WireType::Delimited, resource_logs as u64);
                body.extend_from_slice(resource);
                wire::number_field(&mut body, 2, wire::WireType::Delimited, scope_logs);
                body.extend_from_slice(&scope);
            }
            body.extend_from_slice(&items.joined());
        }
        body
    }

    /// The protocol forbids a retry, and does not say which events were rejected. So that none is lost, all are kept.
    fn judge_partial(&self, PartialSuccess { rejected, message }: PartialSuccess, count: usize) -> Verdicts {
        let message = excerpt(message.as_bytes());
        if rejected == 0 {
            warn_throttled!((); "the server has taken the events, with a warning: {message:?}");
            return Verdicts::All(Verdict::Delivered);
        }
        let reason = format!("the server rejects {rejected} of the items in a request of {count} events: {message:?}");
        if !self.output.rules.drops_refused {
            return Verdicts::All(Verdict::Rejected(reason));
        }
        let verdict = |at| if (at as u64) < rejected { Verdict::Dropped(reason.clone()) } else { Verdict::Delivered };
        Verdicts::Each((0..count).map(verdict).collect())
    }
}

impl Api for Export<'_> {
    fn request(&self, items: Items<'_>) -> Request {
        let protobuf = self.protobuf(items);
        let mut json = Vec::new();
        let is_json = self.output.encoding == Encoding::Json
            && otlp::to_json(self.signal, &protobuf, usize::MAX, &mut json).is_ok();
        let (encoding, body) = if is_json { (Encoding::Json, json) } else { (Encoding::Protobuf, protobuf) };
        let mut request = self.output.requests[self.signal as usize].with_body(body);
        request.0.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(encoding.content_type()));
        request
    }

    fn judge(&mut self, reply: &Reply, count: usize) -> Result<Verdicts, WriteError> {
        reply.check_is_from_api()?;
        let encoding = reply.response.header("content-type").and_then(Encoding::of_content_type);
        let encoding = encoding.unwrap_or(self.output.encoding);
        let body = &reply.response.body;
        if reply.is_success() {
            let partial = PartialSuccess::read(encoding, body);
            return Ok(partial.map_or(Verdicts::All(Verdict::Delivered), |partial| self.judge_partial(partial, count)));
        }
        let message = otlp::status_message(encoding, body);
        let reason = reply.summary_with(message.as_ref().map_or(body, |message| message.as_bytes()));
        match reply.status() {
            // As in the gem, no parameter has such a request retried or dropped.
            400 => Err(WriteError::Rejected(reason)),
            _ => self.output.rules.apply(reply, reason).map(Verdicts::All),
        }
    }
}
