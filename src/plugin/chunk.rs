//! An output's view of a chunk.

use std::fmt;
use std::io::{self, BufReader, Read};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::sync::Notify;

use super::progress::ChunkProgress;
use crate::disk::File;
use crate::event::decode::{self, Malformed};
use crate::event::{Block, Compression, Entries, Event, Raw, Tag, Text, encode};
use crate::metrics::spawn_blocking;

const READ_SIZE: usize = 256 << 10;

/// As in Fluentd: the creation time in microseconds, then random bits. It is unchanged by retries and restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChunkId(pub(crate) [u8; 16]);

impl ChunkId {
    pub(crate) fn new(created: SystemTime) -> Self {
        let micros = created.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        Self((micros << 76 | fastrand::u128(..1 << 76)).to_be_bytes())
    }

    pub(crate) fn created(self) -> SystemTime {
        UNIX_EPOCH + Duration::from_micros((u128::from_be_bytes(self.0) >> 76) as u64)
    }
}

impl fmt::Display for ChunkId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// What the events of a chunk have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ChunkKey {
    /// Present if the tag is a chunk key.
    pub tag: Option<Tag>,
    /// The start of the time slice, if the time is a chunk key.
    pub timekey: Option<i64>,
    /// The other chunk keys, each with its value as msgpack.
    pub(crate) variables: Vec<(String, Vec<u8>)>,
}

impl ChunkKey {
    /// Stands for a chunk's tag if its `.meta` is lost, or an earlier configuration did not key it by tag.
    pub(crate) const RECOVERED_TAG: &str = "tailfwd.recovered";

    /// A value that Fluentd packed, as `variables` holds it. Fluentd packs some text as `bin`, which would not equal
    /// the same text in a new event.
    pub(crate) fn normalize(value: Raw<'_>) -> Vec<u8> {
        let Some(text) = value.as_text() else { return value.bytes().to_vec() };
        let mut bytes = Vec::new();
        encode::text(&mut bytes, Text::new(text));
        bytes
    }

    /// The value of a field that is a chunk key, by its name in `<buffer>`.
    pub fn field(&self, name: &str) -> Option<Raw<'_>> {
        self.variables.iter().find(|(key, _)| key == name).map(|(_, value)| Raw::new(value))
    }

    pub(crate) fn text(&self, name: &str) -> Option<String> {
        Some(String::from_utf8_lossy(self.field(name)?.as_text()?).into_owned())
    }
}

/// A failure of [`Chunk::read_with`]. `?` turns it into a [`WriteError::Failed`](super::WriteError::Failed).
#[derive(Debug, thiserror::Error)]
#[error("cannot read the chunk: {0}")]
pub struct ChunkReadError(pub io::Error);

/// Events that are written together. A chunk holds the text from the formatter of the
/// [`Profile`](super::Profile), or the events themselves if the profile has no formatter.
#[derive(Clone)]
pub struct Chunk {
    /// A destination can use it to detect a duplicate.
    pub id: ChunkId,
    /// What its events have in common.
    pub key: ChunkKey,
    /// The number of events.
    pub count: usize,
    pub(crate) compression: Compression,
    pub(crate) progress: Arc<ChunkProgress>,
    /// Notified by `mark_sent`.
    pub(crate) sent: Arc<Notify>,
    /// The chunk's file, and the length of the chunk's part in it. `unsaved` follows that part.
    pub(crate) saved: Option<(Arc<dyn File>, u64)>,
    pub(crate) unsaved: Vec<Arc<Block>>,
}

impl Chunk {
    /// A chunk that has no bytes yet, and belongs to no buffer.
    pub(crate) fn new(id: ChunkId, key: ChunkKey, count: usize, compression: Compression) -> Self {
        Self {
            id,
            key,
            count,
            compression,
            progress: Arc::default(),
            sent: Arc::default(),
            saved: None,
            unsaved: vec![],
        }
    }

    /// The results for individual events, which carry over from one attempt to the next.
    pub fn progress(&self) -> &ChunkProgress {
        self.progress.track(self.count)
    }

    /// With [`SendOrder::Pipelined`](super::SendOrder::Pipelined), lets the write of the next chunk begin. Call it once
    /// the destination has received all of this chunk, and only its acknowledgement is missing.
    pub fn mark_sent(&self) {
        self.sent.notify_one();
    }

    /// Runs `read` on a thread where it may block, as [`reader`](Self::reader), [`entries`](Self::entries) and
    /// [`each_event`](Self::each_event) do. `read` starts at once, and runs to its end even if the future is dropped.
    pub fn read_with<T, F>(&self, read: F) -> impl Future<Output = Result<T, ChunkReadError>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Self) -> io::Result<T> + Send + 'static,
    {
        let chunk = self.clone();
        let task = spawn_blocking(move || read(&chunk));
        async { task.await.map_err(io::Error::other).flatten().map_err(ChunkReadError) }
    }

    /// The length of the stored bytes.
    pub(crate) fn length(&self) -> u64 {
        self.saved_length() + self.unsaved.iter().map(|block| block.len() as u64).sum::<u64>()
    }

    fn saved_length(&self) -> u64 {
        self.saved.as_ref().map_or(0, |(_, length)| *length)
    }

    /// The stored bytes, compressed if the chunk is, in pieces that may end anywhere. Blocks in memory are not copied.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = io::Result<Arc<Block>>> + Send + '_ {
        let from_disk = self.saved.iter().flat_map(|(file, length)| {
            (0..*length).step_by(READ_SIZE).map(move |offset| {
                let mut block = Block::with_capacity(READ_SIZE);
                block.resize((length - offset).min(READ_SIZE as u64) as usize, 0);
                if file.read_at(&mut block, offset)? < block.len() {
                    return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the chunk's file has become shorter"));
                }
                Ok(Arc::new(block))
            })
        });
        from_disk.chain(self.unsaved.iter().cloned().map(Ok))
    }

    /// The contents, decompressed. Reading may block.
    pub fn reader(&self) -> Box<dyn Read + Send + '_> {
        let stored = BlockReader { blocks: self.blocks(), current: Arc::default(), at: 0 };
        self.compression.reader(BufReader::new(stored))
    }

    /// The events of a chunk that is not formatted, in runs of bounded size. Reading may block.
    pub fn entries(&self) -> impl Iterator<Item = io::Result<Entries>> + Send + '_ {
        read_entries(self.reader())
    }

    /// Calls `visit` with the index of each event and the event, until it returns false. Reading may block.
    pub fn each_event(&self, mut visit: impl FnMut(usize, Event<'_>) -> bool) -> io::Result<()> {
        let mut indexes = 0..;
        for entries in self.entries() {
            if !entries?.iter().zip(&mut indexes).all(|(event, index)| visit(index, event)) {
                break;
            }
        }
        Ok(())
    }
}

/// The valid entries at the start of `reader`, in runs of bounded size, followed by an error if other bytes remain.
pub fn read_entries(mut reader: impl Read) -> impl Iterator<Item = io::Result<Entries>> {
    let mut rest = Vec::new();
    std::iter::from_fn(move || next_entries(&mut reader, &mut rest).transpose())
}

/// `rest` carries the start of an entry from one call to the next.
fn next_entries(reader: &mut dyn Read, rest: &mut Vec<u8>) -> io::Result<Option<Entries>> {
    let mut block = Block::with_capacity(READ_SIZE + rest.len());
    block.append(rest);
    loop {
        // Doubling keeps the cost of one huge entry linear.
        let wanted = READ_SIZE.max(block.len()) as u64;
        let is_at_end = reader.take(wanted).read_to_end(&mut block)? == 0;
        let mut lengths = Vec::with_capacity(block.len() / 128);
        let prefix = decode::valid_prefix_with(&block, |length| lengths.push(length));
        match prefix.flaw {
            _ if prefix.count > 0 => {
                rest.extend(block.drain(prefix.length..));
                return Ok(Some(Entries::from_measured(block, lengths)));
            }
            None => return Ok(None),
            Some(Malformed::Incomplete) if !is_at_end => {}
            Some(flaw) => return Err(io::Error::new(io::ErrorKind::InvalidData, flaw)),
        }
    }
}

struct BlockReader<I> {
    blocks: I,
    current: Arc<Block>,
    at: usize,
}

impl<I: Iterator<Item = io::Result<Arc<Block>>>> Read for BlockReader<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.at == self.current.len() {
            let Some(block) = self.blocks.next() else { return Ok(0) };
            self.current = block?;
            self.at = 0;
        }
        let count = (&self.current[self.at..]).read(buffer)?;
        self.at += count;
        Ok(count)
    }
}
