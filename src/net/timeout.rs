//! Detects a peer that is silent for too long or has disconnected.

use std::io;
use std::time::Duration;

/// Fails with "`what` within 10s" if the step takes longer than `limit`.
pub async fn within<T>(limit: Duration, what: &str, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let timed_out = |_| io::Error::new(io::ErrorKind::TimedOut, format!("{what} within {limit:?}"));
    tokio::time::timeout(limit, step).await.map_err(timed_out)?
}

/// Whether the error only says that the peer has closed or reset the connection.
pub fn is_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe)
}
