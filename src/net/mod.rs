//! Sockets: the server layer under every listening input, and the client side. Every wait for a peer has a deadline.

mod allowance;
pub mod bucket;
mod endpoint;
pub mod forward;
pub mod http;
#[cfg(feature = "kafka")]
pub mod kafka;
mod network;
mod server;
mod stream;
pub mod tls;

use std::io;
use std::time::Duration;

pub use endpoint::{Endpoint, Lookup, host_name_of, resolve};
pub use network::parse_network;
pub use server::{Burst, Connection, Inbox, Listen, ListenUdp, ListenUnix, Server, Sockets};
pub use stream::Stream;

/// Fails with "`what` within 10s" if the step takes longer than `limit`.
pub async fn within<T>(limit: Duration, what: &str, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let timed_out = |_| io::Error::new(io::ErrorKind::TimedOut, format!("{what} within {limit:?}"));
    tokio::time::timeout(limit, step).await.map_err(timed_out)?
}

/// Whether the error only says that the peer has closed or reset the connection.
pub fn is_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe)
}
