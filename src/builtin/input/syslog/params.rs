//! The parameters of the `syslog` input.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::builtin::input::socket;
use crate::config::{Seconds, Size};

/// Receives syslog messages over UDP, or over TCP or TLS as `<transport>` says. The parser is `syslog`, unless a
/// `<parse>` section names another one, which then gets the text after the priority.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The prefix of the tag. The facility and the severity follow, as in `system.mail.info`.
    pub tag: String,
    /// The port to listen on.
    #[serde(default = "socket::port::<5140>")]
    pub port: u16,
    /// The address to listen on.
    #[serde(default = "socket::any_address")]
    pub bind: String,
    /// The old way to choose the transport.
    pub protocol_type: Option<Protocol>,
    /// How messages are separated on a connection: by the `delimiter`, or by a length before each (RFC 6587).
    #[serde(default)]
    pub frame_type: FrameType,
    /// The text that ends each message in `traditional` framing.
    #[serde(default = "socket::newline")]
    pub delimiter: String,
    /// A longer datagram is truncated to this length, and counted. Over TCP or TLS the limit is this or 16 MiB,
    /// whichever is larger.
    #[serde(default = "socket::datagram_limit")]
    pub message_length_limit: Size,
    /// Emits a message that does not parse in the field `unmatched_line`, with the tag `TAG.unmatched`.
    #[serde(default)]
    pub emit_unmatched_lines: bool,
    /// A field to set to the name of the severity. Its old name is `priority_key`.
    #[serde(alias = "priority_key")]
    pub severity_key: Option<String>,
    /// A field to set to the name of the facility.
    pub facility_key: Option<String>,
    /// A field to set to the sender's address.
    pub source_address_key: Option<String>,
    /// A field to set to the sender's host name, from a reverse lookup.
    pub source_hostname_key: Option<String>,
    /// Must not be false if `source_hostname_key` is set. Host names are looked up only for that field.
    pub resolve_hostname: Option<bool>,
    /// The old way to add the sender's address, as the field `source_host_key`.
    #[serde(default)]
    pub include_source_host: bool,
    /// The field for `include_source_host`.
    #[serde(default = "source_host_key")]
    pub source_host_key: String,
    /// Accepts a message that has no priority, and gives it the `default_priority`.
    #[serde(default)]
    pub allow_without_priority: bool,
    /// The priority for `allow_without_priority`. 13 is `user.notice`.
    #[serde(default = "default_priority")]
    pub default_priority: u8,
    /// The maximum number of concurrent connections. Further clients wait. Not in Fluentd.
    #[serde(default = "socket::max_connections")]
    pub max_connections: NonZeroUsize,
    /// A connection is closed if its sender stalls this long in the middle of a message. Not in Fluentd.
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

fn source_host_key() -> String {
    "source_host".into()
}

fn default_priority() -> u8 {
    13
}
