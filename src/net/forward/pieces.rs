//! Cuts the entries of a large or compressed message into pieces of bounded size, between events.

use std::io::{self, BufRead, BufReader, Read};

use super::error::Error;
use super::message::Collector;
use super::scan::MsgpackScan;
use crate::event::{Block, Compression, EventTime};
use crate::metrics::excerpt;

pub const PIECE_SIZE: usize = 512 << 10;
const COMPRESSED_READ_SIZE: usize = 32 << 10;

pub type EntryReader = Box<dyn Read + Send>;

pub enum Piece {
    Events(Collector),
    /// A part of something that gives no event. `is_first` is true for its first part.
    Unusable {
        bytes: Block,
        flaw: Flaw,
        is_first: bool,
    },
    /// The next event is larger than a piece, and no limit for such events was given.
    LargeEvent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// One event is over the limit. The next event can still be read.
    TooLarge,
    /// No further entry can be located.
    NotMsgpack,
}

pub struct Pieces {
    /// Its buffer serves only to detect the end early. Large reads bypass it.
    reader: BufReader<EntryReader>,
    /// The bytes that have been read and are in no piece yet.
    window: Block,
    /// The offset of the window in the entries.
    position: usize,
    is_all_read: bool,
    zero_is_now: bool,
    skipping: Option<Skipping>,
}

/// A value that is being returned as `Piece::Unusable`.
struct Skipping {
    /// `None` if it extends to the end of the entries.
    scan: Option<MsgpackScan>,
    returned: usize,
}

impl Pieces {
    pub fn new(reader: EntryReader, zero_is_now: bool) -> Self {
        let reader = BufReader::with_capacity(1, reader);
        Self { reader, window: Block::default(), position: 0, is_all_read: false, zero_is_now, skipping: None }
    }

    pub fn is_finished(&self) -> bool {
        self.is_all_read && self.window.is_empty()
    }

    /// The number of bytes in the pieces so far.
    pub fn position(&self) -> usize {
        self.position
    }

    /// The memory that it holds between pieces.
    pub fn capacity(&self) -> usize {
        self.window.capacity()
    }

    /// Frees that memory, for entries that can be read again. `open` returns a reader that starts at an offset.
    pub fn rewind(&mut self, open: impl FnOnce(usize) -> EntryReader) {
        if !std::mem::take(&mut self.window).is_empty() {
            self.reader = BufReader::with_capacity(1, open(self.position));
            self.is_all_read = false;
        }
    }

    /// Returns a piece with at most `max_count` events. An event that is larger than a piece is read only if
    /// `largest_event` is given.
    pub fn next(&mut self, now: EventTime, max_count: usize, largest_event: Option<usize>) -> io::Result<Piece> {
        self.fill(PIECE_SIZE)?;
        let mut scan = MsgpackScan::START;
        while self.skipping.is_none() {
            let length = self.window.len();
            let is_complete = scan.advance(&self.window, 0);
            let needed = scan.min_length().max(length + 1);
            match (is_complete, largest_event) {
                _ if length == 0 => return Ok(Piece::Events(Collector::new(now))),
                (Ok(_), Some(largest)) if scan.min_length() > largest => self.skip(Some(scan)),
                (Ok(true), _) => match Collector::take_from(&mut self.window, now, self.zero_is_now, max_count) {
                    Some(collector) => {
                        self.position += length - self.window.len();
                        return Ok(Piece::Events(collector));
                    }
                    None => self.skip(None),
                },
                (Ok(false), None) if !self.is_all_read => return Ok(Piece::LargeEvent),
                (Ok(false), Some(_)) if !self.is_all_read => self.fill(needed + PIECE_SIZE)?,
                _ => self.skip(None),
            }
        }
        Ok(self.next_unusable())
    }

    fn skip(&mut self, scan: Option<MsgpackScan>) {
        self.skipping = Some(Skipping { scan, returned: 0 });
    }

    fn next_unusable(&mut self) -> Piece {
        let Skipping { mut scan, returned } = self.skipping.take().unwrap_or(Skipping { scan: None, returned: 0 });
        let flaw = if scan.is_some() { Flaw::TooLarge } else { Flaw::NotMsgpack };
        let mut count = self.window.len().min(PIECE_SIZE);
        let mut is_last = false;
        match scan.as_mut().map(|scan| (scan.advance(&self.window, returned), scan.scanned() - returned)) {
            Some((Ok(is_complete), scanned)) if is_complete || !self.is_all_read => {
                count = count.min(scanned);
                is_last = is_complete && count == scanned;
            }
            _ => scan = None,
        }
        self.skipping = (!is_last).then_some(Skipping { scan, returned: returned + count });
        self.position += count;
        let bytes = Block::copy_of(&self.window[..count]);
        self.window.drain(..count);
        Piece::Unusable { bytes, flaw, is_first: returned == 0 }
    }

    /// Reads until the window has `length` bytes, or the entries end.
    fn fill(&mut self, length: usize) -> io::Result<()> {
        let missing = length.saturating_sub(self.window.len());
        if self.is_all_read || missing == 0 {
            return Ok(());
        }
        if length <= PIECE_SIZE {
            self.window.make_room(missing);
        } else {
            self.window.reserve_exact(missing);
        }
        self.reader.by_ref().take(missing as u64).read_to_end(&mut self.window)?;
        self.is_all_read = self.reader.fill_buf()?.is_empty();
        Ok(())
    }
}

/// Decompresses a message's entries. `format` is the value of its option `compressed`.
pub fn decompressor(format: &[u8], compressed: EntryReader) -> Result<EntryReader, Error> {
    let compression = match format {
        b"gzip" => Compression::Gzip,
        b"zstd" => Compression::Zstd,
        _ => return Err(Error::UnknownCompression(excerpt(format))),
    };
    let mut compressed = BufReader::with_capacity(COMPRESSED_READ_SIZE, compressed);
    let is_empty = compressed.fill_buf().map_err(cannot_decompress(format))?.is_empty();
    if is_empty { Compression::Text } else { compression }
        .untrusted_reader(compressed)
        .map_err(cannot_decompress(format))
}

/// Decompresses the entries once, to find whether they are valid and within the limit, and passes each block to `keep`.
pub fn check_compressed(
    format: &[u8],
    compressed: EntryReader,
    limit: u64,
    mut keep: impl FnMut(Block),
) -> Result<(), Error> {
    let mut reader = decompressor(format, compressed)?;
    let mut total = 0;
    loop {
        let mut block = Block::with_capacity(PIECE_SIZE);
        let count =
            reader.by_ref().take(PIECE_SIZE as u64).read_to_end(&mut block).map_err(cannot_decompress(format))?;
        total += count as u64;
        if total > limit {
            return Err(Error::DecompressedTooLarge(limit));
        }
        keep(block);
        if count < PIECE_SIZE {
            return Ok(());
        }
    }
}

fn cannot_decompress(format: &[u8]) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::Decompress(excerpt(format), error.to_string())
}
