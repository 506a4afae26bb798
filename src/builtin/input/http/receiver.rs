//! Answers one request: checks its head, hands it to the intake, and builds the response.

use std::net::IpAddr;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, EXPECT};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};

use super::body::BodyLimits;
use super::cors::Cors;
use super::decoder::RequestDecoder;
use super::error::HttpError;
use super::intake::Intake;
use super::listener::Receiver;
use super::payload::Payload;
use super::{Params, added};
use crate::config;
use crate::event::Tag;
use crate::metrics::{excerpt, warn_throttled};
use crate::net::http::server::{Request, Response, closing, response};
use crate::plugin::Setup;

/// The size limit for the events of one request. It is raised to twice the body size limit if that is larger.
const MAX_EVENTS_SIZE: usize = 512 << 20;
const TEXT: &str = "text/plain";
const ONE_PIXEL: &[u8] = b"GIF89a\x01\0\x01\0\x80\xff\0\xff\xff\xff\0\0\0,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";

/// The state that the connections of one input share.
pub struct HttpReceiver {
    params: Params,
    cors: Cors,
    intake: Intake,
}

impl Receiver for HttpReceiver {
    fn intake(&self) -> &Intake {
        &self.intake
    }

    async fn answer(self: Arc<Self>, request: Request, peer: IpAddr) -> Response {
        let (head, body) = request.into_parts();
        let answered = match head.method {
            // Load balancers check health this way.
            Method::GET if !Payload::of_query(&head).has_events() => Ok(closing(response(StatusCode::OK, TEXT, ""))),
            Method::OPTIONS => self.preflight(&head),
            _ => self.take(&head, body, peer).await.map(|()| self.success()),
        };
        let mut response = answered.unwrap_or_else(|error| self.refuse(error, &head, peer));
        self.cors.grant(&head.headers, response.headers_mut());
        response
    }
}

impl HttpReceiver {
    pub fn new(params: Params, setup: &Setup<'_>) -> Result<Self, config::Error> {
        let cors = Cors::new(&params, setup.section())?;
        let limits = BodyLimits {
            received: params.body_size_limit,
            decompressed: params.decompression_size_limit,
            over_decompressed: StatusCode::BAD_REQUEST,
        };
        let largest_body = limits.received.0.max(limits.decompressed.0) as usize;
        let decoder = RequestDecoder::new(setup, largest_body.saturating_mul(2).max(MAX_EVENTS_SIZE))?;
        Ok(Self { cors, intake: Intake::new(Box::new(decoder), limits, params.timeout(), setup)?, params })
    }

    fn preflight(&self, head: &Parts) -> Result<Response, HttpError> {
        let mut response = closing(response(StatusCode::OK, TEXT, ""));
        response.headers_mut().extend(self.cors.preflight(&head.headers).ok_or_else(forbidden)?);
        Ok(response)
    }

    fn success(&self) -> Response {
        if self.params.respond_with_empty_img {
            response(StatusCode::OK, "image/gif; charset=utf-8", ONE_PIXEL)
        } else if self.params.use_204_response {
            let mut response = response(StatusCode::NO_CONTENT, TEXT, "");
            response.headers_mut().remove(CONTENT_TYPE);
            response
        } else {
            response(StatusCode::OK, TEXT, "")
        }
    }

    #[cold]
    fn refuse(&self, error: HttpError, head: &Parts, peer: IpAddr) -> Response {
        let HttpError { status, reason, closes_connection } = error;
        if self.params.dump_error_log {
            let port = self.params.port;
            let path = excerpt(head.uri.path().as_bytes());
            warn_throttled!((port, peer, status); port, %peer, path, status = status.as_u16(), "refused a request: {reason}");
        }
        let response = response(status, TEXT, format!("{status}\n{reason}\n"));
        if closes_connection { closing(response) } else { response }
    }

    async fn take(&self, head: &Parts, body: Incoming, peer: IpAddr) -> Result<(), HttpError> {
        if !self.cors.admits(&head.headers) {
            return Err(forbidden());
        }
        if head.headers.get(EXPECT).is_some_and(|expected| !expected.as_bytes().eq_ignore_ascii_case(b"100-continue")) {
            return Err(HttpError::new(StatusCode::EXPECTATION_FAILED, "`Expect` must be 100-continue").closing());
        }
        let tag = self.tag_for(head.uri.path());
        let added = added::fields(&self.params, head, peer);
        self.intake.take(peer, &tag, head, body, added).await
    }

    fn tag_for(&self, path: &str) -> Tag {
        let tag = path.strip_prefix('/').unwrap_or(path).trim_end_matches('/').replace('/', ".");
        match &self.params.add_tag_prefix {
            Some(prefix) => format!("{prefix}.{tag}").into(),
            None => tag.into(),
        }
    }
}

fn forbidden() -> HttpError {
    HttpError::new(StatusCode::FORBIDDEN, "cors_allow_origins does not allow this request").closing()
}
