//! The `http` output: a chunk becomes a request, and the response decides what becomes of the chunk.

mod params;
#[cfg(test)]
mod tests;
mod url;

use std::io::{self, Read, Write};

use async_trait::async_trait;
use bytes::Bytes;
use flate2::write::GzEncoder;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request};

use crate::event::Event;
use crate::metrics::{excerpt, warn_throttled};
use crate::net::http::client::{self, Client, Origin, Response};
use crate::plugin::{Chunk, Formatter, Output, Template, WriteError};
pub use params::Params;
use url::UrlTemplate;

struct Http {
    client: Client,
    method: Method,
    url: UrlTemplate,
    headers: HeaderMap,
    header_templates: Vec<(HeaderName, Template)>,
    packing: Packing,
    retryable: Vec<u16>,
    drops_refused: bool,
}

#[async_trait]
impl Output for Http {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let (origin, url) = self.url.render(&chunk.key, chunk.id).map_err(WriteError::Rejected)?;
        let headers = self.headers_for(chunk).map_err(WriteError::Rejected)?;
        let packing = self.packing;
        let body = chunk.read_with(move |chunk| packing.body(chunk)).await?;

        let mut request = Request::new(Bytes::from(body));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (self.method.clone(), url, headers);
        match self.client.send(request).await {
            Ok(response) => self.judge(&response, &origin, chunk),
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

    fn judge(&self, response: &Response, origin: &Origin, chunk: &Chunk) -> Result<(), WriteError> {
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

    /// One host's outage must not hold up the chunks for others.
    fn for_retry(&self, is_outage: bool, reason: String) -> WriteError {
        if is_outage && self.url.has_fixed_host() {
            WriteError::Unreachable(reason)
        } else {
            WriteError::Failed(reason)
        }
    }
}

/// Puts a comma after each record, as Fluentd's chunks have it, so that either agent can send the other's.
struct ArrayItems(Box<dyn Formatter>);

impl Formatter for ArrayItems {
    fn format(&mut self, tag: &str, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        self.0.format(tag, event, out)?;
        out.push(b',');
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Packing {
    is_array: bool,
    is_gzip: bool,
}

impl Packing {
    /// Blocks.
    fn body(self, chunk: &Chunk) -> io::Result<Vec<u8>> {
        let mut body = Vec::with_capacity(chunk.length() as usize + 2);
        body.extend(self.is_array.then_some(b'['));
        chunk.reader().read_to_end(&mut body)?;
        if self.is_array {
            body.pop_if(|last| *last == b',');
            body.push(b']');
        }
        if !self.is_gzip {
            return Ok(body);
        }
        // A packed chunk is not sent as it is: some servers read only the first of its gzip members.
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::new(2));
        encoder.write_all(&body)?;
        encoder.finish()
    }
}
