//! Reads from and writes to one accepted connection, within its timeouts and its share of the listener's memory.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::AsyncReadExt;

use super::eviction::{AcceptedSocket, Eviction};
use super::shutdown::{SHUTDOWN_BYTES, SHUTDOWN_IDLE_TIMEOUT, SHUTDOWN_READ_TIMEOUT, ShutdownSignal};
use super::slots::Slot;
use crate::event::Block;
use crate::net::read_budget::{BudgetShare, SMALLEST_READ};
use crate::net::spill_buffer::SpillBuffer;
use crate::net::stream::Stream;
use crate::net::timeout::within;

/// The size of the first read after an idle period: enough to route a message, and cheap to keep under backpressure.
const FIRST_READ_SIZE: usize = SMALLEST_READ;
const READ_SIZE: usize = 256 << 10;
/// An idle connection with at most this many unprocessed bytes shrinks its read buffer to fit them.
const SHRINK_THRESHOLD: usize = 16 << 10;
/// A read buffer that has grown larger is replaced by a small one once its message is processed.
const LARGE_BUFFER: usize = 4 << 20;

/// How `Connection::wait` has ended.
pub enum Waited<T> {
    Ready(T),
    Shutdown,
    Evicted,
}

/// A client, as an input sees it.
pub struct Connection {
    pub peer: SocketAddr,
    socket: AcceptedSocket,
    timeout: Duration,
    shutdown: ShutdownSignal,
    share: BudgetShare,
    read_since_shutdown: usize,
    /// The count of `read_since_shutdown` at which reading ends, once that count is known.
    shutdown_read_limit: Option<usize>,
}

impl Connection {
    pub(super) fn new(
        peer: SocketAddr,
        stream: Stream,
        timeout: Duration,
        shutdown: ShutdownSignal,
        slot: Slot,
    ) -> Self {
        let share = slot.slots.budget.share();
        let socket = AcceptedSocket::new(stream, slot);
        Self { peer, socket, timeout, shutdown, share, read_since_shutdown: 0, shutdown_read_limit: None }
    }

    /// Appends the next bytes to `buffer`, which holds the start of an unfinished message or nothing. Returns false
    /// once no more will come, and fails with `UnexpectedEof` if the peer closes cleanly in the middle of a message.
    /// May be cancelled and called again.
    ///
    /// `buffer` shrinks while the connection is idle.
    pub async fn read(&mut self, buffer: &mut Block) -> io::Result<bool> {
        self.read_holding(buffer, 0).await
    }

    /// Like `read`, for a caller that keeps `held` bytes of the unfinished message outside `buffer`.
    pub async fn read_holding(&mut self, buffer: &mut Block, held: usize) -> io::Result<bool> {
        self.read_after(buffer, held, 0, held == 0).await
    }

    /// Like `read`, for a caller that has moved the start of the unfinished message to `start`.
    pub async fn read_rest(&mut self, buffer: &mut Block, start: &SpillBuffer) -> io::Result<bool> {
        self.read_after(buffer, 0, start.memory(), false).await
    }

    /// Appends up to `limit` bytes that have already arrived, for a caller that spools them at once. The next `read`
    /// finds the end of a connection that has failed.
    pub fn read_arrived(&mut self, buffer: &mut Block, limit: usize) {
        let limit = limit.min(READ_SIZE);
        if limit > 0 && !self.socket.has_read_ahead() && !self.is_shutting_down() {
            buffer.make_room(limit);
            (&mut self.socket.stream).take(limit as u64).read_buf(&mut **buffer).now_or_never();
        }
    }

    /// Of the unfinished message's bytes outside `buffer`, the budget has yet to count `held`, and has counted `counted`.
    async fn read_after(
        &mut self,
        buffer: &mut Block,
        held: usize,
        counted: usize,
        is_whole: bool,
    ) -> io::Result<bool> {
        self.socket.slot.set_waiting(false);
        self.share.memory.set(held + buffer.capacity());
        self.shutdown.unless_stopped(self.share.wait(held + counted + buffer.len())).await;
        if self.socket.has_read_ahead() {
            make_room(buffer, self.share.budget.read_limit());
            self.share.memory.set(held + buffer.capacity());
            if Box::pin(self.socket.take_read_ahead(buffer)).await? {
                return Ok(true);
            }
        }
        if !self.socket.slot.is_parked() && self.is_at_shutdown_read_limit() {
            return Ok(false);
        }
        let is_between_messages = is_whole && buffer.is_empty();
        let Self { socket, shutdown, timeout, share, .. } = self;
        let arrival = poll_fn(|context| {
            make_room(buffer, share.budget.read_limit());
            let polled = socket.stream.poll_read(context, buffer);
            if polled.is_pending() && buffer.len() <= SHRINK_THRESHOLD {
                *buffer = Block::copy_of(buffer);
            }
            share.memory.set(held + buffer.capacity());
            polled
        });
        let arrival = async {
            if is_between_messages {
                arrival.await
            } else {
                within(*timeout, "the rest of a message did not arrive", arrival).await
            }
        };
        let idle_timeout = if is_between_messages { SHUTDOWN_IDLE_TIMEOUT } else { SHUTDOWN_READ_TIMEOUT };
        let count = tokio::select! {
            biased;
            arrived = arrival => match arrived {
                // Many clients and health checks close this way.
                Err(error) if error.kind() == io::ErrorKind::ConnectionReset && is_between_messages => 0,
                arrived => arrived?,
            },
            () = shutdown.wait_and_linger(idle_timeout) => return Ok(false),
        };
        if count == 0 && !is_between_messages {
            return Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "the peer disconnected in the middle of a message",
            ));
        }
        self.read_since_shutdown += if self.shutdown.has_begun() { count } else { 0 };
        Ok(count > 0)
    }

    fn is_at_shutdown_read_limit(&mut self) -> bool {
        if self.shutdown_read_limit.is_none()
            && (self.read_since_shutdown > SHUTDOWN_BYTES || self.shutdown.is_older_than(SHUTDOWN_READ_TIMEOUT))
        {
            self.shutdown_read_limit =
                Some(self.read_since_shutdown + self.socket.stream.receive_queue_length().unwrap_or(0));
        }
        self.shutdown_read_limit.is_some_and(|shutdown_read_limit| self.read_since_shutdown >= shutdown_read_limit)
    }

    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.socket.slot.set_waiting(false);
        self.socket.stream.write(&mut [IoSlice::new(bytes)], self.timeout).await
    }

    /// Records the memory that the connection holds until its next read.
    pub fn set_held(&mut self, bytes: usize) {
        self.share.memory.set(bytes);
    }

    /// Waits for `until`, which is usually the end of backpressure. Returns `None` at shutdown. The connection may be
    /// parked.
    pub async fn pause<T>(&mut self, until: impl Future<Output = T>) -> Option<T> {
        // The caller accounts for what it has read since, and may have shrunk the buffer.
        self.share.memory.set(self.share.message_length);
        let mut until = std::pin::pin!(until);
        loop {
            match self.wait(&mut until, Eviction::Park).await {
                Waited::Ready(ready) => return Some(ready),
                Waited::Shutdown => return None,
                Waited::Evicted => {}
            }
        }
    }

    /// Like `pause`, with a choice of what happens when the listener needs the connection's slot.
    pub async fn wait<T>(&mut self, until: impl Future<Output = T>, eviction: Eviction) -> Waited<T> {
        let waited = tokio::select! {
            biased;
            ready = until => Waited::Ready(ready),
            () = self.shutdown.wait() => Waited::Shutdown,
            () = self.socket.wait_until_evicted(eviction) => return Waited::Evicted,
        };
        self.socket.slot.set_waiting(false);
        self.note_progress();
        waited
    }

    /// Extends the shutdown's deadline for a connection that is still emitting what it has received.
    pub fn note_progress(&self) {
        if self.is_shutting_down() {
            self.socket.slot.slots.note_progress();
        }
    }

    pub fn is_shutting_down(&self) -> bool {
        self.shutdown.has_begun()
    }

    /// Closes the socket to a sender that will get no further ack.
    pub async fn abort(&mut self) {
        self.socket.abort().await;
    }
}

fn make_room(buffer: &mut Block, read_limit: Option<usize>) {
    if buffer.capacity() == 0 {
        return buffer.reserve_exact(FIRST_READ_SIZE);
    }
    if let Some(read_limit) = read_limit {
        // A long message grows by a part of its length, which keeps the copying linear.
        let room = read_limit.max(buffer.len() / 4);
        if !(room / 2..=2 * room).contains(&(buffer.capacity() - buffer.len())) {
            let rest = std::mem::take(buffer);
            buffer.reserve_exact(rest.len() + room);
            buffer.extend_from_slice(&rest);
        }
        return;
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
    use crate::net::server::slots::Slots;

    #[tokio::test]
    async fn a_connection_whose_turn_comes_late_in_a_stop_reads_what_had_arrived_and_no_more() {
        let (mut client, socket) = tokio::net::UnixStream::pair().unwrap();
        client.write_all(&[7; 3 * FIRST_READ_SIZE]).await.unwrap();
        let stopped_at = watch::Sender::new(Some(Instant::now() - 2 * SHUTDOWN_READ_TIMEOUT));
        let mut connection = Connection::new(
            ([127, 0, 0, 1], 0).into(),
            socket.into(),
            SHUTDOWN_READ_TIMEOUT,
            ShutdownSignal(stopped_at.subscribe()),
            Slots::new(1, ReadBudget::separate()).occupy(),
        );
        let mut buffer = Block::default();
        while buffer.len() < 3 * FIRST_READ_SIZE {
            assert!(connection.read(&mut buffer).await.unwrap());
        }
        client.write_all(b"late").await.unwrap();
        assert!(!connection.read(&mut buffer).await.unwrap());
    }
}
