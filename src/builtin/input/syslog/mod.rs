//! The `syslog` input: builds it for the transport that the configuration chooses.

#[cfg(test)]
mod fuzz;
mod message;
mod params;

use self::message::SyslogMessages;
pub use self::params::Params;
use self::params::{FrameType, Protocol};
use super::socket::{
    self, Datagrams, Listener, MessageProcessor, SenderLookup, StreamFraming, Streams, TransportSection,
};
use crate::config;
use crate::net::Listen;
use crate::net::tls::Acceptor;
use crate::plugin::{Flat, Input, Plugin, Setup, Tags};

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "syslog";
    const FLAT: &'static [Flat] = &[Flat::Parse, Flat::Shared(&["delimiter"])];

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        setup.describe(|plugin| {
            plugin.cannot_replay = true;
            plugin.tags = Some(Tags::Suffixed);
        });
        let section = setup.section();
        let TransportSection { protocol, receive_buffer_size } =
            TransportSection::read(section, &["udp", "tcp", "tls"])?;
        let is_udp = self.protocol_type.map_or(protocol == "udp", |chosen| chosen == Protocol::Udp);
        let conflict = if self.include_source_host && self.source_address_key.is_some() {
            Some(("include_source_host", "`source_address_key`"))
        } else if self.resolve_hostname == Some(false) && self.source_hostname_key.is_some() {
            Some(("resolve_hostname", "`source_hostname_key`"))
        } else if self.send_keepalive_packet && is_udp {
            Some(("send_keepalive_packet", "UDP"))
        } else {
            (protocol == "tls" && is_udp).then_some(("protocol_type", "<transport tls>"))
        };
        if let Some((key, other)) = conflict {
            let value = section.get(key).unwrap_or_default();
            return Err(section.error_at(key, format!("`{key} {value}` cannot be used with {other}")));
        }

        let address_key =
            self.include_source_host.then(|| self.source_host_key.clone()).or(self.source_address_key.clone());
        let messages = SyslogMessages::new(&self, address_key.as_deref(), setup)?;
        let senders = SenderLookup::new(address_key, self.source_hostname_key);
        let processor = MessageProcessor::new(&self.tag, messages, senders, setup)?;
        if is_udp {
            let listen =
                socket::listen_udp(setup, self.bind, self.port, self.message_length_limit, receive_buffer_size);
            return Ok(Datagrams { listen, removes_newline: true, processor }.into_input());
        }
        let listen = socket::listen(setup, &self.bind, self.port, self.max_connections, self.stall_timeout.0);
        let streams = Streams {
            listen: Listen { tls: if protocol == "tls" { Acceptor::from_section(section)? } else { None }, ..listen },
            framing: match self.frame_type {
                FrameType::Traditional => socket::delimited(section, &self.delimiter)?,
                FrameType::OctetCount => StreamFraming::OctetCounted,
            },
            max_length: self.message_length_limit.max(socket::stream_message_limit()).0 as usize,
            clients: None,
            processor,
        };
        Ok(streams.into_input())
    }
}
