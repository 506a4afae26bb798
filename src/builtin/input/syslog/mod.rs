//! The `syslog` input: builds it for the transport that the configuration chooses.

#[cfg(test)]
mod fuzz;
mod message;
mod params;

use self::message::Messages;
pub use self::params::Params;
use self::params::{FrameType, Protocol};
use super::socket::{self, Datagrams, Framing, Intake, Senders, Streams, Transport};
use crate::config;
use crate::net::tls::Acceptor;
use crate::net::{Listen, ListenUdp};
use crate::plugin::{Flat, Input, Plugin, Setup};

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
