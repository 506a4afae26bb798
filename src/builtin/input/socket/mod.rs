//! What the `tcp`, `udp` and `syslog` inputs share: from a socket to messages, and from messages to batches.

mod clients;
mod datagrams;
pub(super) mod framing;
mod intake;
mod plain;
mod sender;
mod streams;
#[cfg(test)]
mod tests;

use std::io;
use std::num::NonZeroUsize;

pub use clients::{Clients, Security};
pub use datagrams::Datagrams;
pub use framing::Framing;
pub use intake::{Intake, Interpret};
pub use plain::Plain;
pub use sender::{Sender, Senders};
pub use streams::Streams;

use crate::config::{self, Seconds, Section, Size};
use crate::plugin::StartError;

pub const BACKLOG: u32 = 4096;
pub const MAX_MESSAGE: Size = Size::mib(16);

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

/// The framing of a `delimiter` parameter.
pub fn delimited(section: &Section, delimiter: &str) -> Result<Framing, config::Error> {
    match delimiter {
        "" => Err(section.error_at("delimiter", "`delimiter` must not be empty")),
        _ => Ok(Framing::delimited(delimiter)),
    }
}

/// The `<transport>` section, apart from what it says about TLS.
pub struct Transport {
    pub protocol: &'static str,
    pub receive_buffer_size: Option<usize>,
}

impl Transport {
    /// The first of `protocols` is the default.
    pub fn read(section: &Section, protocols: &[&'static str]) -> Result<Self, config::Error> {
        let Some(transport) = section.child("transport") else {
            return Ok(Self { protocol: protocols[0], receive_buffer_size: None });
        };
        let is_named = |name: &&&str| transport.arg.is_empty() || transport.arg.eq_ignore_ascii_case(name);
        let unknown = || transport.error(format!("the transport of this input must be {}", protocols.join(" or ")));
        let protocol = protocols.iter().find(is_named).ok_or_else(unknown)?;
        transport.get("linger_timeout");
        let receive_buffer_size = transport.value::<Size>("receive_buffer_size")?.map(|size| size.0 as usize);
        Ok(Self { protocol, receive_buffer_size })
    }
}

/// Takes one line end off, as Ruby's `chomp` does.
pub fn chomp(bytes: &[u8]) -> &[u8] {
    let bytes = bytes.strip_suffix(b"\n").unwrap_or(bytes);
    bytes.strip_suffix(b"\r").unwrap_or(bytes)
}

pub fn cannot_listen(bind: &str, port: u16) -> impl FnOnce(io::Error) -> StartError {
    move |error| StartError::cannot(format_args!("listen on {bind}:{port}"), error)
}
