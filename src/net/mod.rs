//! Sockets: the server layer under every listening input, and the client side. Every wait for a peer has a timeout.

#[cfg(feature = "s3")]
pub mod aws;
#[cfg(feature = "s3")]
pub mod bucket;
pub mod dns;
mod endpoint;
pub mod forward;
pub mod http;
#[cfg(feature = "kafka")]
pub mod kafka;
pub mod kubernetes;
mod network;
pub mod otlp;
mod read_budget;
mod server;
mod shared_spool;
#[cfg(feature = "s3")]
pub mod sigv4;
mod spill_buffer;
mod stream;
mod timeout;
pub mod tls;
mod token_file;

pub use endpoint::{Endpoint, Lookup, ReverseLookup, resolve};
pub use network::{parse_network, without_brackets};
pub use read_budget::ReadBudget;
pub use server::{Burst, Connection, Eviction, Inbox, Listen, ListenUdp, ListenUnix, Server, Sockets, Waited};
pub use spill_buffer::SpillBuffer;
pub use stream::Stream;
pub use timeout::{is_hang_up, within};
