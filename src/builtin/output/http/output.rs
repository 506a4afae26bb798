//! Sends a chunk as one request, and decides from the response whether it is delivered, retried or rejected.

use std::io::{self, Read, Write};
use std::sync::Arc;

use async_trait::async_trait;
use hyper::Method;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};

use super::auth::Auth;
use super::url::UrlTemplate;
use crate::event::{Compression, Effort, Event};
use crate::metrics::{excerpt, warn_throttled};
use crate::net::http::client::{self, Client, Origin, Request, Response};
use crate::plugin::{Chunk, Formatter, Output, Template, WriteError};
use crate::resources::Account;

const READ_SIZE: u64 = 64 << 10;

pub struct Http {
    pub client: Client,
    pub method: Method,
    pub url: UrlTemplate,
    pub headers: HeaderMap,
    pub auth: Option<Auth>,
    pub header_templates: Vec<(HeaderName, Template)>,
    pub body_format: BodyFormat,
    pub retryable: Vec<u16>,
    pub drops_refused: bool,
    /// Counts the bodies of the requests in flight.
    pub memory: Arc<Account>,
}

#[async_trait]
impl Output for Http {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let (origin, url) = self.url.render(&chunk.key, chunk.id).map_err(WriteError::Rejected)?;
        let headers = self.headers_for(chunk).map_err(WriteError::Rejected)?;
        let body_format = self.body_format;
        let body = chunk.read_with(move |chunk| body_format.body(chunk)).await?;

        let mut share = self.memory.share();
        share.set(body.len());
        let mut request = Request::from_parts(self.method.clone(), url, headers, body.into());
        if let Some(auth) = &self.auth {
            auth.add_to(&mut request).await.map_err(WriteError::Unreachable)?;
        }
        match self.client.send(request).await {
            Ok(response) => self.check_status(&response, &origin, chunk),
            Err(error) => {
                let is_outage = matches!(error, client::Error::Connect(_));
                Err(self.for_retry(is_outage, format!("cannot deliver to {origin}: {error}")))
            }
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

    fn check_status(&self, response: &Response, origin: &Origin, chunk: &Chunk) -> Result<(), WriteError> {
        let status = response.head.status;
        if status.is_success() {
            return Ok(());
        }
        let answer = format!("{origin} answered {status}: {:?}", excerpt(response.body.trim_ascii()));
        if self.retryable.contains(&status.as_u16()) {
            Err(self.for_retry(matches!(status.as_u16(), 429 | 502..=504), answer))
        } else if self.drops_refused {
            chunk.progress().mark_chunk_dropped();
            warn_throttled!((&origin.host, status), count = chunk.count; "events are dropped, since {answer}");
            Ok(())
        } else {
            Err(WriteError::Rejected(answer))
        }
    }

    /// One host's outage must not delay the chunks for other hosts.
    fn for_retry(&self, is_outage: bool, reason: String) -> WriteError {
        if is_outage && self.url.has_fixed_host() {
            WriteError::Unreachable(reason)
        } else {
            WriteError::Failed(reason)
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

#[derive(Clone, Copy)]
pub struct BodyFormat {
    pub is_array: bool,
    pub is_gzip: bool,
}

impl BodyFormat {
    /// Reads the chunk, which may block.
    fn body(self, chunk: &Chunk) -> io::Result<Vec<u8>> {
        let mut body = Vec::with_capacity(if self.is_gzip { 0 } else { chunk.length() as usize + 2 });
        // A compressed chunk is not sent as it is: some servers read only the first of its gzip members.
        let compression = if self.is_gzip { Compression::Gzip } else { Compression::Text };
        compression.write_member(Effort::Fast, &mut body, |out| self.write_text(&mut chunk.reader(), out))?;
        Ok(body)
    }

    fn write_text(self, records: &mut dyn Read, out: &mut dyn Write) -> io::Result<()> {
        let mut piece = Vec::from_iter(self.is_array.then_some(b'['));
        // The last byte stays behind, since it may be the comma after the last item.
        while records.take(READ_SIZE).read_to_end(&mut piece)? > 0 {
            out.write_all(piece.drain(..piece.len() - 1).as_slice())?;
        }
        if self.is_array {
            piece.pop_if(|last| *last == b',');
            piece.push(b']');
        }
        out.write_all(&piece)
    }
}
