//! The `syslog` input: its parameters, and the choice of its transport.

#[cfg(test)]
mod fuzz;
mod message;

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::message::Messages;
use super::socket::{self, Datagrams, Framing, Intake, Senders, Streams, Transport};
use crate::config::{self, Seconds, Size};
use crate::net::tls::Acceptor;
use crate::net::{Listen, ListenUdp};
use crate::plugin::{Flat, Input, Plugin, Setup};

/// Receives syslog messages over UDP or, with `<transport tcp>` or `<transport tls>`, over connections. The parser is
/// `syslog` unless a `<parse>` section names another, which gets what follows the priority.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The start of the tag. The facility and the severity follow, as in `system.mail.info`.
    tag: String,
    /// The port to listen on.
    #[serde(default = "port")]
    port: u16,
    /// The address to listen on.
    #[serde(default = "socket::any_address")]
    bind: String,
    /// The old way to choose the transport.
    protocol_type: Option<Protocol>,
    /// How messages are told apart on a connection: by the `delimiter`, or by a length before each (RFC 6587).
    #[serde(default)]
    frame_type: FrameType,
    /// What ends a message in `traditional` framing.
    #[serde(default = "socket::newline")]
    delimiter: String,
    /// A longer datagram is cut to this length, and counted. On a connection the limit is this or 16 MiB, whichever is
    /// larger.
    #[serde(default = "message_length_limit")]
    message_length_limit: Size,
    /// Pass a message that does not parse on as `unmatched_line`, under `TAG.unmatched`.
    #[serde(default)]
    emit_unmatched_lines: bool,
    /// A field to set to the name of the severity.
    #[serde(alias = "priority_key")]
    severity_key: Option<String>,
    /// A field to set to the name of the facility.
    facility_key: Option<String>,
    /// A field to set to the sender's address.
    source_address_key: Option<String>,
    /// A field to set to the sender's host name, from a reverse lookup.
    source_hostname_key: Option<String>,
    /// Must not be false together with `source_hostname_key`. Names are looked up only for that field.
    resolve_hostname: Option<bool>,
    /// The old way to add the sender's address, as the field `source_host_key`.
    #[serde(default)]
    include_source_host: bool,
    /// The field for `include_source_host`.
    #[serde(default = "source_host_key")]
    source_host_key: String,
    /// Take a message that has no priority, and give it the `default_priority`.
    #[serde(default)]
    allow_without_priority: bool,
    /// The priority for `allow_without_priority`. 13 is `user.notice`.
    #[serde(default = "default_priority")]
    default_priority: u8,
    /// How many connections are served at once. Further ones wait. Not in Fluentd.
    #[serde(default = "socket::max_connections")]
    max_connections: NonZeroUsize,
    /// A sender that stalls this long inside a message loses its connection. Not in Fluentd.
    #[serde(default = "socket::stall_timeout")]
    stall_timeout: Seconds,
    /// Must not be true over UDP. TCP keepalive is always on.
    #[serde(default)]
    send_keepalive_packet: bool,
    /// Has no effect.
    #[serde(rename = "blocking_timeout")]
    _blocking_timeout: Option<Seconds>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Protocol {
    Udp,
    Tcp,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum FrameType {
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

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "syslog";
    const FLAT: &'static [Flat] = &[Flat::Parse, Flat::Shared(&["delimiter"])];

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let section = setup.section;
        let Transport { protocol, receive_buffer_size } = Transport::read(section, &["udp", "tcp", "tls"])?;
        let is_udp = self.protocol_type.map_or(protocol == "udp", |chosen| chosen == Protocol::Udp);
        let conflicts = [
            (
                self.include_source_host && self.source_address_key.is_some(),
                "include_source_host",
                "`source_address_key`",
            ),
            (
                self.resolve_hostname == Some(false) && self.source_hostname_key.is_some(),
                "resolve_hostname",
                "`source_hostname_key`",
            ),
            (self.send_keepalive_packet && is_udp, "send_keepalive_packet", "UDP"),
            (protocol == "tls" && is_udp, "protocol_type", "<transport tls>"),
        ];
        if let Some((_, key, other)) = conflicts.into_iter().find(|(is_there, ..)| *is_there) {
            let value = section.get(key).unwrap_or_default();
            return Err(section.error_at(key, format!("`{key} {value}` does not go together with {other}")));
        }

        let address_key =
            self.include_source_host.then(|| self.source_host_key.clone()).or(self.source_address_key.clone());
        let messages = Messages::new(&self, address_key.as_deref(), setup)?;
        let intake = Intake::new(&self.tag, messages, Senders::new(address_key, self.source_hostname_key), setup)?;
        let (bind, port, max_length) = (self.bind, self.port, self.message_length_limit.0 as usize);
        if is_udp {
            let listen = ListenUdp { bind, port, max_length, receive_buffer_size, sockets: setup.sockets() };
            return Ok(Datagrams { listen, removes_newline: true, intake }.into_input());
        }
        let (max_connections, patience) = (self.max_connections.get(), self.stall_timeout.0);
        let tls = if protocol == "tls" { Acceptor::from_section(section)? } else { None };
        let streams = Streams {
            listen: Listen {
                bind,
                port,
                backlog: socket::BACKLOG,
                max_connections,
                patience,
                tls,
                sockets: setup.sockets(),
            },
            framing: match self.frame_type {
                FrameType::Traditional => socket::delimited(section, &self.delimiter)?,
                FrameType::OctetCount => Framing::OctetCounted,
            },
            max_length: max_length.max(socket::MAX_MESSAGE.0 as usize),
            clients: None,
            intake,
        };
        Ok(streams.into_input())
    }
}
