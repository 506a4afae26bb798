//! The `udp` input.

use schemars::JsonSchema;
use serde::Deserialize;

use super::socket::{self, Datagrams, Listener, MessageProcessor, PlainMessages, SenderLookup, TransportSection};
use crate::builtin::defaults;
use crate::config::{self, Seconds, Size};
use crate::plugin::{Input, Plugin, Setup};

/// Parses each UDP datagram as its `<parse>` section says. Events whose buffer is full become dead letters.
/// `tag_key` in an `<extract>` section takes the tag from the record.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The tag of the events.
    tag: String,
    /// The port to listen on.
    #[serde(default = "socket::port::<5160>")]
    port: u16,
    /// The address to listen on.
    #[serde(default = "socket::any_address")]
    bind: String,
    /// A longer datagram is truncated to this length, and counted.
    #[serde(default = "socket::datagram_limit")]
    message_length_limit: Size,
    /// The old name of `message_length_limit`.
    body_size_limit: Option<Size>,
    /// Removes one trailing line end from each datagram.
    #[serde(default = "defaults::yes")]
    remove_newline: bool,
    /// The size of the socket's receive buffer. May also be set in `<transport udp>`. By default 4 MiB are requested.
    receive_buffer_size: Option<Size>,
    /// A field to set to the sender's address.
    source_address_key: Option<String>,
    /// A field to set to the sender's host name, from a reverse lookup.
    source_hostname_key: Option<String>,
    /// The old name of `source_hostname_key`.
    source_host_key: Option<String>,
    /// Has no effect.
    #[serde(rename = "blocking_timeout")]
    _blocking_timeout: Option<Seconds>,
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "udp";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        setup.describe(|plugin| plugin.cannot_replay = true);
        let transport = TransportSection::read(setup.section(), &["udp"])?;
        let senders = SenderLookup::new(self.source_address_key, self.source_hostname_key.or(self.source_host_key));
        let limit = self.body_size_limit.unwrap_or(self.message_length_limit);
        let buffer_size = self.receive_buffer_size.or(transport.receive_buffer_size);
        let listen = socket::listen_udp(setup, self.bind, self.port, limit, buffer_size);
        let processor = MessageProcessor::new(&self.tag, PlainMessages::read(setup)?, senders, setup)?;
        Ok(Datagrams { listen, removes_newline: self.remove_newline, processor }.into_input())
    }
}
