//! The parameters of the `syslog` input.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::builtin::input::socket;
use crate::config::{Seconds, Size};

/// Receives syslog messages over UDP or, with `<transport tcp>` or `<transport tls>`, over connections. The parser is
/// `syslog` unless a `<parse>` section names another, which gets what follows the priority.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The start of the tag. The facility and the severity follow, as in `system.mail.info`.
    pub tag: String,
    /// The port to listen on.
    #[serde(default = "port")]
    pub port: u16,
    /// The address to listen on.
    #[serde(default = "socket::any_address")]
    pub bind: String,
    /// The old way to choose the transport.
    pub protocol_type: Option<Protocol>,
    /// How messages are told apart on a connection: by the `delimiter`, or by a length before each (RFC 6587).
    #[serde(default)]
    pub frame_type: FrameType,
    /// What ends a message in `traditional` framing.
    #[serde(default = "socket::newline")]
    pub delimiter: String,
    /// A longer datagram is cut to this length, and counted. On a connection the limit is this or 16 MiB, whichever is
    /// larger.
    #[serde(default = "message_length_limit")]
    pub message_length_limit: Size,
    /// Pass a message that does not parse on as `unmatched_line`, under `TAG.unmatched`.
    #[serde(default)]
    pub emit_unmatched_lines: bool,
    /// A field to set to the name of the severity.
    #[serde(alias = "priority_key")]
    pub severity_key: Option<String>,
    /// A field to set to the name of the facility.
    pub facility_key: Option<String>,
    /// A field to set to the sender's address.
    pub source_address_key: Option<String>,
    /// A field to set to the sender's host name, from a reverse lookup.
    pub source_hostname_key: Option<String>,
    /// Must not be false together with `source_hostname_key`. Names are looked up only for that field.
    pub resolve_hostname: Option<bool>,
    /// The old way to add the sender's address, as the field `source_host_key`.
    #[serde(default)]
    pub include_source_host: bool,
    /// The field for `include_source_host`.
    #[serde(default = "source_host_key")]
    pub source_host_key: String,
    /// Take a message that has no priority, and give it the `default_priority`.
    #[serde(default)]
    pub allow_without_priority: bool,
    /// The priority for `allow_without_priority`. 13 is `user.notice`.
    #[serde(default = "default_priority")]
    pub default_priority: u8,
    /// How many connections are served at once. Further ones wait. Not in Fluentd.
    #[serde(default = "socket::max_connections")]
    pub max_connections: NonZeroUsize,
    /// A sender that stalls this long inside a message loses its connection. Not in Fluentd.
    #[serde(default = "socket::stall_timeout")]
    pub stall_timeout: Seconds,
    /// Must not be true over UDP. TCP keepalive is always on.
    #[serde(default)]
    pub send_keepalive_packet: bool,
    /// Has no effect.
    #[serde(rename = "blocking_timeout")]
    _blocking_timeout: Option<Seconds>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    Udp,
    Tcp,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FrameType {
    #[default]
    Traditional,
    OctetCount,
}

fn port() -> u16 {
    5140
}

fn message_length_limit() -> Size {
    Size::kib(64)
}

fn source_host_key() -> String {
    "source_host".into()
}

fn default_priority() -> u8 {
    13
}
