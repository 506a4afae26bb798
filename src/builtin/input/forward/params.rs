//! The parameters of the `forward` input.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;

use super::security::SecurityParams;
use crate::builtin::input::socket::{BACKLOG, max_connections};
use crate::config::{Seconds, Size};
use crate::net::forward::DEFAULT_PORT;

/// Receives events from Fluentd, Fluent Bit, logging libraries and tailfwd over the forward protocol.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// The port for events (TCP) and heartbeats (UDP).
    #[default(DEFAULT_PORT)]
    pub port: u16,
    /// The address to listen on.
    #[default("0.0.0.0")]
    pub bind: String,
    /// Replaces the tag of every event.
    pub tag: Option<String>,
    /// A prefix for the tag of every event. A dot separates the two.
    pub add_tag_prefix: Option<String>,
    /// A field to set to the sender's address.
    pub source_address_key: Option<String>,
    /// A field to set to the sender's host name, from a reverse lookup.
    pub source_hostname_key: Option<String>,
    /// Must not be false if `source_hostname_key` is set. Host names are looked up only for that field.
    pub resolve_hostname: Option<bool>,
    /// A larger message is dropped with a warning, and is not acknowledged.
    #[default(Size::mib(512))]
    pub chunk_size_limit: Size,
    /// A larger message is accepted with a warning.
    pub chunk_size_warn_limit: Option<Size>,
    /// A connection is closed if it sends a message that is larger than this after decompression.
    #[default(Size::mib(256))]
    pub decompression_size_limit: Size,
    /// Closes each connection after its first message.
    pub deny_keepalive: bool,
    /// The length of the kernel's queue of connections that are not accepted yet.
    #[default(BACKLOG)]
    pub backlog: u32,
    /// The maximum number of concurrent connections, apart from those that wait for a full buffer. Further clients
    /// wait. Not in Fluentd.
    #[default(max_connections())]
    pub max_connections: NonZeroUsize,
    /// A connection is closed if its sender stalls this long in a message or in reading an ack. Not in Fluentd.
    #[default(Seconds::new(60))]
    pub stall_timeout: Seconds,
    /// Makes clients authenticate with a shared key, and optionally with a user name and password.
    pub security: Option<SecurityParams>,
    /// Has no effect: an invalid event always becomes a dead letter.
    #[serde(rename = "skip_invalid_event")]
    pub _skip_invalid_event: Option<bool>,
    /// Has no effect: TCP keepalive is always on.
    #[serde(rename = "send_keepalive_packet")]
    pub _send_keepalive_packet: Option<bool>,
    /// Has no effect: connections are closed normally, not reset.
    #[serde(rename = "linger_timeout")]
    pub _linger_timeout: Option<Seconds>,
    /// Has no effect.
    #[serde(rename = "blocking_timeout")]
    pub _blocking_timeout: Option<Seconds>,
}
