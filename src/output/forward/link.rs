//! One connection to a server, which carries one chunk at a time.
//!
//! A link that has seen an error, or whose delivery was cancelled, is dropped. So a late ack never meets another chunk.

use std::future::poll_fn;
use std::io::{self, IoSlice, Read};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Params;
use super::acks::Proof;
use crate::event::Block;
use crate::forward::{Envelope, Reply};
use crate::net::{Stream, is_hang_up, within};
use crate::plugin::{Chunk, Compression, WriteError};

/// For a chunk that was found on disk without its `.meta` file.
pub const FALLBACK_TAG: &str = "tailfwd.untagged";
/// Blocks are gathered into writes of about this size, which is also all that is held of a chunk on disk.
const WRITE_SIZE: usize = 1 << 20;
/// The kernel gives no signal when a send queue empties, so it is looked at in intervals that grow up to this.
const LONGEST_POLL: Duration = Duration::from_millis(50);

/// A chunk in the form in which it is sent.
pub struct Parcel<'a> {
    envelope: Envelope<'a>,
    chunk: &'a Chunk,
    /// The entries of a compressed chunk, for a server that is to get plain ones.
    unpacked: Option<Arc<Block>>,
}

impl<'a> Parcel<'a> {
    pub fn new(chunk: &'a Chunk, wanted: Compression) -> Result<Self, WriteError> {
        let mut unpacked = None;
        if chunk.compression != Compression::Text && wanted == Compression::Text {
            let mut block = Block::default();
            chunk.reader().read_to_end(&mut block).map_err(unreadable)?;
            unpacked = Some(Arc::new(block));
        }
        let length = unpacked.as_ref().map_or(chunk.length(), |block| block.len() as u64);
        let too_large = |_| WriteError::Rejected("the forward protocol cannot carry a chunk of 4 GiB".into());
        let envelope = Envelope {
            tag: chunk.key.tag.as_deref().unwrap_or(FALLBACK_TAG),
            length: length.try_into().map_err(too_large)?,
            count: chunk.count,
            is_gzip: unpacked.is_none() && chunk.compression == Compression::Gzip,
            id: chunk.id.0,
        };
        Ok(Self { envelope, chunk, unpacked })
    }

    fn blocks(&self) -> impl Iterator<Item = io::Result<Arc<Block>>> + Send {
        let stored = self.unpacked.is_none().then(|| self.chunk.blocks());
        self.unpacked.clone().map(Ok).into_iter().chain(stored.into_iter().flatten())
    }
}

fn unreadable(error: io::Error) -> WriteError {
    WriteError::Failed(format!("cannot read the chunk: {error}"))
}

/// Whose fault a failed delivery is.
pub enum Fault {
    Server(io::Error),
    Chunk(WriteError),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Server(error)
    }
}

pub struct Link {
    stream: Stream,
    opened_at: Instant,
    /// The start of a reply.
    heard: Vec<u8>,
}

impl Link {
    pub fn new(stream: Stream) -> Self {
        Self { stream, opened_at: Instant::now(), heard: Vec::new() }
    }

    pub fn is_reusable(&self, max_age: Duration) -> bool {
        self.opened_at.elapsed() < max_age && self.heard.is_empty() && self.stream.is_quiet()
    }

    /// Returns once there is proof of delivery, and tells whether that was an ack.
    pub async fn deliver(&mut self, parcel: &Parcel<'_>, proof: Proof, params: &Params) -> Result<bool, Fault> {
        self.send(parcel, proof != Proof::EmptySendQueue, params.send_timeout.0).await?;
        let reply = match proof {
            Proof::Ack => Some(within(params.ack_response_timeout.0, "no ack came", self.reply()).await?),
            Proof::AckOrSilence(trial) => match self.drain(params.send_timeout.0).await? {
                None => timeout(trial, self.reply()).await.ok().transpose()?,
                early => early,
            },
            Proof::EmptySendQueue => match self.drain(params.send_timeout.0).await {
                // Fluentd resets a connection even after it took the data.
                Err(error) if is_hang_up(&error) && self.stream.send_queue_length()? == 0 => None,
                drained => drained?,
            },
        };
        let refusal = match reply {
            None => return Ok(false),
            Some(Reply::Ack(id)) if parcel.envelope.is_acknowledged_by(&id) => return Ok(true),
            Some(Reply::Ack(_)) => "it acknowledged another chunk",
            Some(Reply::Helo) => "it asks for a shared key, and <security> is not supported",
        };
        Err(io::Error::other(refusal).into())
    }

    async fn send(&mut self, parcel: &Parcel<'_>, asks_for_ack: bool, patience: Duration) -> Result<(), Fault> {
        let (mut opening, closing) = (parcel.envelope.opening(), parcel.envelope.closing(asks_for_ack));
        let mut blocks = parcel.blocks().peekable();
        loop {
            let (mut gathered, mut size) = (Vec::new(), 0);
            while size < WRITE_SIZE
                && let Some(block) = blocks.next()
            {
                let block = block.map_err(|error| Fault::Chunk(unreadable(error)))?;
                size += block.len();
                gathered.push(block);
            }
            let is_last = blocks.peek().is_none();
            let mut parts = vec![IoSlice::new(&opening)];
            parts.extend(gathered.iter().map(|block| IoSlice::new(block)));
            parts.extend(is_last.then(|| IoSlice::new(&closing)));
            self.stream.write(&mut parts, patience).await?;
            if is_last {
                return Ok(());
            }
            opening.clear();
        }
    }

    /// May be cancelled and called again.
    async fn reply(&mut self) -> io::Result<Reply> {
        loop {
            if let Some(reply) = Reply::take(&mut self.heard)? {
                return Ok(reply);
            }
            self.heard.reserve(256);
            if poll_fn(|context| self.stream.poll_read(context, &mut self.heard)).await? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection without an ack"));
            }
        }
    }

    /// Waits until the server's kernel has all that was written, or the server says something.
    async fn drain(&mut self, patience: Duration) -> io::Result<Option<Reply>> {
        let (mut interval, mut shortest, mut progress_at) = (Duration::from_millis(1), usize::MAX, Instant::now());
        loop {
            match self.stream.send_queue_length()? {
                0 if self.stream.is_quiet() => return Ok(None),
                length if length < shortest => (shortest, progress_at) = (length, Instant::now()),
                _ if progress_at.elapsed() < patience => {}
                _ => {
                    return Err(io::Error::new(
                        io::ErrorKind::TimedOut,
                        format!("no data was taken within {patience:?}"),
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
