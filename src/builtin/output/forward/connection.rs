//! One connection to a server, which carries one chunk at a time.
//!
//! A connection that has seen an error, or whose delivery was cancelled, is dropped. So a late ack is never read as the
//! ack of another chunk.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::iter::Peekable;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout};

use super::acks::{Answer, Proof};
use super::message::Message;
use super::params::Params;
use crate::event::Block;
use crate::net::forward::Reply;
use crate::net::forward::handshake::{Client, HandshakeStep};
use crate::net::{Stream, is_hang_up, within};
use crate::plugin::{ChunkReadError, WriteError};
use crate::resources::blocking;

/// Blocks are gathered into writes of about this size, which also bounds how much of a chunk on disk is in memory.
const WRITE_SIZE: usize = 1 << 20;
/// The kernel gives no signal when a send queue empties, so it is polled at intervals that grow up to this.
const LONGEST_POLL: Duration = Duration::from_millis(50);
/// An ack that takes longer than this no longer delays the next chunk.
pub const PROMPT_ACK: Duration = Duration::from_millis(250);
/// Without acks, how long to wait for a handshake request, which would show that the server did not take the message.
const HANDSHAKE_DEMAND_TIMEOUT: Duration = Duration::from_millis(500);
/// A reset that follows a half-close within this time counts as a normal close.
const PROMPT_RESET: Duration = Duration::from_secs(1);
const WANTS_KEY: &str = "it asks for a shared key, and this output has no <security>";

/// Whether the server or the chunk caused a delivery to fail.
pub enum SendError {
    Server(io::Error),
    Chunk(WriteError),
}

impl From<io::Error> for SendError {
    fn from(error: io::Error) -> Self {
        Self::Server(error)
    }
}

pub struct Connection {
    stream: Stream,
    opened_at: Instant,
    /// The server has said that it closes the connection after one message, or it is half closed.
    is_single_use: bool,
    /// The bytes of a reply that is not complete yet.
    received: Vec<u8>,
}

impl Connection {
    pub fn new(stream: Stream) -> Self {
        Self { stream, opened_at: Instant::now(), is_single_use: false, received: Vec::new() }
    }

    pub async fn handshake(&mut self, mut client: Client<'_>, time_limit: Duration) -> io::Result<()> {
        loop {
            match client.advance(&mut self.received)? {
                HandshakeStep::Read => self.read("in the handshake").await?,
                HandshakeStep::Send(bytes) => self.stream.write(&mut [IoSlice::new(&bytes)], time_limit).await?,
                HandshakeStep::Done { keepalive } => {
                    self.is_single_use = !keepalive;
                    return Ok(());
                }
            }
        }
    }

    pub fn is_reusable(&self, max_age: Duration) -> bool {
        !self.is_single_use && self.opened_at.elapsed() < max_age && self.received.is_empty() && self.stream.is_quiet()
    }

    /// Returns once the server has given an answer that `proof` allows.
    pub async fn deliver(&mut self, message: &Message<'_>, proof: Proof, params: &Params) -> Result<Answer, SendError> {
        self.send(message, proof != Proof::EmptySendQueue, params.send_timeout.0).await?;
        let ack_timeout = params.ack_response_timeout.0;
        let reply = match proof {
            Proof::Ack => Some(within(ack_timeout, "no ack came", self.reply_to(message)).await?),
            Proof::AckOrClose(ack_wait) => {
                let mut reply = self.drain(params.send_timeout.0).await?;
                if reply.is_none() {
                    reply = timeout(ack_wait, self.reply_to(message)).await.ok().transpose()?;
                }
                if reply.is_none() {
                    within(params.send_timeout.0, "the peer read no data", self.stream.shutdown()).await?;
                    self.is_single_use = true;
                    let half_closed_at = Instant::now();
                    match within(ack_timeout, "no ack came", self.reply_to(message)).await {
                        Err(error) if is_hang_up(&error) && self.received.is_empty() => {
                            let is_clean_close = error.kind() == io::ErrorKind::UnexpectedEof;
                            let is_close = is_clean_close || half_closed_at.elapsed() < PROMPT_RESET;
                            return Ok(if is_close { Answer::Closed } else { Answer::LateReset });
                        }
                        late => reply = Some(late?),
                    }
                }
                reply
            }
            Proof::EmptySendQueue => match self.drain(params.send_timeout.0).await {
                // Fluentd resets a connection even after it took the data.
                Err(error) if is_hang_up(&error) && self.stream.send_queue_length()? == 0 => None,
                drained => drained?,
            },
        };
        let refusal = match reply {
            None => return Ok(Answer::Sent),
            Some(Reply::Ack(id)) if message.envelope.is_acknowledged_by(&id) => return Ok(Answer::Ack),
            Some(Reply::Ack(_)) => "it acknowledged another chunk",
            Some(Reply::Helo) => WANTS_KEY,
        };
        Err(io::Error::other(refusal).into())
    }

    /// Fails if the server answers a message that asked for no answer: it wants a handshake, of `<security>` or TLS.
    pub async fn check_for_handshake(&mut self) -> io::Result<()> {
        match timeout(HANDSHAKE_DEMAND_TIMEOUT, self.reply()).await {
            Ok(Ok(Reply::Helo)) => Err(io::Error::other(WANTS_KEY)),
            Ok(Err(error)) if !is_hang_up(&error) => Err(error),
            _ => Ok(()),
        }
    }

    async fn send(&mut self, message: &Message<'_>, asks_for_ack: bool, time_limit: Duration) -> Result<(), SendError> {
        let mut opening = message.envelope.opening();
        let closing = message.envelope.closing(asks_for_ack);
        let mut blocks = message.blocks().peekable();
        loop {
            let gathered = if message.is_on_disk() { blocking(|| gather(&mut blocks)) } else { gather(&mut blocks) };
            let (gathered, is_last) = gathered.map_err(|error| SendError::Chunk(ChunkReadError(error).into()))?;
            let mut parts = vec![IoSlice::new(&opening)];
            parts.extend(gathered.iter().map(|block| IoSlice::new(block)));
            parts.extend(is_last.then(|| IoSlice::new(&closing)));
            self.stream.write(&mut parts, time_limit).await?;
            if is_last {
                return Ok(());
            }
            opening.clear();
        }
    }

    /// May be cancelled and called again.
    async fn reply(&mut self) -> io::Result<Reply> {
        loop {
            if let Some(reply) = Reply::take(&mut self.received)? {
                return Ok(reply);
            }
            self.read("without an ack").await?;
        }
    }

    /// Waits for the reply. Lets the next chunk begin if the server has received this whole chunk and is slow to
    /// answer.
    async fn reply_to(&mut self, message: &Message<'_>) -> io::Result<Reply> {
        if message.is_last {
            loop {
                match timeout(PROMPT_ACK, self.reply()).await {
                    Ok(reply) => return reply,
                    Err(_) if self.stream.send_queue_length()? == 0 => break message.chunk.mark_sent(),
                    Err(_) => {}
                }
            }
        }
        self.reply().await
    }

    async fn read(&mut self, stage: &str) -> io::Result<()> {
        self.received.reserve(256);
        match poll_fn(|context| self.stream.poll_read(context, &mut self.received)).await? {
            0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, format!("it closed the connection {stage}"))),
            _ => Ok(()),
        }
    }

    /// Waits until the server's kernel has all that was written, or the server replies.
    async fn drain(&mut self, time_limit: Duration) -> io::Result<Option<Reply>> {
        let mut interval = Duration::from_millis(1);
        let mut shortest = usize::MAX;
        let mut progress_at = Instant::now();
        loop {
            match self.stream.send_queue_length()? {
                0 if self.stream.is_quiet() => return Ok(None),
                length if length < shortest => (shortest, progress_at) = (length, Instant::now()),
                _ if progress_at.elapsed() < time_limit => {}
                _ => {
                    return Err(io::Error::new(
                        io::ErrorKind::TimedOut,
                        format!("the peer read no data within {time_limit:?}"),
                    ));
                }
            }
            if let Ok(reply) = timeout(interval, self.reply()).await {
                return reply.map(Some);
            }
            interval = LONGEST_POLL.min(interval * 2);
        }
    }
}

/// The blocks for one write, and whether they are the last.
fn gather(blocks: &mut Peekable<impl Iterator<Item = io::Result<Arc<Block>>>>) -> io::Result<(Vec<Arc<Block>>, bool)> {
    let mut gathered = Vec::new();
    let mut size = 0;
    while size < WRITE_SIZE
        && let Some(block) = blocks.next().transpose()?
    {
        size += block.len();
        gathered.push(block);
    }
    Ok((gathered, blocks.peek().is_none()))
}
