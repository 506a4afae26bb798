//! The `tcp` input.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Deserialize;

use super::socket::{self, Clients, Intake, Plain, Security, Senders, Streams, Transport};
use crate::config::{self, Seconds, Size};
use crate::net::Listen;
use crate::net::tls::Acceptor;
use crate::plugin::{Flat, Input, Plugin, Setup};

/// Reads delimited messages from TCP connections, and parses each as its `<parse>` section says. `<transport tls>`
/// turns TLS on, and `tag_key` in an `<extract>` section takes the tag from the record.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The tag of the events.
    tag: String,
    /// The port to listen on.
    #[serde(default = "port")]
    port: u16,
    /// The address to listen on.
    #[serde(default = "socket::any_address")]
    bind: String,
    /// What ends a message.
    #[serde(default = "socket::newline")]
    delimiter: String,
    /// A longer message becomes a dead letter.
    #[serde(default = "message_length_limit")]
    message_length_limit: Size,
    /// A field to set to the sender's address.
    source_address_key: Option<String>,
    /// A field to set to the sender's host name, from a reverse lookup.
    source_hostname_key: Option<String>,
    /// The old name of `source_hostname_key`.
    source_host_key: Option<String>,
    /// Lets only some hosts send.
    security: Option<Security>,
    /// How many connections are served at once. Further ones wait. Not in Fluentd.
    #[serde(default = "socket::max_connections")]
    max_connections: NonZeroUsize,
    /// A sender that stalls this long inside a message loses its connection. Not in Fluentd.
    #[serde(default = "socket::stall_timeout")]
    stall_timeout: Seconds,
    /// Has no effect: TCP keepalive is always on.
    #[serde(rename = "send_keepalive_packet")]
    _send_keepalive_packet: Option<bool>,
    /// Has no effect.
    #[serde(rename = "blocking_timeout")]
    _blocking_timeout: Option<Seconds>,
}

fn port() -> u16 {
    5170
}

fn message_length_limit() -> Size {
    socket::MAX_MESSAGE
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "tcp";
    const FLAT: &'static [Flat] = &[Flat::Parse, Flat::Shared(&["delimiter"])];

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let section = setup.section;
        Transport::read(section, &["tcp", "tls"])?;
        let senders = Senders::new(self.source_address_key, self.source_hostname_key.or(self.source_host_key));
        let clients =
            self.security.zip(section.child("security")).map(|(security, section)| Clients::new(security, section));
        let streams = Streams {
            listen: Listen {
                bind: self.bind,
                port: self.port,
                backlog: socket::BACKLOG,
                max_connections: self.max_connections.get(),
                patience: self.stall_timeout.0,
                tls: Acceptor::from_section(section)?,
                sockets: setup.sockets(),
            },
            framing: socket::delimited(section, &self.delimiter)?,
            max_length: self.message_length_limit.0 as usize,
            clients: clients.transpose()?,
            intake: Intake::new(&self.tag, Plain::read(setup)?, senders, setup)?,
        };
        Ok(streams.into_input())
    }
}
