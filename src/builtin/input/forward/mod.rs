//! The `forward` input: its parameters, and its sockets.

mod resends;
mod security;
mod session;
#[cfg(test)]
mod tests;
pub mod unix;

use std::num::NonZeroUsize;
use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use self::resends::Resends;
use self::security::{Security, SecurityParams};
use super::congestion::Congestion;
use crate::builtin::input::socket::{BACKLOG, cannot_listen, max_connections};
use crate::config::{self, Seconds, Size};
use crate::event::Tag;
use crate::net::forward::{DEFAULT_PORT, HEARTBEAT};
use crate::net::tls::Acceptor;
use crate::net::{self, Connection, Listen, Server};
use crate::plugin::{DeadLetters, Emitter, Flat, Input, Plugin, Setup, StartError};

/// Receives events from Fluentd, Fluent Bit, logging libraries and tailfwd over the forward protocol.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Params {
    /// The port for events (TCP) and heartbeats (UDP).
    port: u16,
    /// The address to listen on.
    bind: String,
    /// Replaces the tag of every event.
    tag: Option<String>,
    /// Goes before the tag of every event, with a dot.
    add_tag_prefix: Option<String>,
    /// A field to set to the sender's address.
    source_address_key: Option<String>,
    /// A field to set to the sender's host name, from a reverse lookup.
    source_hostname_key: Option<String>,
    /// Must not be false together with `source_hostname_key`. Names are looked up only for that field.
    resolve_hostname: Option<bool>,
    /// A larger message is dropped with a warning, and is not acknowledged.
    chunk_size_limit: Size,
    /// A larger message is taken with a warning.
    chunk_size_warn_limit: Option<Size>,
    /// A compressed message that unpacks to more costs its connection.
    decompression_size_limit: Size,
    /// Close each connection after its first message.
    deny_keepalive: bool,
    /// How many connections the kernel holds until they are accepted.
    backlog: u32,
    /// How many connections are served at once. Further ones wait. Not in Fluentd.
    max_connections: NonZeroUsize,
    /// A sender that stalls this long inside a message, or takes no ack, loses its connection. Not in Fluentd.
    stall_timeout: Seconds,
    /// Clients must prove that they know a key, and perhaps a password.
    security: Option<SecurityParams>,
    /// Has no effect: an invalid event always becomes a dead letter.
    #[serde(rename = "skip_invalid_event")]
    _skip_invalid_event: Option<bool>,
    /// Has no effect: TCP keepalive is always on.
    #[serde(rename = "send_keepalive_packet")]
    _send_keepalive_packet: Option<bool>,
    /// Has no effect: connections are closed in order, not reset.
    #[serde(rename = "linger_timeout")]
    _linger_timeout: Option<Seconds>,
    /// Has no effect.
    #[serde(rename = "blocking_timeout")]
    _blocking_timeout: Option<Seconds>,
}

impl Default for Params {
    fn default() -> Self {
        Self {
            port: DEFAULT_PORT,
            bind: "0.0.0.0".into(),
            tag: None,
            add_tag_prefix: None,
            source_address_key: None,
            source_hostname_key: None,
            resolve_hostname: None,
            chunk_size_limit: Size::mib(512),
            chunk_size_warn_limit: None,
            decompression_size_limit: Size::mib(256),
            deny_keepalive: false,
            backlog: BACKLOG,
            max_connections: max_connections(),
            stall_timeout: Seconds::new(60),
            security: None,
            _skip_invalid_event: None,
            _send_keepalive_packet: None,
            _linger_timeout: None,
            _blocking_timeout: None,
        }
    }
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "forward";
    const FLAT: &'static [Flat] = &[];

    fn build(mut self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let section = setup.section;
        let security = self.security.take().zip(section.child("security"));
        let security = security.map(|(params, section)| Security::new(params, section)).transpose()?;
        let tls = Acceptor::from_section(section)?;
        for (key, value) in [("tag", &self.tag), ("add_tag_prefix", &self.add_tag_prefix)] {
            if value.as_deref() == Some("") {
                return Err(section.error_at(key, format!("`{key}` must not be empty")));
            }
        }
        if self.source_hostname_key.is_some() && self.resolve_hostname == Some(false) {
            return Err(section.error_at("resolve_hostname", "`source_hostname_key` needs `resolve_hostname true`"));
        }
        let (max_connections, patience, sockets) = (self.max_connections.get(), self.stall_timeout.0, setup.sockets());
        let (bind, port, backlog) = (self.bind.clone(), self.port, self.backlog);
        let listen = Listen { bind, port, backlog, max_connections, patience, tls, sockets };
        let receiver = Receiver::new(self, security, setup.emitter()?, setup.dead_letters());
        Ok(Box::new(Forward { receiver: Arc::new(receiver), listen, server: Server::default() }))
    }
}

/// What the connections of one input share.
struct Receiver {
    params: Params,
    emitter: Emitter,
    dead_letters: DeadLetters,
    security: Option<Security>,
    congestion: Congestion,
    resends: Resends,
}

impl Receiver {
    fn new(params: Params, security: Option<Security>, emitter: Emitter, dead_letters: DeadLetters) -> Self {
        Self { params, emitter, dead_letters, security, congestion: Congestion::default(), resends: Resends::default() }
    }

    /// The tag under which a sender's events are routed.
    fn tag_for(&self, sent: &[u8]) -> Tag {
        let tag = self.params.tag.as_deref().map_or_else(|| String::from_utf8_lossy(sent), Into::into);
        match &self.params.add_tag_prefix {
            Some(prefix) => format!("{prefix}.{tag}").into(),
            None => tag.into(),
        }
    }
}

/// A sender may leave without waiting for a reply. What it sent before that is still to be read.
async fn reply(connection: &mut Connection, bytes: &[u8]) -> std::io::Result<()> {
    connection.write(bytes).await.or_else(|error| if net::is_hang_up(&error) { Ok(()) } else { Err(error) })
}

struct Forward {
    receiver: Arc<Receiver>,
    listen: Listen,
    server: Server,
}

#[async_trait]
impl Input for Forward {
    async fn check_free(&mut self) -> Result<(), StartError> {
        let params = &self.receiver.params;
        self.listen.check_free().await.map_err(cannot_listen(&params.bind, params.port))
    }

    async fn start(&mut self) -> Result<(), StartError> {
        let params @ Params { bind, port, .. } = &self.receiver.params;
        if let Some(security) = &self.receiver.security {
            security.resolve_hosts().await?;
        }
        let receiver = Arc::clone(&self.receiver);
        let serve = move |connection| session::serve(Arc::clone(&receiver), connection);
        let listening = self.server.listen_tcp(&self.listen, serve).await;
        let address = listening.map_err(cannot_listen(&params.bind, params.port))?;
        if let Err(error) = self.server.listen_udp(address, HEARTBEAT.len(), |_, _| Some(HEARTBEAT)).await {
            tracing::warn!(port, bind, "cannot answer UDP heartbeats: {error}");
        }
        tracing::info!(port = address.port(), bind, "listening port");
        Ok(())
    }

    fn is_listener(&self) -> bool {
        true
    }

    async fn stop(&mut self) {
        std::mem::take(&mut self.server).stop().await;
    }
}
