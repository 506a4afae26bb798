//! Sends the formatted text of a chunk, and decides from the response whether it is delivered, retried or rejected.

use std::io::{self, Read};

use async_trait::async_trait;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Uri};

use super::url::UrlTemplate;
use crate::event::Event;
use crate::plugin::http::{Api, ItemBatch, Items, Reply, Request, Sender, StatusRules, Verdict, Verdicts};
use crate::plugin::{Chunk, Formatter, Output, Template, WriteError};

pub struct Http {
    pub sender: Sender,
    pub method: Method,
    pub url: UrlTemplate,
    pub headers: HeaderMap,
    pub header_templates: Vec<(HeaderName, Template)>,
    pub is_array: bool,
    /// What the format ends each event with. `None` if a chunk cannot be sent in parts.
    pub event_end: Option<&'static [u8]>,
    pub rules: StatusRules,
}

#[async_trait]
impl Output for Http {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let url = self.url.render(&chunk.key, chunk.id).map_err(WriteError::Rejected)?;
        let headers = self.headers_for(chunk).map_err(WriteError::Rejected)?;
        let event_end = self.event_end;
        let (batch, is_split) = chunk.read_with(move |chunk| pending_text(chunk, event_end)).await?;
        let mut post = Post { output: self, chunk, url, headers, is_split };
        match self.sender.offer_items(chunk, batch, &mut post).await {
            Ok(too_large) => too_large.map_or(Ok(()), |reason| Err(WriteError::Rejected(reason))),
            // One host's outage must not delay the chunks for other hosts.
            Err(WriteError::Unreachable(reason)) if !self.url.has_fixed_host() => Err(WriteError::Failed(reason)),
            Err(error) => Err(error),
        }
    }
}

impl Http {
    fn headers_for(&self, chunk: &Chunk) -> Result<HeaderMap, String> {
        let mut headers = self.headers.clone();
        for (name, template) in &self.header_templates {
            let value = template.render_with(&chunk.key, chunk.id, |value, out| out.extend_from_slice(value));
            let refusal = |_| format!("a tag or field would put a control character into the header `{name}`");
            headers.insert(name.clone(), HeaderValue::from_bytes(&value).map_err(refusal)?);
        }
        Ok(headers)
    }
}

/// An item for each pending event, or one for the whole chunk if the events cannot be told apart, with which of the two
/// it is. Blocks.
fn pending_text(chunk: &Chunk, event_end: Option<&[u8]>) -> io::Result<(ItemBatch, bool)> {
    let mut text = Vec::with_capacity(chunk.length() as usize);
    chunk.reader().read_to_end(&mut text)?;
    let ends = event_end.into_iter().flat_map(|end| memchr::memmem::find_iter(&text, end).map(|at| at + end.len()));
    let mut ends = Vec::from_iter(ends);
    let is_split = ends.len() == chunk.count && ends.last() == Some(&text.len());
    if !is_split {
        ends = vec![text.len()];
    }
    let starts = std::iter::once(0).chain(ends.iter().copied());
    let events = starts.zip(&ends).map(|(start, &end)| start..end).enumerate();
    Ok((ItemBatch::of_text(text, events.filter(|&(index, _)| chunk.progress().is_pending(index))), is_split))
}

struct Post<'a> {
    output: &'a Http,
    chunk: &'a Chunk,
    url: Uri,
    headers: HeaderMap,
    is_split: bool,
}

impl Post<'_> {
    fn judge_refusal(&self, reply: &Reply) -> Result<Verdict, WriteError> {
        let verdict = self.output.rules.apply(reply, reply.summary())?;
        if !self.is_split {
            self.chunk.progress().mark_chunk_dropped();
        }
        Ok(verdict)
    }
}

impl Api for Post<'_> {
    fn request(&self, items: Items<'_>) -> Request {
        let mut body = items.joined();
        if self.output.is_array {
            body = [b"[", body.strip_suffix(b",").unwrap_or(&body), b"]"].concat().into();
        }
        Request::from_parts(self.output.method.clone(), self.url.clone(), self.headers.clone(), body)
    }

    fn judge(&mut self, reply: &Reply, _: usize) -> Result<Verdicts, WriteError> {
        if reply.is_success() { Ok(Verdict::Delivered) } else { self.judge_refusal(reply) }.map(Verdicts::All)
    }

    /// Formatted text cannot go to `@ERROR`, so the event is left over, and fails its chunk once the others are sent.
    fn judge_too_large(&mut self, reply: &Reply) -> Result<Verdict, WriteError> {
        match self.judge_refusal(reply) {
            Err(WriteError::Rejected(reason)) => Ok(Verdict::Retry(reason)),
            other => other,
        }
    }
}

/// Puts a comma after each record, as Fluentd's chunks have it, so that either agent can send the other's chunks.
pub struct ArrayItems(pub Box<dyn Formatter>);

impl Formatter for ArrayItems {
    fn begin_batch(&mut self) {
        self.0.begin_batch();
    }

    fn wants_prefetch(&self) -> bool {
        self.0.wants_prefetch()
    }

    fn prefetch(&mut self, tag: &str, events: &[Event<'_>]) {
        self.0.prefetch(tag, events);
    }

    fn format(&mut self, tag: &str, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        self.0.format(tag, event, out)?;
        out.push(b',');
        Ok(())
    }
}
