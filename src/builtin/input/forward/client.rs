//! How a connection waits for permission to emit, and what it does if it is evicted or the agent stops meanwhile.

use std::io;

use futures_util::future::poll_immediate;

use super::reader::MessageReader;
use super::receiver::{ForwardReceiver, Peer};
use crate::builtin::input::admission::Admitted;
use crate::event::Tag;
use crate::net::{Connection, Eviction, Waited};

/// A connection, with its sender and its unfinished message.
pub struct Client {
    pub connection: Connection,
    pub reader: MessageReader,
    pub peer: Peer,
}

/// What happens to waiting messages if their connection is evicted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retention {
    /// They ask for acks and none of their events is emitted, so they are dropped and will be resent.
    Drop,
    /// They ask for acks, and dropping them would duplicate the events that are emitted. Only the socket is closed.
    Finish,
    /// Their sender counts them as delivered.
    Keep,
}

impl Retention {
    pub fn of(will_be_resent: bool, has_begun: bool) -> Self {
        match (will_be_resent, has_begun) {
            (true, false) => Self::Drop,
            (true, true) => Self::Finish,
            (false, _) => Self::Keep,
        }
    }
}

impl Client {
    /// Waits for `until`, while the messages hold `held()` bytes. Returns `None` if they can wait no longer and must be
    /// emitted regardless of backpressure, and fails if they are to be dropped.
    pub async fn wait<T>(
        &mut self,
        until: impl Future<Output = T>,
        retention: Retention,
        held: impl FnOnce() -> usize,
    ) -> io::Result<Option<T>> {
        let mut until = Box::pin(until);
        if let Some(ready) = poll_immediate(&mut until).await {
            self.connection.note_progress();
            return Ok(Some(ready));
        }
        self.connection.set_held(held() + self.reader.shrink());
        let eviction = if retention == Retention::Keep { Eviction::Park } else { Eviction::Reset };
        while !self.peer.has_closed_without_room {
            match (self.connection.wait(&mut until, eviction).await, retention) {
                (Waited::Ready(ready), _) => return Ok(Some(ready)),
                (Waited::Shutdown, _) => break,
                (Waited::Evicted, Retention::Keep) => self.peer.has_closed_without_room = true,
                (Waited::Evicted, Retention::Finish) => self.peer.detector.note_disconnected(),
                (Waited::Evicted, Retention::Drop) => {
                    return Err(io::Error::other(
                        "too many connections wait for full buffers, so its sender must resend",
                    ));
                }
            }
        }
        Ok(None)
    }

    pub async fn admit(
        &mut self,
        receiver: &ForwardReceiver,
        (tag, bytes): (&Tag, usize),
        retention: Retention,
        held: impl FnOnce() -> usize,
    ) -> io::Result<Admitted> {
        if let Some(admitted) = self.wait(receiver.admission.admit(tag, bytes), retention, held).await? {
            return Ok(admitted);
        }
        let _turn = Box::pin(receiver.wait_for_memory()).await;
        self.connection.note_progress();
        Ok(Box::pin(receiver.admission.admit_despite_backpressure(tag, bytes)).await)
    }
}
