//! The `udp` input.

use schemars::JsonSchema;
use serde::Deserialize;

use super::socket::{self, Datagrams, Intake, Plain, Senders, Transport};
use crate::config::{self, Seconds, Size};
use crate::net::ListenUdp;
use crate::plugin::{Input, Plugin, Setup};

/// Parses each UDP datagram as its `<parse>` section says. Events whose buffer is full become dead letters.
/// `tag_key` in an `<extract>` section takes the tag from the record.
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
    /// A longer datagram is cut to this length, and counted.
    #[serde(default = "message_length_limit")]
    message_length_limit: Size,
    /// The old name of `message_length_limit`.
    body_size_limit: Option<Size>,
    /// Take one line end off each datagram.
    #[serde(default = "remove_newline")]
    remove_newline: bool,
    /// How much the kernel queues for the socket. May stand in `<transport udp>` too. By default 4 MiB are asked for.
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

fn port() -> u16 {
    5160
}

fn message_length_limit() -> Size {
    Size::kib(64)
}

fn remove_newline() -> bool {
    true
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "udp";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let transport = Transport::read(setup.section, &["udp"])?;
        let senders = Senders::new(self.source_address_key, self.source_hostname_key.or(self.source_host_key));
        let listen = ListenUdp {
            bind: self.bind,
            port: self.port,
            max_length: self.body_size_limit.unwrap_or(self.message_length_limit).0 as usize,
            receive_buffer_size: self.receive_buffer_size.map(|size| size.0 as usize).or(transport.receive_buffer_size),
            sockets: setup.sockets(),
        };
        let intake = Intake::new(&self.tag, Plain::read(setup)?, senders, setup)?;
        Ok(Datagrams { listen, removes_newline: self.remove_newline, intake }.into_input())
    }
}
