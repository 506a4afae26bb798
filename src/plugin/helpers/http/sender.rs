//! An output's connections, credentials and limits, and the sending of one request.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hyper::header::{AUTHORIZATION, CONTENT_ENCODING, HeaderValue};

use super::reply::Reply;
use crate::config;
use crate::event::{Compression, Effort};
use crate::net::http::client::{Client, Error, Options, OptionsError, Origin, Request};
use crate::plugin::{Setup, WriteError};
use crate::resources::{Account, Resources};

const DEFAULT_REQUEST_BYTES: usize = 4 << 20;
/// One huge event must not make all later requests tiny.
const MIN_REQUEST_BYTES: usize = 64 << 10;

/// Sends an output's requests. Build it in [`Plugin::build`](crate::plugin::Plugin::build), and keep it.
pub struct Sender {
    client: Client,
    pub(crate) auth: Option<Auth>,
    pub(crate) gzip: Option<Effort>,
    /// It shrinks when the server refuses a request as too large.
    request_bytes: AtomicUsize,
    /// Counts the bodies of the requests in flight.
    pub(super) memory: Arc<Account>,
    pub(super) resources: Resources,
}

pub enum Auth {
    /// The value of `Authorization`.
    Header(HeaderValue),
    #[cfg(feature = "s3")]
    Signed(Box<crate::net::sigv4::Signer>),
}

impl Sender {
    /// Opens no connection. An invalid proxy is reported at the parameter `proxy`.
    pub fn new(setup: &Setup<'_>, options: Options) -> Result<Self, config::Error> {
        let client = Client::new(options).map_err(|error| match error {
            OptionsError::Proxy(why) => setup.error_at("proxy", format!("invalid `proxy`: {why}")),
            OptionsError::Tls(why) => setup.section().error(why),
        })?;
        Ok(Self {
            client,
            auth: None,
            gzip: None,
            request_bytes: DEFAULT_REQUEST_BYTES.into(),
            memory: setup.memory_account(),
            resources: setup.environment().resources.clone(),
        })
    }

    /// Whether requests with events are compressed. By default they are not.
    pub fn with_gzip(self, is_on: bool) -> Self {
        Self { gzip: is_on.then_some(Effort::Fast), ..self }
    }

    /// The most bytes of items in one request, before compression, unless one item is larger. The default is 4 MiB.
    pub fn with_request_size(self, bytes: usize) -> Self {
        Self { request_bytes: bytes.into(), ..self }
    }

    /// Sends one request as it is. A reply of any status is `Ok`.
    pub async fn send(&self, mut request: Request) -> Result<Reply, WriteError> {
        let origin = Origin::of(request.0.uri()).map_err(|why| WriteError::Rejected(why.into()))?;
        match &self.auth {
            Some(Auth::Header(value)) => _ = request.0.headers_mut().insert(AUTHORIZATION, value.clone()),
            #[cfg(feature = "s3")]
            Some(Auth::Signed(signer)) => signer.sign(&mut request).await.map_err(WriteError::Unreachable)?,
            None => {}
        }
        match self.client.send(request).await {
            Ok(response) => Ok(Reply { response, origin }),
            Err(error) => {
                let reason = format!("cannot deliver to {origin}: {error}");
                let is_outage = matches!(error, Error::Connect(_));
                Err(if is_outage { WriteError::Unreachable(reason) } else { WriteError::Failed(reason) })
            }
        }
    }

    pub(super) fn request_size(&self) -> usize {
        self.request_bytes.load(Relaxed)
    }

    pub(super) fn note_too_large(&self, bytes: usize) {
        self.request_bytes.fetch_min((bytes / 2).max(MIN_REQUEST_BYTES), Relaxed);
    }

    /// The body becomes one gzip member, since some servers read only the first. May take long.
    pub(super) fn compress(&self, mut request: Request) -> Request {
        let Some(effort) = self.gzip else { return request };
        let mut compressed = Vec::new();
        Compression::Gzip.compress_into(effort, request.0.body(), &mut compressed);
        *request.0.body_mut() = compressed.into();
        request.0.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        request
    }
}
