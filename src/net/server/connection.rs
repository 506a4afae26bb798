//! Reads from and writes to one accepted connection, within its timeouts and its share of the listener's memory.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::time::Duration;

use super::shutdown::{SHUTDOWN_BYTES, SHUTDOWN_READING, SHUTDOWN_SILENCE, ShutdownSignal};
use crate::event::Block;
use crate::net::read_budget::BudgetShare;
use crate::net::stream::Stream;
use crate::net::timeout::within;

/// After a pause only this much is read: enough to see where a message goes, and little to hold if it must wait.
const FIRST_READ_SIZE: usize = 4 << 10;
const READ_SIZE: usize = 256 << 10;
/// A connection that waits with no more than this gives its read buffer back.
const SMALL_REST: usize = 16 << 10;
/// A read buffer that has grown beyond this is given up once its message is done.
const LARGE_BUFFER: usize = 4 << 20;
/// A connection that is paused for longer gives up its turn, since others may feed a buffer that has room.
const SHORT_PAUSE: Duration = Duration::from_millis(500);

/// A client, as an input sees it.
pub struct Connection {
    pub peer: SocketAddr,
    stream: Stream,
    timeout: Duration,
    stop: ShutdownSignal,
    share: BudgetShare,
    read_since_stop: usize,
    /// The count of `read_since_stop` at which reading ends, once that count is known.
    last_byte: Option<usize>,
}

impl Connection {
    pub(super) fn new(
        peer: SocketAddr,
        stream: Stream,
        timeout: Duration,
        stop: ShutdownSignal,
        share: BudgetShare,
    ) -> Self {
        Self { peer, stream, timeout, stop, share, read_since_stop: 0, last_byte: None }
    }

    /// Appends the next bytes to `buffer`, which holds the start of an unfinished message or nothing. Returns false
    /// once no more will come, and fails with `UnexpectedEof` if the peer closes in order inside a message. May be
    /// cancelled and called again.
    ///
    /// A large buffer is borrowed only while there is something to put into it.
    pub async fn read(&mut self, buffer: &mut Block) -> io::Result<bool> {
        self.read_holding(buffer, 0).await
    }

    /// As `read`, for a caller that keeps `held` bytes of the unfinished message outside `buffer`.
    pub async fn read_holding(&mut self, buffer: &mut Block, held: usize) -> io::Result<bool> {
        if self.has_read_last_byte() {
            return Ok(false);
        }
        self.share.hold(held + buffer.len());
        self.stop.unless_stopped(self.share.wait()).await;
        let is_between_messages = held == 0 && buffer.is_empty();
        let Self { stream, stop, timeout, share, .. } = self;
        let arrival = poll_fn(|context| {
            make_room(buffer, share.read_limit());
            let polled = stream.poll_read(context, buffer);
            if polled.is_pending() && buffer.len() <= SMALL_REST {
                *buffer = Block::copy_of(buffer);
            }
            polled
        });
        let arrival = async {
            if is_between_messages {
                arrival.await
            } else {
                within(*timeout, "a message did not continue", arrival).await
            }
        };
        let silence = if is_between_messages { SHUTDOWN_SILENCE } else { SHUTDOWN_READING };
        let count = tokio::select! {
            biased;
            arrived = arrival => match arrived {
                // Many clients and health checks close this way.
                Err(error) if error.kind() == io::ErrorKind::ConnectionReset && is_between_messages => 0,
                arrived => arrived?,
            },
            () = stop.wait_and_linger(silence) => return Ok(false),
        };
        if count == 0 && !is_between_messages {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the peer left in the middle of a message"));
        }
        self.read_since_stop += if self.stop.has_begun() { count } else { 0 };
        Ok(count > 0)
    }

    fn has_read_last_byte(&mut self) -> bool {
        if self.last_byte.is_none()
            && (self.read_since_stop > SHUTDOWN_BYTES || self.stop.is_older_than(SHUTDOWN_READING))
        {
            self.last_byte = Some(self.read_since_stop + self.stream.receive_queue_length().unwrap_or(0));
        }
        self.last_byte.is_some_and(|last_byte| self.read_since_stop >= last_byte)
    }

    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write(&mut [IoSlice::new(bytes)], self.timeout).await
    }

    /// Waits for room in a buffer or the like, but not beyond a shutdown.
    pub async fn pause(&mut self, until: impl Future<Output = ()>) {
        let mut until = std::pin::pin!(self.stop.unless_stopped(until));
        if tokio::time::timeout(SHORT_PAUSE, &mut until).await.is_err() {
            self.share.give_up_turn();
            until.await;
        }
    }
}

fn make_room(buffer: &mut Block, read_limit: Option<usize>) {
    if buffer.capacity() == 0 {
        return buffer.reserve_exact(FIRST_READ_SIZE);
    }
    if let Some(read_limit) = read_limit {
        return buffer.reserve_exact(read_limit);
    }
    if !(READ_SIZE..=LARGE_BUFFER.max(4 * buffer.len())).contains(&buffer.capacity()) {
        let rest = std::mem::replace(buffer, Block::with_capacity(READ_SIZE));
        buffer.extend_from_slice(&rest);
    }
    buffer.reserve(FIRST_READ_SIZE);
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use tokio::sync::watch;
    use tokio::time::Instant;

    use super::*;
    use crate::net::read_budget::ReadBudget;

    #[tokio::test]
    async fn a_connection_whose_turn_comes_late_in_a_stop_reads_what_had_arrived_and_no_more() {
        let (mut client, socket) = tokio::net::UnixStream::pair().unwrap();
        client.write_all(&[7; 3 * FIRST_READ_SIZE]).await.unwrap();
        let stopped_at = watch::Sender::new(Some(Instant::now() - 2 * SHUTDOWN_READING));
        let mut connection = Connection::new(
            ([127, 0, 0, 1], 0).into(),
            socket.into(),
            SHUTDOWN_READING,
            ShutdownSignal(stopped_at.subscribe()),
            ReadBudget::new(1 << 20).share(),
        );
        let mut buffer = Block::default();
        while buffer.len() < 3 * FIRST_READ_SIZE {
            assert!(connection.read(&mut buffer).await.unwrap());
        }
        client.write_all(b"late").await.unwrap();
        assert!(!connection.read(&mut buffer).await.unwrap());
    }
}
