//! The `http` input: its parameters, and its socket.

mod added;
mod cors;
mod decoder;
mod payload;
mod receiver;
#[cfg(test)]
mod tests;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hyper::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;

use self::receiver::Receiver;
use crate::builtin::input::socket::{BACKLOG, cannot_listen, max_connections};
use crate::config::{self, Seconds, Size};
use crate::net::tls::Acceptor;
use crate::net::{Connection, Listen, Server, http};
use crate::plugin::{Input, Plugin, Setup, StartError};

/// Receives events in HTTP requests. The path gives the tag, with a dot for each slash. The body is JSON, MessagePack,
/// lines of JSON, a form that holds one of them, or what a `<parse>` section reads. `<transport tls>` makes it HTTPS.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Params {
    /// The port to listen on.
    port: u16,
    /// The address to listen on.
    bind: String,
    /// A larger body is answered with 413.
    body_size_limit: Size,
    /// A gzip or deflate body that unpacks to more is answered with 400.
    decompression_size_limit: Size,
    /// A client that is silent this long, between requests or inside one, loses its connection. One second at least.
    keepalive_timeout: Seconds,
    /// Goes before the tag of every event, with a dot.
    add_tag_prefix: Option<String>,
    /// Adds each header to the records, such as `User-Agent` as `HTTP_USER_AGENT`.
    add_http_headers: bool,
    /// Adds each query parameter to the records, such as `page-id` as `QUERY_PAGE_ID`.
    add_query_params: bool,
    /// Adds `REMOTE_ADDR` to the records: the first address in `X-Forwarded-For`, or else the client's.
    add_remote_addr: bool,
    /// The origins whose pages may post, each with at most one `*`. A request without an `Origin` is always taken.
    cors_allow_origins: Option<Vec<String>>,
    /// Lets those pages send credentials. It needs origins other than `*`.
    cors_allow_credentials: bool,
    /// Answer with a GIF of one pixel.
    respond_with_empty_img: bool,
    /// Answer with 204 instead of 200.
    use_204_response: bool,
    /// Log a warning for requests that are refused.
    dump_error_log: bool,
    /// How many connections the kernel holds until they are accepted.
    backlog: u32,
    /// How many connections are served at once. Further ones wait. Not in Fluentd.
    max_connections: NonZeroUsize,
    /// Has no effect.
    #[serde(rename = "blocking_timeout")]
    _blocking_timeout: Option<Seconds>,
}

impl Default for Params {
    fn default() -> Self {
        Self {
            port: 9880,
            bind: "0.0.0.0".into(),
            body_size_limit: Size::mib(32),
            decompression_size_limit: Size::mib(256),
            keepalive_timeout: Seconds::new(10),
            add_tag_prefix: None,
            add_http_headers: false,
            add_query_params: false,
            add_remote_addr: false,
            cors_allow_origins: None,
            cors_allow_credentials: false,
            respond_with_empty_img: false,
            use_204_response: false,
            dump_error_log: true,
            backlog: BACKLOG,
            max_connections: max_connections(),
            _blocking_timeout: None,
        }
    }
}

impl Params {
    fn patience(&self) -> Duration {
        self.keepalive_timeout.0.max(Duration::from_secs(1))
    }
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "http";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let section = setup.section;
        if self.add_tag_prefix.as_deref() == Some("") {
            return Err(section.error_at("add_tag_prefix", "`add_tag_prefix` must not be empty"));
        }
        let listen = Listen {
            bind: self.bind.clone(),
            port: self.port,
            backlog: self.backlog,
            max_connections: self.max_connections.get(),
            patience: self.patience(),
            tls: Acceptor::from_section(section)?,
            sockets: setup.sockets(),
        };
        Ok(Box::new(Http { receiver: Arc::new(Receiver::new(self, setup)?), listen, server: Server::default() }))
    }
}

struct Http {
    receiver: Arc<Receiver>,
    listen: Listen,
    server: Server,
}

#[async_trait]
impl Input for Http {
    async fn check_free(&mut self) -> Result<(), StartError> {
        self.listen.check_free().await.map_err(cannot_listen(&self.listen.bind, self.listen.port))
    }

    async fn start(&mut self) -> Result<(), StartError> {
        let (receiver, keepalive) = (Arc::clone(&self.receiver), self.listen.patience);
        let serve = move |connection: Connection| {
            let (receiver, peer) = (Arc::clone(&receiver), connection.peer.ip());
            http::server::serve(connection, keepalive, move |request| Arc::clone(&receiver).answer(request, peer))
        };
        let address = self
            .server
            .listen_tcp(&self.listen, serve)
            .await
            .map_err(cannot_listen(&self.listen.bind, self.listen.port))?;
        tracing::info!(port = address.port(), bind = self.listen.bind, "listening port");
        Ok(())
    }

    fn is_listener(&self) -> bool {
        true
    }

    async fn stop(&mut self) {
        self.receiver.stop_waiting_for_room();
        std::mem::take(&mut self.server).stop().await;
    }
}

/// Why the events of a request are not taken.
struct Refusal {
    status: StatusCode,
    reason: String,
    /// The connection is closed as well.
    is_final: bool,
}

impl Refusal {
    fn new(status: StatusCode, reason: impl ToString) -> Self {
        Self { status, reason: reason.to_string(), is_final: false }
    }

    fn bad(reason: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    fn too_many_events(limit: usize) -> Self {
        let reason = format!("the events of one request take more than {}", Size(limit as u64));
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, reason)
    }

    fn closing(self) -> Self {
        Self { is_final: true, ..self }
    }
}
