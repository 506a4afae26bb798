//! The parts that listening inputs share, mainly `tcp`, `udp` and `syslog`: sockets, framing and parsing.

mod clients;
mod datagrams;
pub(super) mod framing;
mod listener;
mod plain;
mod processor;
mod reparse;
mod sample_reader;
mod sender;
mod streams;
#[cfg(test)]
mod tests;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

pub use clients::{Clients, SecurityParams};
pub use datagrams::Datagrams;
pub use framing::StreamFraming;
pub use listener::{Listener, cannot_listen};
pub use plain::PlainMessages;
pub use processor::{Interpret, Message, MessageProcessor};
pub use sender::{SenderFields, SenderLookup};
pub use streams::Streams;

use crate::config::{self, Seconds, SectionReader, Size};
use crate::net::{Listen, ListenUdp, ReadBudget};
use crate::plugin::{Need, Setup};

pub const BACKLOG: u32 = 4096;

pub fn port<const PORT: u16>() -> u16 {
    PORT
}

pub fn stream_message_limit() -> Size {
    Size::mib(16)
}

pub fn datagram_limit() -> Size {
    Size::kib(64)
}

pub fn any_address() -> String {
    "0.0.0.0".into()
}

pub fn newline() -> String {
    "\n".into()
}

pub fn max_connections() -> NonZeroUsize {
    const { NonZeroUsize::new(10_000).unwrap() }
}

pub fn stall_timeout() -> Seconds {
    Seconds::new(60)
}

/// The options for a TCP socket without TLS, and with the default backlog.
pub fn listen(setup: &Setup<'_>, bind: &str, port: u16, connections: NonZeroUsize, timeout: Duration) -> Listen {
    setup.describe(|plugin| plugin.needs.push(Need::Port(port)));
    let sockets = setup.sockets();
    let max_connections = connections.get();
    Listen {
        bind: bind.into(),
        port,
        backlog: BACKLOG,
        max_connections,
        timeout,
        tls: None,
        sockets,
        budget: read_budget(setup),
    }
}

/// A listener's part of the agent's memory, spool space and descriptors.
pub fn read_budget(setup: &Setup<'_>) -> Arc<ReadBudget> {
    let environment = setup.environment();
    ReadBudget::new(setup.memory_account(), Some(environment.spooler()), &environment.resources)
}

pub fn listen_udp(setup: &Setup<'_>, bind: String, port: u16, limit: Size, buffer_size: Option<Size>) -> ListenUdp {
    setup.describe(|plugin| plugin.needs.push(Need::Port(port)));
    let max_length = limit.0 as usize;
    let receive_buffer_size = buffer_size.map(|size| size.0 as usize);
    ListenUdp { bind, port, max_length, receive_buffer_size, sockets: setup.sockets(), counters: setup.counters() }
}

/// The framing of a `delimiter` parameter.
pub fn delimited(section: SectionReader<'_>, delimiter: &str) -> Result<StreamFraming, config::Error> {
    match delimiter {
        "" => Err(section.error_at("delimiter", "`delimiter` must not be empty")),
        _ => Ok(StreamFraming::delimited(delimiter)),
    }
}

/// The `<transport>` section, without its TLS parameters.
pub struct TransportSection {
    pub protocol: &'static str,
    pub receive_buffer_size: Option<Size>,
}

impl TransportSection {
    /// The first of `protocols` is the default.
    pub fn read(section: SectionReader<'_>, protocols: &[&'static str]) -> Result<Self, config::Error> {
        let Some(transport) = section.child("transport") else {
            return Ok(Self { protocol: protocols[0], receive_buffer_size: None });
        };
        let is_named = |name: &&&str| transport.arg.is_empty() || transport.arg.eq_ignore_ascii_case(name);
        let unknown = || transport.error(format!("the transport of this input must be {}", protocols.join(" or ")));
        let protocol = protocols.iter().find(is_named).ok_or_else(unknown)?;
        transport.get("linger_timeout");
        Ok(Self { protocol, receive_buffer_size: transport.value("receive_buffer_size")? })
    }
}
