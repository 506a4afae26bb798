//! An input that reads messages from TCP or TLS connections. A full buffer pauses the connections that feed it.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::framing::{Framer, StreamFrame};
use super::{Clients, Listener, MessageProcessor, SenderFields, StreamFraming, cannot_listen};
use crate::event::{Block, EventTime, Tag, Text};
use crate::metrics::{Count, excerpt, warn_throttled};
use crate::net::{Connection, Listen, Server};
use crate::plugin::{BadInput, BadInputKind, Parsed, StartError};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// A paused connection copies up to this many unprocessed bytes, so that its read buffer can return to the pool.
const MAX_COPIED: usize = 16 << 10;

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
        let mut tags = Vec::<Tag>::new();
        loop {
            let mut frames = Vec::new();
            let (done, is_last) = match connection.read(buffer).await {
                Ok(false) => return Ok(()),
                Ok(true) => (framer.split(buffer, |frame| frames.push(frame)), false),
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    frames.push(framer.last_frame(buffer.len()).ok_or(error)?);
                    (Ok(buffer.len()), true)
                }
                Err(error) => return Err(error),
            };
            // The lookup waits for the first bytes, so that health checks, which send none, cause no lookup.
            if sender.is_empty() && processor.senders.is_enabled() {
                sender = processor.senders.find(peer, Instant::now() + LOOKUP_TIMEOUT).await;
            }
            connection.pause(processor.wait_until_ready()).await;
            let (mut parsed, end) = self.interpret(frames, buffer, &sender, peer)?;
            buffer.drain(..*done.as_ref().unwrap_or(&end));
            let mut pressure = processor.keep_dead_letters(&mut parsed.bad_input, Some(peer));
            for (tag, entries) in parsed.into_parts() {
                // Without this wait, clients that reconnect for each message would get no backpressure.
                self.wait_for_room(&tag, connection, buffer).await;
                processor.emit(&tag, entries);
                tags.push(tag);
            }
            if done.is_err() || is_last {
                return done.map(drop);
            }
            if pressure.keep_only_full() {
                connection.pause(pressure.wait()).await;
            }
            for tag in tags.drain(..) {
                self.wait_for_room(&tag, connection, buffer).await;
            }
        }
    }

    /// Returns the events of the frames, and the offset at which the last message ends.
    fn interpret(
        &self,
        frames: Vec<StreamFrame>,
        bytes: &[u8],
        sender: &SenderFields,
        peer: IpAddr,
    ) -> io::Result<(Parsed, usize)> {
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
        let whole = Text::new(&bytes[..messages.last().map_or(0, |last| last.end)]);
        let messages = messages.into_iter().map(|range| (whole.slice(range), sender));
        let mut parsed = self.processor.interpret(messages, whole.bytes().len())?;
        parsed.bad_input.append(&mut too_long);
        Ok((parsed, whole.bytes().len()))
    }

    async fn wait_for_room(&self, tag: &str, connection: &mut Connection, buffer: &mut Block) {
        if self.processor.congestion.is_noted(tag) {
            if buffer.len() <= MAX_COPIED {
                *buffer = Block::copy_of(buffer);
            }
            connection.pause(self.processor.congestion.wait(tag)).await;
        }
    }
}

#[async_trait]
impl Listener for Streams {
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
