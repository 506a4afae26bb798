//! An accepted socket, and the ways to free its descriptor without losing data while the connection waits.

use std::io;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::slots::Slot;
use crate::event::Block;
use crate::net::spill_buffer::SpillBuffer;
use crate::net::stream::Stream;

/// A connection counts as waiting after this long. Shorter waits are usually for a CPU.
const SHORT_WAIT: Duration = Duration::from_millis(100);
/// More than the kernels of both hosts hold, so that the close of a sender which has finished is reached.
const MAX_READ_AHEAD: usize = 12 << 20;
const READ_AHEAD_SIZE: usize = 32 << 10;
const READ_AHEAD_IDLE_TIMEOUT: Duration = Duration::from_millis(10);
/// tailfwd's forward output half-closes after up to 3 s without an ack. It takes a close after that, or a reset within
/// 1 s, as a sign that the server never sends acks. So a reset waits until the peer has been silent for this long.
const SILENCE_AFTER_CLOSE: Duration = Duration::from_millis(1500);
const SILENCE_WHILE_OPEN: Duration = Duration::from_secs(4);

/// What a waiting connection does when its listener runs short of connections or descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    /// It stops waiting.
    Interrupt,
    /// It takes the rest of its data off the socket, closes the socket once the sender has closed, and waits on. It
    /// stops waiting only if the sender has closed and there is no room for the data.
    Park,
    /// It is reset, and stops waiting. For a sender that resends whatever is not acknowledged.
    Reset,
}

pub struct AcceptedSocket {
    pub stream: Stream,
    pub slot: Slot,
    read_ahead: Option<Box<ReadAhead>>,
}

/// Bytes that were taken off the socket, and that the input has not read yet.
struct ReadAhead {
    bytes: SpillBuffer,
    position: usize,
    /// The error that followed the bytes.
    error: Option<io::Error>,
}

impl AcceptedSocket {
    pub fn new(stream: Stream, slot: Slot) -> Self {
        Self { stream, slot, read_ahead: None }
    }

    /// Returns when the eviction ends the wait. May be cancelled and called again.
    pub async fn wait_until_evicted(&mut self, eviction: Eviction) {
        if !self.slot.is_waiting() && !self.slot.is_parked() {
            sleep(SHORT_WAIT).await;
            self.slot.set_waiting(true);
        }
        while !self.slot.is_parked() {
            self.slot.eviction().await;
            match eviction {
                Eviction::Interrupt => return,
                Eviction::Park if self.slot.slots.can_park() => Box::pin(self.park()).await,
                Eviction::Park if self.stream.has_peer_closed() => return,
                Eviction::Reset if self.time_until_reset().is_zero() => return self.reset(),
                Eviction::Park | Eviction::Reset => {}
            }
        }
        std::future::pending().await
    }

    /// Closes the socket so that a sender which has half-closed does not conclude that its data was taken.
    pub async fn abort(&mut self) {
        if self.stream.has_peer_closed() {
            sleep(self.time_until_reset()).await;
            return self.reset();
        }
        self.stream.close();
        self.slot.release_socket();
    }

    fn time_until_reset(&self) -> Duration {
        let needed = if self.stream.has_peer_closed() { SILENCE_AFTER_CLOSE } else { SILENCE_WHILE_OPEN };
        self.stream.silence().map_or(Duration::ZERO, |silence| needed.saturating_sub(silence))
    }

    fn reset(&mut self) {
        self.stream.reset();
        self.slot.release_socket();
    }

    /// Reads what has arrived, and closes the socket if its end is reached.
    async fn park(&mut self) {
        if self.stream.is_quiet() {
            return;
        }
        let slots = self.slot.slots.clone();
        let budget = &slots.budget;
        let new = || Box::new(ReadAhead { bytes: SpillBuffer::new(budget), position: 0, error: None });
        let ahead = self.read_ahead.get_or_insert_with(new);
        while ahead.bytes.length() < MAX_READ_AHEAD && slots.can_park() {
            let arrival = std::future::poll_fn(|context| {
                let mut block = Block::with_capacity(READ_AHEAD_SIZE);
                self.stream.poll_read(context, &mut block).map_ok(|_| block)
            });
            let Ok(arrived) = timeout(READ_AHEAD_IDLE_TIMEOUT, arrival).await else { return };
            match arrived {
                Ok(block) if !block.is_empty() => ahead.bytes.push(block),
                end => {
                    ahead.error = end.err();
                    self.read_ahead.take_if(|ahead| ahead.bytes.length() == 0 && ahead.error.is_none());
                    self.stream.close();
                    return self.slot.release_socket();
                }
            }
            if ahead.bytes.should_spill() {
                budget.run_blocking(|| ahead.bytes.spill()).await;
            }
        }
    }

    pub fn has_read_ahead(&self) -> bool {
        self.read_ahead.is_some()
    }

    /// Appends bytes that were read ahead, as far as `buffer` has room. Returns false if there are none.
    pub async fn take_read_ahead(&mut self, buffer: &mut Block) -> io::Result<bool> {
        let Some(ahead) = &mut self.read_ahead else { return Ok(false) };
        let range = ahead.position..ahead.bytes.length().min(ahead.position + buffer.capacity() - buffer.len());
        if range.is_empty() {
            return self.read_ahead.take().and_then(|ahead| ahead.error).map_or(Ok(false), Err);
        }
        let read = || ahead.bytes.read(range.clone());
        let block = if ahead.bytes.is_spooled() { self.slot.slots.budget.run_blocking(read).await } else { read() }?;
        buffer.extend_from_slice(&block);
        ahead.position = range.end;
        Ok(true)
    }
}
