//! Sends a request through hyper-util's pool, and reads the response within a timeout and a size limit.

use std::error::Error as _;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper_util::client::legacy::{self, connect::capture_connection};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::sync::Notify;

use super::connector::{HttpConnector, WasUsed, root_cause};
use super::message::{Error, Request, Response};
use super::options::{Options, OptionsError};
use super::origin::Origin;
use super::proxy::ProxyRules;
use super::upload::Upload;
use crate::net::tls;

const MAX_IDLE_CONNECTIONS_PER_HOST: usize = 64;
/// Less than the minute after which load balancers commonly drop an idle connection.
const MAX_IDLE_TIME: Duration = Duration::from_secs(50);
/// Limits a response's head, and how much of a request is queued beyond the kernel's buffer.
const MAX_BUFFER: usize = 128 << 10;
const USER_AGENT: &str = concat!("tailfwd/", env!("CARGO_PKG_VERSION"));

type Pool = legacy::Client<HttpConnector, Upload>;

/// An HTTP/1.1 client with a pool of connections. Every step has a timeout, and a response has a size limit. Redirects
/// are returned and never followed, so a request goes only to the host in its URL.
pub struct Client {
    proxies: Arc<ProxyRules>,
    direct: (HttpConnector, Pool),
    proxied: (HttpConnector, Pool),
    read_timeout: Duration,
    max_response_bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum BodyMode {
    Whole,
    Streamed,
}

/// A failed attempt to send a request.
struct Failure {
    error: Error,
    /// The connection had been used before, and ended before a response began.
    was_stale: bool,
}

impl Client {
    /// Reads the certificate files and the proxy variables, and opens no connection. Each new connection uses the
    /// current content of the files, so renewed certificates need no restart.
    pub fn new(options: Options) -> Result<Self, OptionsError> {
        let proxies = Arc::new(ProxyRules::new(&options, |name| std::env::var(name).ok())?);
        let direct = HttpConnector {
            tls: tls::Connector::new(options.tls).map_err(OptionsError::Tls)?,
            proxies: None,
            connect_timeout: options.connect_timeout,
            // The request's own timeout must expire first, or a stalled connection would count as a stale one.
            write_timeout: options.read_timeout.saturating_mul(2),
        };
        let proxied = HttpConnector { proxies: Some(proxies.clone()), ..direct.clone() };
        let with_pool = |connector: HttpConnector| (connector.clone(), pool(connector, options.keep_alive));
        Ok(Self {
            proxies,
            direct: with_pool(direct),
            proxied: with_pool(proxied),
            read_timeout: options.read_timeout,
            max_response_bytes: options.max_response_bytes,
        })
    }

    /// Sends a request, and reads its response. If a reused connection closes before a response begins, the request
    /// is sent once more on a new connection, so the server may see it twice. No other failure is retried.
    /// Cancelling the call closes its connection.
    pub async fn send(&self, request: Request) -> Result<Response, Error> {
        Ok(self.exchange(request, BodyMode::Whole).await?.0)
    }

    /// As `send`, but the body of a 2xx response is returned unread, and has no timeout or size limit.
    pub(crate) async fn open(&self, request: Request) -> Result<(Response, Option<Incoming>), Error> {
        self.exchange(request, BodyMode::Streamed).await
    }

    async fn exchange(&self, request: Request, mode: BodyMode) -> Result<(Response, Option<Incoming>), Error> {
        let mut request = request.0;
        let origin = Origin::of(request.uri()).map_err(Error::invalid)?;
        // This removes any credentials from the URL, which a proxy would otherwise see.
        let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
        *request.uri_mut() = format!("{origin}{}{query}", request.uri().path()).parse().map_err(Error::invalid)?;

        let proxy = self.proxies.choose(&origin).await.map_err(Error::Connect)?;
        let headers = request.headers_mut();
        // hyper sets the length from the body.
        headers.remove(header::CONTENT_LENGTH);
        headers.remove(header::TRANSFER_ENCODING);
        headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
        headers.entry(header::ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        if let Some(authorization) = proxy.filter(|_| !origin.is_https).and_then(|proxy| proxy.authorization.clone()) {
            headers.insert(header::PROXY_AUTHORIZATION, authorization);
        }

        let (connector, shared_pool) = if proxy.is_some() { &self.proxied } else { &self.direct };
        let result = match self.attempt(shared_pool, request.clone(), mode).await {
            // The pool's other connections may be stale too.
            Err(Failure { was_stale: true, .. }) => self.attempt(&pool(connector.clone(), false), request, mode).await,
            result => result,
        };
        result.map_err(|failure| failure.error)
    }

    /// Only sending restarts the read timeout, so a response that trickles in cannot last for ever.
    async fn attempt(
        &self,
        pool: &Pool,
        request: hyper::Request<Bytes>,
        mode: BodyMode,
    ) -> Result<(Response, Option<Incoming>), Failure> {
        let progress = Arc::new(Notify::new());
        let mut request = Upload::of(request, progress.clone()).map_err(Failure::exchange)?;
        let mut connection = capture_connection(&mut request);
        let mut response = pin!(async {
            let response = pool.request(request).await?;
            self.read(response, mode).await.map_err(|error| Failure::exchange(io::Error::other(root_cause(&error))))
        });
        // The connector has its own timeouts.
        tokio::select! {
            biased;
            response = &mut response => return response,
            () = async { drop(connection.wait_for_connection_metadata().await) } => {}
        }
        loop {
            tokio::select! {
                biased;
                response = &mut response => return response,
                () = progress.notified() => {}
                () = tokio::time::sleep(self.read_timeout) => {
                    let message = format!("no whole response within {:?}", self.read_timeout);
                    return Err(Failure::exchange(io::Error::new(io::ErrorKind::TimedOut, message)));
                }
            }
        }
    }

    async fn read(
        &self,
        response: hyper::Response<Incoming>,
        mode: BodyMode,
    ) -> hyper::Result<(Response, Option<Incoming>)> {
        let (mut head, mut incoming) = response.into_parts();
        if let Some(WasUsed(flag)) = head.extensions.remove() {
            flag.store(true, Ordering::Relaxed);
        }
        let mut body = Vec::new();
        if mode == BodyMode::Streamed && head.status.is_success() {
            return Ok((Response { head, body, is_truncated: false }, Some(incoming)));
        }
        while body.len() <= self.max_response_bytes
            && let Some(frame) = incoming.frame().await
        {
            body.extend_from_slice(&frame?.into_data().unwrap_or_default());
        }
        let is_truncated = body.len() > self.max_response_bytes;
        body.truncate(self.max_response_bytes);
        Ok((Response { head, body, is_truncated }, None))
    }
}

fn pool(connector: HttpConnector, keep_alive: bool) -> Pool {
    legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(MAX_IDLE_TIME)
        .pool_max_idle_per_host(if keep_alive { MAX_IDLE_CONNECTIONS_PER_HOST } else { 0 })
        .http1_title_case_headers(true)
        .http1_max_buf_size(MAX_BUFFER)
        .build(connector)
}

impl Failure {
    fn exchange(error: io::Error) -> Self {
        Self { error: Error::Exchange(error), was_stale: false }
    }
}

impl From<legacy::Error> for Failure {
    fn from(error: legacy::Error) -> Self {
        let cause = io::Error::other(root_cause(&error));
        if error.is_connect() {
            return Self { error: Error::Connect(cause), was_stale: false };
        }
        let mut extras = hyper::http::Extensions::new();
        error.connect_info().inspect(|connection| connection.get_extras(&mut extras));
        let was_used = extras.get().is_some_and(|WasUsed(flag)| flag.load(Ordering::Relaxed));
        let is_garbled = error.source().and_then(|source| source.downcast_ref()).is_some_and(hyper::Error::is_parse);
        Self { error: Error::Exchange(cause), was_stale: was_used && !is_garbled }
    }
}
