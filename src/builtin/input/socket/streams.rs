//! An input that reads messages from TCP or TLS connections. A full buffer pauses the connections that feed it.

use std::io;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::framing::{Framer, StreamFrame};
use super::{Clients, Listener, MessageProcessor, SenderFields, StreamFraming, cannot_listen};
use crate::event::{Block, EventTime, Text};
use crate::metrics::{Count, excerpt, warn_throttled};
use crate::net::{Connection, Listen, Server};
use crate::plugin::{BadInput, BadInputKind, StartError};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// The size of a read buffer that is not worth shrinking.
const SMALL_BUFFER: usize = 16 << 10;

pub struct Streams {
    pub listen: Listen,
    pub framing: StreamFraming,
    pub max_length: usize,
    /// The addresses that may send. `None` allows all.
    pub clients: Option<Clients>,
    pub processor: MessageProcessor,
}

impl Streams {
    async fn serve(self: Arc<Self>, mut connection: Connection) -> io::Result<()> {
        let peer = connection.peer.ip();
        if self.clients.as_ref().is_some_and(|clients| clients.position(peer).is_none()) {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "no <client> section allows this address"));
        }
        let mut buffer = Block::default();
        let ending = self.receive(&mut connection, &mut buffer).await;
        let mut rest = BadInput::default();
        let cause = ending.as_ref().map_or_else(ToString::to_string, |()| "the agent stopped".into());
        rest.add(BadInputKind::Unfinished, EventTime::now(), buffer.trim_ascii(), cause);
        let _ = self.processor.keep_dead_letters(&mut rest, Some(peer));
        ending
    }

    /// Reads until the connection ends. Bytes that form no whole message stay in `buffer`.
    async fn receive(&self, connection: &mut Connection, buffer: &mut Block) -> io::Result<()> {
        let processor = &self.processor;
        let peer = connection.peer.ip();
        let mut framer = Framer::new(self.framing.clone(), self.max_length);
        let mut sender = SenderFields::default();
        let mut share = processor.memory.share();
        loop {
            // The connection accounts for the unfinished message, and `share` for what is read and has to wait.
            let unfinished = buffer.len();
            let mut frames = Vec::new();
            let (done, is_last) = match self.read(connection, buffer).await {
                Ok(false) => return Ok(()),
                Ok(true) => (framer.split(buffer, |frame| frames.push(frame)), false),
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    frames.push(framer.last_frame(buffer.len()).ok_or(error)?);
                    (Ok(buffer.len()), true)
                }
                Err(error) => return Err(error),
            };
            if frames.is_empty() && done.as_ref().is_ok_and(|&done| done == 0) {
                continue;
            }
            shrink(buffer);
            share.set(buffer.capacity().saturating_sub(unfinished));
            // The lookup waits for the first bytes, so that health checks, which send none, cause no lookup.
            if sender.is_empty() && processor.senders.is_enabled() {
                sender = processor.senders.find(peer, Instant::now() + LOOKUP_TIMEOUT).await;
            }
            let (ranges, mut too_long) = self.sort_frames(frames, buffer, peer);
            // Some clients send empty lines to keep their connection open.
            let heard = ranges.iter().filter(|&range| !buffer[range.clone()].trim_ascii().is_empty()).count();
            processor.sender_table.add(peer, None, heard);
            let end = ranges.last().map_or(0, |last| last.end);
            let whole = Text::new(&buffer[..end]);
            let messages = Vec::from_iter(ranges.into_iter().map(|range| (whole.slice(range), &sender)));
            share.set(buffer.capacity().saturating_sub(unfinished) + size_of_val(&messages[..]));
            let parsed = connection.pause(processor.parse_and_emit(&messages, end)).await;
            let mut parsed = parsed.unwrap_or_else(|| processor.parse_now(&messages, end))?;
            drop(messages);
            buffer.drain(..*done.as_ref().unwrap_or(&end));
            parsed.bad_input.append(&mut too_long);
            let mut pressure = processor.keep_dead_letters(&mut parsed.bad_input, Some(peer));
            let parts = Vec::from_iter(parsed.into_parts());
            if !parts.is_empty() {
                shrink(buffer);
            }
            // The buffers of the entries have about as much spare room as the messages had bytes.
            share.set(end + parts.iter().map(|(_, entries)| entries.footprint()).sum::<usize>());
            for (tag, entries) in parts {
                let admitted = connection.pause(processor.admission.admit(&tag, entries.bytes().len())).await;
                admitted.unwrap_or_default().run(|| processor.emit(&tag, entries));
            }
            share.set(0);
            if done.is_err() || is_last {
                return done.map(drop);
            }
            if pressure.keep_only_full() {
                connection.pause(pressure.wait()).await;
            }
        }
    }

    /// What is read may have to wait for its route. So while memory is scarce the read goes into a new buffer, for
    /// which the connection reads only a little.
    async fn read(&self, connection: &mut Connection, buffer: &mut Block) -> io::Result<bool> {
        if buffer.len() > SMALL_BUFFER || !self.processor.memory.should_spill() {
            return connection.read(buffer).await;
        }
        *buffer = Block::copy_of(buffer);
        let mut more = Block::default();
        let has_more = connection.read_holding(&mut more, buffer.len()).await?;
        buffer.reserve_exact(more.len());
        buffer.extend_from_slice(&more);
        Ok(has_more)
    }

    /// Returns the ranges of the messages, and the dead letters for the frames that are too long.
    fn sort_frames(&self, frames: Vec<StreamFrame>, bytes: &[u8], peer: IpAddr) -> (Vec<Range<usize>>, BadInput) {
        let tag = &*self.processor.tag;
        let now = EventTime::now();
        let mut messages = Vec::new();
        let mut too_long = BadInput::default();
        for frame in frames {
            match frame {
                StreamFrame::Message(range) => messages.push(range),
                StreamFrame::Oversize(range) => {
                    let start = excerpt(&bytes[range.clone()]);
                    self.processor.counters.add(Count::TooLong, 1);
                    warn_throttled!((tag, peer); tag, %peer, limit = self.max_length, "skipped a message that is too long: {start:?}");
                    too_long.add(
                        BadInputKind::TooLong,
                        now,
                        &bytes[range],
                        "the start of a message over message_length_limit",
                    );
                }
                StreamFrame::Rest(range) => {
                    too_long.add(
                        BadInputKind::TooLong,
                        now,
                        &bytes[range],
                        "more of a message over message_length_limit",
                    );
                }
            }
        }
        (messages, too_long)
    }
}

/// Returns a read buffer that is mostly empty to the pool, since the connection may have to wait.
fn shrink(buffer: &mut Block) {
    if buffer.capacity() > SMALL_BUFFER.max(4 * buffer.len()) {
        *buffer = Block::copy_of(buffer);
    }
}

#[async_trait]
impl Listener for Streams {
    fn processor(&self) -> Option<&MessageProcessor> {
        Some(&self.processor)
    }

    async fn check_free(&self) -> Result<(), StartError> {
        self.listen.check_free().await.map_err(cannot_listen(&self.listen.bind, self.listen.port))
    }

    async fn listen(self: Arc<Self>, server: &mut Server) -> Result<(), StartError> {
        if let Some(clients) = &self.clients {
            clients.resolve_hosts().await?;
        }
        let streams = Arc::clone(&self);
        let listening = server.listen_tcp(&self.listen, move |connection| Arc::clone(&streams).serve(connection)).await;
        let port = listening.map_err(cannot_listen(&self.listen.bind, self.listen.port))?.port();
        let protocol = if self.listen.tls.is_some() { "tls" } else { "tcp" };
        tracing::info!(port, bind = self.listen.bind, "listening {protocol} socket");
        Ok(())
    }
}
