//! Answers one export request as OTLP/HTTP prescribes.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{ALLOW, HeaderValue, RETRY_AFTER};
use hyper::http::request::Parts;

use super::decoder::{OtlpDecoder, content_of, encoding_of};
use crate::builtin::input::http::body::BodyLimits;
use crate::builtin::input::http::error::HttpError;
use crate::builtin::input::http::intake::Intake;
use crate::builtin::input::http::listener::Receiver;
use crate::config;
use crate::event::Tag;
use crate::metrics::{excerpt, warn_throttled};
use crate::net::http::server::{Request, Response, closing, response};
use crate::net::otlp::{Encoding, Signal, status_body};
use crate::plugin::Setup;

/// How long a request waits for a full buffer. The SDKs give up after ten seconds, and must get their 503 before that.
const ROOM_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_AFTER_SECONDS: u16 = 1;

/// The state that the connections of one input share.
pub struct OtlpReceiver {
    /// Indexed by `Signal`.
    tags: [Tag; Signal::ALL.len()],
    intake: Intake,
}

impl OtlpReceiver {
    pub fn new(tag: &str, limits: BodyLimits, setup: &Setup<'_>) -> Result<Self, config::Error> {
        let tags = Signal::ALL.map(|signal| tag.replace("${type}", signal.name()).into());
        Ok(Self { tags, intake: Intake::new(Box::new(OtlpDecoder), limits, ROOM_TIMEOUT, setup)? })
    }

    async fn take(&self, head: &Parts, body: Incoming, peer: IpAddr) -> Result<Response, HttpError> {
        let (signal, encoding) = content_of(head)?;
        self.intake.take(peer, &self.tags[signal as usize], head, body, None).await?;
        Ok(response(StatusCode::OK, encoding.content_type(), if encoding == Encoding::Json { "{}" } else { "" }))
    }
}

impl Receiver for OtlpReceiver {
    fn intake(&self) -> &Intake {
        &self.intake
    }

    async fn answer(self: Arc<Self>, request: Request, peer: IpAddr) -> Response {
        let (head, body) = request.into_parts();
        self.take(&head, body, peer).await.unwrap_or_else(|error| refuse(error, &head, peer))
    }
}

#[cold]
fn refuse(HttpError { status, reason, closes_connection }: HttpError, head: &Parts, peer: IpAddr) -> Response {
    // After a 500 an OTLP client drops its data.
    let status = if status.is_server_error() { StatusCode::SERVICE_UNAVAILABLE } else { status };
    let path = excerpt(head.uri.path().as_bytes());
    warn_throttled!((peer, status); %peer, path, status = status.as_u16(), "refused a request: {reason}");
    let encoding = encoding_of(head).unwrap_or(Encoding::Protobuf);
    let mut response = response(status, encoding.content_type(), status_body(encoding, &reason));
    response.headers_mut().extend(match status {
        StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, RETRY_AFTER_SECONDS.into())),
        StatusCode::METHOD_NOT_ALLOWED => Some((ALLOW, HeaderValue::from_static("POST"))),
        _ => None,
    });
    if closes_connection { closing(response) } else { response }
}
