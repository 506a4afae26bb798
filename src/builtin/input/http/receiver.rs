//! Answers one request: waits for room in the buffer, reads the body, and responds once its events are buffered.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, EXPECT};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use tokio::sync::{Mutex, MutexGuard, watch};

use super::cors::Cors;
use super::decoder::{RequestDecoder, RequestEvents};
use super::error::HttpError;
use super::payload::{ContentEncoding, Payload};
use super::{Params, added};
use crate::builtin::input::congestion::Congestion;
use crate::config;
use crate::event::{Batch, Claim, Guarantee, Outcome, Receipt, Tag};
use crate::metrics::{excerpt, spawn_blocking, warn_throttled};
use crate::net::http::server::{BodyError, Request, Response, closing, read_body, response};
use crate::plugin::{DeadLetters, Emitter, Pressure, Setup};

/// A larger body is processed on the blocking pool, so that it does not delay other connections.
const LARGE_BODY: usize = 1 << 20;
/// The size limit for the events of one request. It is raised to twice the body size limit if that is larger.
const MAX_EVENTS_SIZE: usize = 512 << 20;
const TEXT: &str = "text/plain";
const ONE_PIXEL: &[u8] = b"GIF89a\x01\0\x01\0\x80\xff\0\xff\xff\xff\0\0\0,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";

/// The state that the connections of one input share.
pub struct HttpReceiver {
    params: Params,
    cors: Cors,
    decoder: Arc<Mutex<RequestDecoder>>,
    /// Locked while a large decompressed body is in memory, so that there is only one at a time.
    decompression: Mutex<()>,
    emitter: Emitter,
    rejects: Emitter,
    dead_letters: DeadLetters,
    congestion: Congestion,
    is_stopping: watch::Sender<bool>,
}

impl HttpReceiver {
    pub fn new(params: Params, setup: &Setup<'_>) -> Result<Self, config::Error> {
        let largest_body = params.body_size_limit.0.max(params.decompression_size_limit.0) as usize;
        let events_limit = largest_body.saturating_mul(2).max(MAX_EVENTS_SIZE);
        Ok(Self {
            cors: Cors::new(&params, setup.section())?,
            decoder: Arc::new(Mutex::new(RequestDecoder::new(setup, events_limit)?)),
            decompression: Mutex::default(),
            emitter: setup.emitter()?,
            rejects: setup.rejects(),
            dead_letters: setup.dead_letters(),
            congestion: Congestion::default(),
            is_stopping: watch::Sender::default(),
            params,
        })
    }

    pub fn stop_waiting_for_room(&self) {
        self.is_stopping.send_replace(true);
    }

    pub async fn answer(self: Arc<Self>, request: Request, peer: IpAddr) -> Response {
        let (head, body) = request.into_parts();
        let head = Arc::new(head);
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

    async fn take(&self, head: &Arc<Parts>, body: Incoming, peer: IpAddr) -> Result<(), HttpError> {
        if !self.cors.admits(&head.headers) {
            return Err(forbidden());
        }
        if head.headers.get(EXPECT).is_some_and(|expected| !expected.as_bytes().eq_ignore_ascii_case(b"100-continue")) {
            return Err(HttpError::new(StatusCode::EXPECTATION_FAILED, "`Expect` must be 100-continue").closing());
        }
        let tag = self.tag_for(head.uri.path());
        self.wait_for_room(&tag).await?;
        let body = self.read(body).await?;
        // Other requests may have filled the buffer while the body was read.
        self.wait_for_room(&tag).await?;
        let claim = {
            let (body, _guard) = self.decompress(head, body).await?;
            self.emit(self.decode(tag, head, body, peer).await?)
        };
        let failed = || HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, "the events could not be buffered");
        if claim.wait().await == Outcome::Settled { Ok(()) } else { Err(failed()) }
    }

    fn tag_for(&self, path: &str) -> Tag {
        let tag = path.strip_prefix('/').unwrap_or(path).trim_end_matches('/').replace('/', ".");
        match &self.params.add_tag_prefix {
            Some(prefix) => format!("{prefix}.{tag}").into(),
            None => tag.into(),
        }
    }

    /// The wait has a timeout, because otherwise the requests of clients that give up and retry would pile up.
    async fn wait_for_room(&self, tag: &str) -> Result<(), HttpError> {
        let stop = async { drop(self.is_stopping.subscribe().wait_for(|&is_stopping| is_stopping).await) };
        tokio::select! {
            biased;
            () = self.congestion.wait(tag) => Ok(()),
            () = stop => Ok(()),
            () = tokio::time::sleep(self.params.timeout()) => {
                Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, "the buffer for this tag is full").closing())
            }
        }
    }

    async fn read(&self, body: Incoming) -> Result<Bytes, HttpError> {
        let limit = self.params.body_size_limit;
        let error = match read_body(body, limit.0).await {
            Ok(body) => return Ok(body.into()),
            Err(BodyError::TooLarge) => {
                HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over body_size_limit ({limit})"))
            }
            Err(BodyError::Broken) => HttpError::bad_request("the body is truncated, or its chunks are malformed"),
        };
        Err(error.closing())
    }

    async fn decompress(&self, head: &Parts, body: Bytes) -> Result<(Bytes, Option<MutexGuard<'_, ()>>), HttpError> {
        let Some(encoding) = ContentEncoding::of(head) else { return Ok((body, None)) };
        let limit = self.params.decompression_size_limit;
        if let Some(small) = encoding.decompress(&body, limit.0.min(LARGE_BODY as u64))? {
            return Ok((small, None));
        }
        let guard = self.decompression.lock().await;
        let decompressed = on_blocking_pool(move || encoding.decompress(&body, limit.0)).await?;
        let reason = format!("the decompressed body is over decompression_size_limit ({limit})");
        Ok((decompressed.ok_or_else(|| HttpError::bad_request(reason).closing())?, Some(guard)))
    }

    async fn decode(&self, tag: Tag, head: &Arc<Parts>, body: Bytes, peer: IpAddr) -> Result<RequestEvents, HttpError> {
        let added = added::fields(&self.params, head, peer);
        let head = Arc::clone(head);
        let mut decoder = Arc::clone(&self.decoder).lock_owned().await;
        let is_large = body.len() > LARGE_BODY;
        let decode = move || decoder.decode(tag, &head, body, added.as_deref());
        if is_large { on_blocking_pool(decode).await } else { decode() }
    }

    fn emit(&self, RequestEvents { mut parsed, invalid, first_error }: RequestEvents) -> Claim {
        let (receipt, claim) = Receipt::issue(Guarantee::Buffered);
        let mut pressure = Pressure::default();
        let tag = Arc::clone(&parsed.tag);
        if let Some(flaw) = first_error {
            // A failure to keep the invalid input must not make the client send the valid events again.
            let batch = Batch { tag: Arc::clone(&tag), entries: invalid, receipt: receipt.split_forgiving().0 };
            self.rejects.reject(batch, &flaw, &mut pressure);
        }
        self.dead_letters.keep(&mut parsed.bad_input, (&tag, None), &receipt, &mut pressure);
        parsed.emit(&*self.emitter, receipt, &mut pressure);
        self.congestion.note(&tag, pressure);
        claim
    }
}

fn forbidden() -> HttpError {
    HttpError::new(StatusCode::FORBIDDEN, "cors_allow_origins does not allow this request").closing()
}

async fn on_blocking_pool<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, HttpError> + Send + 'static,
) -> Result<T, HttpError> {
    spawn_blocking(work).await.map_err(|error| HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
}
