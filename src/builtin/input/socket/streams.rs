//! An input that reads messages from TCP or TLS connections. A full buffer stops the connections that feed it.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::framing::{Frame, Framer};
use super::{Clients, Framing, Intake, Sender, cannot_listen};
use crate::event::{Block, EventTime, Tag, Text};
use crate::metrics::{self, Count, excerpt, warn_throttled};
use crate::net::{Connection, Listen, Server};
use crate::plugin::{Flaw, Input, Parsed, StartError, Unusable};

const LOOKUP_PATIENCE: Duration = Duration::from_secs(2);
/// A longer rest of a message is not worth a copy, merely to give the read buffer back for a while.
const SMALL_REST: usize = 16 << 10;

pub struct Streams {
    pub listen: Listen,
    pub framing: Framing,
    pub max_length: usize,
    /// Who may send, if not everyone.
    pub clients: Option<Clients>,
    pub intake: Intake,
}

impl Streams {
    pub fn into_input(self) -> Box<dyn Input> {
        Box::new(Listener { streams: Arc::new(self), server: Server::default() })
    }

    async fn serve(self: Arc<Self>, mut connection: Connection) -> io::Result<()> {
        let (intake, peer) = (&self.intake, connection.peer.ip());
        if self.clients.as_ref().is_some_and(|clients| !clients.contains(peer)) {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "no <client> section allows this address"));
        }
        let mut buffer = Block::default();
        let ending = self.receive(&mut connection, &mut buffer).await;
        let mut rest = Unusable::default();
        let cause = ending.as_ref().map_or_else(ToString::to_string, |()| "the agent stopped".into());
        rest.add(Flaw::Unfinished, EventTime::now(), buffer.trim_ascii(), cause);
        let _ = intake.keep(&mut rest, Some(peer));
        ending
    }

    /// Leaves in `buffer` what it could make nothing of.
    async fn receive(&self, connection: &mut Connection, buffer: &mut Block) -> io::Result<()> {
        let (intake, peer) = (&self.intake, connection.peer.ip());
        let mut framer = Framer::new(self.framing.clone(), self.max_length);
        let (mut sender, mut tags) = (Sender::default(), Vec::<Tag>::new());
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
            // Found with the first bytes, since health checks send none.
            if sender.is_empty() && intake.senders.has_keys() {
                sender = intake.senders.find(peer, Instant::now() + LOOKUP_PATIENCE).await;
            }
            connection.pause(intake.wait_until_ready()).await;
            let (mut parsed, end) = self.interpret(frames, buffer, &sender, peer)?;
            buffer.drain(..*done.as_ref().unwrap_or(&end));
            let mut pressure = intake.keep(&mut parsed.unusable, Some(peer));
            for (tag, entries) in parsed.into_parts() {
                // Without this wait, clients that connect anew for each message would never be held back.
                self.wait_for_room(&tag, connection, buffer).await;
                intake.emit(tag.clone(), entries);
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

    /// The events of the frames, and where the last message ends.
    fn interpret(
        &self,
        frames: Vec<Frame>,
        bytes: &[u8],
        sender: &Sender,
        peer: IpAddr,
    ) -> io::Result<(Parsed, usize)> {
        let (tag, limit, now) = (&*self.intake.tag, self.max_length, EventTime::now());
        let (mut messages, mut too_long) = (Vec::new(), Unusable::default());
        for frame in frames {
            match frame {
                Frame::Message(range) => messages.push(range),
                Frame::Oversize(range) => {
                    let start = excerpt(&bytes[range.clone()]);
                    metrics::count(Count::TooLong, 1);
                    warn_throttled!((tag, peer); tag, %peer, limit, "skipped a message that is too long: {start:?}");
                    too_long.add(Flaw::TooLong, now, &bytes[range], "the start of a message over message_length_limit");
                }
                Frame::Rest(range) => {
                    too_long.add(Flaw::TooLong, now, &bytes[range], "more of a message over message_length_limit");
                }
            }
        }
        let whole = Text::new(&bytes[..messages.last().map_or(0, |last| last.end)]);
        let messages = messages.into_iter().map(|range| (whole.slice(range), sender));
        let mut parsed = self.intake.interpret(messages, whole.bytes().len())?;
        parsed.unusable.append(&mut too_long);
        Ok((parsed, whole.bytes().len()))
    }

    async fn wait_for_room(&self, tag: &str, connection: &mut Connection, buffer: &mut Block) {
        if self.intake.congestion.is_noted(tag) {
            if buffer.len() <= SMALL_REST {
                *buffer = Block::copy_of(buffer);
            }
            connection.pause(self.intake.congestion.wait(tag)).await;
        }
    }
}

struct Listener {
    streams: Arc<Streams>,
    server: Server,
}

#[async_trait]
impl Input for Listener {
    async fn check_free(&mut self) -> Result<(), StartError> {
        let listen = &self.streams.listen;
        listen.check_free().await.map_err(cannot_listen(&listen.bind, listen.port))
    }

    async fn start(&mut self) -> Result<(), StartError> {
        if let Some(clients) = &self.streams.clients {
            clients.resolve_hosts().await?;
        }
        let (streams, listen) = (Arc::clone(&self.streams), &self.streams.listen);
        let listening = self.server.listen_tcp(listen, move |connection| Arc::clone(&streams).serve(connection)).await;
        let port = listening.map_err(cannot_listen(&listen.bind, listen.port))?.port();
        tracing::info!(
            port,
            bind = listen.bind,
            "listening {} socket",
            if listen.tls.is_some() { "tls" } else { "tcp" }
        );
        Ok(())
    }

    fn is_listener(&self) -> bool {
        true
    }

    async fn stop(&mut self) {
        std::mem::take(&mut self.server).stop().await;
    }
}
