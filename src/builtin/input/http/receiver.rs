//! Answers one request: waits for room, reads the body, emits its events, and says yes once they are in their buffers.

use std::net::IpAddr;
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, EXPECT};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use tokio::sync::{Mutex, MutexGuard, watch};

use super::cors::Cors;
use super::decoder::{Decoder, Haul};
use super::payload::{Packing, Payload};
use super::refusal::Refusal;
use super::{Params, added};
use crate::builtin::input::congestion::Congestion;
use crate::config;
use crate::event::{Batch, Claim, Guarantee, Outcome, Receipt, Tag};
use crate::metrics::{excerpt, spawn_blocking, warn_throttled};
use crate::net::http::server::{BodyError, Request, Response, closing, read_body, response};
use crate::plugin::{DeadLetters, Emitter, Pressure, Setup};

/// Work on more than this leaves the runtime's threads, so that other connections go on.
const LARGE_BODY: usize = 1 << 20;
/// What the events of one request may take, unless the limits on its body ask for more.
const EVENTS_SIZE: usize = 512 << 20;
const TEXT: &str = "text/plain";
const ONE_PIXEL: &[u8] = b"GIF89a\x01\0\x01\0\x80\xff\0\xff\xff\xff\0\0\0,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";

/// What the connections of one input share.
pub struct Receiver {
    params: Params,
    cors: Cors,
    decoder: Arc<Mutex<Decoder>>,
    /// Held while a body that has unpacked to a large size is in memory, so that there is only one.
    unpacking: Mutex<()>,
    emitter: Emitter,
    rejects: Emitter,
    dead_letters: DeadLetters,
    congestion: Congestion,
    is_stopping: watch::Sender<bool>,
}

impl Receiver {
    pub fn new(params: Params, setup: &Setup<'_>) -> Result<Self, config::Error> {
        let largest_body = params.body_size_limit.0.max(params.decompression_size_limit.0) as usize;
        Ok(Self {
            cors: Cors::new(&params, setup.section)?,
            decoder: Arc::new(Mutex::new(Decoder::new(setup, largest_body.saturating_mul(2).max(EVENTS_SIZE))?)),
            unpacking: Mutex::default(),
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
        let mut response = answered.unwrap_or_else(|refusal| self.refuse(refusal, &head, peer));
        self.cors.grant(&head.headers, response.headers_mut());
        response
    }

    fn preflight(&self, head: &Parts) -> Result<Response, Refusal> {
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
    fn refuse(&self, Refusal { status, reason, is_final }: Refusal, head: &Parts, peer: IpAddr) -> Response {
        if self.params.dump_error_log {
            let (port, path) = (self.params.port, excerpt(head.uri.path().as_bytes()));
            warn_throttled!((port, peer, status); port, %peer, path, status = status.as_u16(), "refused a request: {reason}");
        }
        let response = response(status, TEXT, format!("{status}\n{reason}\n"));
        if is_final { closing(response) } else { response }
    }

    async fn take(&self, head: &Arc<Parts>, body: Incoming, peer: IpAddr) -> Result<(), Refusal> {
        if !self.cors.admits(&head.headers) {
            return Err(forbidden());
        }
        if head.headers.get(EXPECT).is_some_and(|expected| !expected.as_bytes().eq_ignore_ascii_case(b"100-continue")) {
            return Err(Refusal::new(StatusCode::EXPECTATION_FAILED, "only 100-continue can be expected").closing());
        }
        let tag = self.tag_for(head.uri.path());
        self.wait_for_room(&tag).await?;
        let body = self.read(body).await?;
        // Others may have filled the buffer while the body came in.
        self.wait_for_room(&tag).await?;
        let claim = {
            let (body, _turn) = self.unpack(head, body).await?;
            self.emit(self.decode(tag, head, body, peer).await?)
        };
        match claim.wait().await {
            Outcome::Settled => Ok(()),
            Outcome::Failed => Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "the events could not be buffered")),
        }
    }

    fn tag_for(&self, path: &str) -> Tag {
        let tag = path.strip_prefix('/').unwrap_or(path).trim_end_matches('/').replace('/', ".");
        match &self.params.add_tag_prefix {
            Some(prefix) => format!("{prefix}.{tag}").into(),
            None => tag.into(),
        }
    }

    /// The wait has an end, or clients that give up and try again would pile up.
    async fn wait_for_room(&self, tag: &str) -> Result<(), Refusal> {
        let stop = async { drop(self.is_stopping.subscribe().wait_for(|&is_stopping| is_stopping).await) };
        tokio::select! {
            biased;
            () = self.congestion.wait(tag) => Ok(()),
            () = stop => Ok(()),
            () = tokio::time::sleep(self.params.patience()) => {
                Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the buffer for this tag is full").closing())
            }
        }
    }

    async fn read(&self, body: Incoming) -> Result<Bytes, Refusal> {
        let limit = self.params.body_size_limit;
        let refusal = match read_body(body, limit.0).await {
            Ok(body) => return Ok(body.into()),
            Err(BodyError::TooLarge) => {
                Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format_args!("the body is over body_size_limit ({limit})"))
            }
            Err(BodyError::Broken) => Refusal::bad("the body breaks off, or its chunks are malformed"),
        };
        Err(refusal.closing())
    }

    async fn unpack(&self, head: &Parts, body: Bytes) -> Result<(Bytes, Option<MutexGuard<'_, ()>>), Refusal> {
        let Some(packing) = Packing::of(head) else { return Ok((body, None)) };
        let limit = self.params.decompression_size_limit;
        if let Some(small) = packing.unpack(&body, limit.0.min(LARGE_BODY as u64))? {
            return Ok((small, None));
        }
        let turn = self.unpacking.lock().await;
        let unpacked = off_the_runtime(move || packing.unpack(&body, limit.0)).await?.ok_or_else(|| {
            Refusal::bad(format_args!("the body unpacks to more than decompression_size_limit ({limit})")).closing()
        })?;
        Ok((unpacked, Some(turn)))
    }

    async fn decode(&self, tag: Tag, head: &Arc<Parts>, body: Bytes, peer: IpAddr) -> Result<Haul, Refusal> {
        let (added, head) = (added::fields(&self.params, head, peer), Arc::clone(head));
        let (mut decoder, is_large) = (Arc::clone(&self.decoder).lock_owned().await, body.len() > LARGE_BODY);
        let decode = move || decoder.decode(tag, &head, body, added.as_deref());
        if is_large { off_the_runtime(decode).await } else { decode() }
    }

    fn emit(&self, Haul { mut parsed, strays, flaw }: Haul) -> Claim {
        let ((receipt, claim), mut pressure) = (Receipt::issue(Guarantee::Buffered), Pressure::default());
        let tag = Arc::clone(&parsed.tag);
        if let Some(flaw) = flaw {
            // A failure here must not have the sound events sent again.
            let batch = Batch { tag: Arc::clone(&tag), entries: strays, receipt: receipt.split_forgiving().0 };
            self.rejects.reject(batch, &flaw, &mut pressure);
        }
        self.dead_letters.keep(&mut parsed.unusable, (&tag, None), &receipt, &mut pressure);
        parsed.emit(&*self.emitter, receipt, &mut pressure);
        if pressure.poll(Waker::noop()).is_pending() {
            self.congestion.note(tag, pressure);
        }
        claim
    }
}

fn forbidden() -> Refusal {
    Refusal::new(StatusCode::FORBIDDEN, "cors_allow_origins does not allow this request").closing()
}

async fn off_the_runtime<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    spawn_blocking(work).await.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
}
