//! An input that reads messages from TCP or TLS connections. A full buffer stops the connections that feed it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::framing::{Frame, Framer};
use super::{Clients, Framing, Intake, Sender, cannot_listen};
use crate::event::{Block, Tag, Text};
use crate::metrics::{self, Count, excerpt, warn_throttled};
use crate::net::{Connection, Listen, Server};
use crate::plugin::{Input, Parsed, StartError};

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
        let (mut framer, mut buffer) = (Framer::new(self.framing.clone(), self.max_length), Block::default());
        let (mut sender, mut tags) = (Sender::default(), Vec::<Tag>::new());
        while connection.read(&mut buffer).await? {
            // Found with the first bytes, since health checks send none.
            if sender.is_empty() && intake.senders.has_keys() {
                sender = intake.senders.find(peer, Instant::now() + LOOKUP_PATIENCE).await;
            }
            connection.pause(intake.wait_until_ready()).await;
            let (parsed, done) = self.interpret(&mut framer, &buffer, &sender, &connection)?;
            buffer.drain(..*done.as_ref().unwrap_or(&0));
            for (tag, entries) in parsed.into_parts() {
                // Without this wait, clients that connect anew for each message would never be held back.
                self.wait_for_room(&tag, &mut connection, &mut buffer).await;
                intake.emit(tag.clone(), entries);
                tags.push(tag);
            }
            done?;
            for tag in tags.drain(..) {
                self.wait_for_room(&tag, &mut connection, &mut buffer).await;
            }
        }
        Ok(())
    }

    /// The events of the messages that are whole, also those before a fault, and the framer's result.
    fn interpret(
        &self,
        framer: &mut Framer,
        bytes: &[u8],
        sender: &Sender,
        connection: &Connection,
    ) -> io::Result<(Parsed, io::Result<usize>)> {
        let mut messages = Vec::new();
        let done = framer.split(bytes, |frame| match frame {
            Frame::Message(range) => messages.push(range),
            Frame::Oversize(range) => {
                let (tag, peer, limit) = (&*self.intake.tag, connection.peer.ip(), self.max_length);
                let start = excerpt(&bytes[range]);
                metrics::count(Count::TooLong, 1);
                warn_throttled!((tag, peer); tag, %peer, limit, "dropped a message that is too long: {start:?}");
            }
        });
        let whole = Text::new(&bytes[..messages.last().map_or(0, |last| last.end)]);
        let messages = messages.into_iter().map(|range| (whole.slice(range), sender));
        Ok((self.intake.interpret(messages, whole.bytes().len())?, done))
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
