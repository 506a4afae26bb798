//! The `tcp` input.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Deserialize;

use super::socket::{
    self, Listener, MessageProcessor, PlainMessages, SecurityParams, SenderLookup, Streams, TransportSection,
};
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
    #[serde(default = "socket::port::<5170>")]
    port: u16,
    /// The address to listen on.
    #[serde(default = "socket::any_address")]
    bind: String,
    /// The text that ends each message.
    #[serde(default = "socket::newline")]
    delimiter: String,
    /// A longer message becomes a dead letter.
    #[serde(default = "socket::stream_message_limit")]
    message_length_limit: Size,
    /// A field to set to the sender's address.
    source_address_key: Option<String>,
    /// A field to set to the sender's host name, from a reverse lookup.
    source_hostname_key: Option<String>,
    /// The old name of `source_hostname_key`.
    source_host_key: Option<String>,
    /// Restricts which hosts may connect.
    security: Option<SecurityParams>,
    /// The maximum number of concurrent connections. Further clients wait. Not in Fluentd.
    #[serde(default = "socket::max_connections")]
    max_connections: NonZeroUsize,
    /// A connection is closed if its sender stalls this long in the middle of a message. Not in Fluentd.
    #[serde(default = "socket::stall_timeout")]
    stall_timeout: Seconds,
    /// Has no effect: TCP keepalive is always on.
    #[serde(rename = "send_keepalive_packet")]
    _send_keepalive_packet: Option<bool>,
    /// Has no effect.
    #[serde(rename = "blocking_timeout")]
    _blocking_timeout: Option<Seconds>,
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "tcp";
    const FLAT: &'static [Flat] = &[Flat::Parse, Flat::Shared(&["delimiter"])];

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        setup.describe(|plugin| plugin.cannot_replay = true);
        let section = setup.section();
        TransportSection::read(section, &["tcp", "tls"])?;
        let senders = SenderLookup::new(self.source_address_key, self.source_hostname_key.or(self.source_host_key));
        let security = self.security.zip(section.child("security"));
        let listen = socket::listen(setup, &self.bind, self.port, self.max_connections, self.stall_timeout.0);
        let streams = Streams {
            listen: Listen { tls: Acceptor::from_section(section)?, ..listen },
            framing: socket::delimited(section, &self.delimiter)?,
            max_length: self.message_length_limit.0 as usize,
            clients: security.map(|(params, section)| params.clients(section)).transpose()?,
            processor: MessageProcessor::new(&self.tag, PlainMessages::read(setup)?, senders, setup)?,
        };
        Ok(streams.into_input())
    }
}
