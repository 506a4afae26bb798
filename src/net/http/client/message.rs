//! The client's requests, responses and errors.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use hyper::http::response::Parts;
use hyper::{HeaderMap, Method, Uri, header::HeaderValue};

/// An HTTP request with its whole body.
pub struct Request(pub(crate) hyper::Request<Bytes>);

impl Request {
    pub(crate) fn from_parts(method: Method, url: Uri, headers: HeaderMap, body: Bytes) -> Self {
        let mut request = hyper::Request::new(body);
        *request.method_mut() = method;
        *request.uri_mut() = url;
        *request.headers_mut() = headers;
        Self(request)
    }
}

/// An HTTP response, of any status.
#[derive(Debug)]
pub struct Response {
    pub(crate) head: Parts,
    /// The body as it was sent, without decompression.
    pub body: Vec<u8>,
    /// The body was longer than `max_response_bytes`, and `body` is its start.
    pub is_truncated: bool,
}

/// Why a request got no response. The message never quotes a URL's path or query, or a header's value.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The method, the URL or a header is not valid. Nothing was sent.
    #[error("{0}")]
    InvalidRequest(String),
    /// No connection could be opened, so nothing was sent on the last attempt.
    #[error("{0}")]
    Connect(io::Error),
    /// The request failed on an open connection, so the server may have acted on it.
    #[error("{0}")]
    Exchange(io::Error),
}

impl Error {
    pub(crate) fn invalid(reason: impl ToString) -> Self {
        Self::InvalidRequest(reason.to_string())
    }
}

pub fn basic_authorization(user: &[u8], password: &[u8]) -> HeaderValue {
    let token = BASE64_STANDARD.encode([user, b":", password].concat());
    // A server may quote the token in a response that is then logged.
    crate::metrics::add_secret(&token, crate::metrics::HIDDEN);
    let mut value = HeaderValue::try_from(format!("Basic {token}")).expect("base64 is valid in a header");
    value.set_sensitive(true);
    value
}
