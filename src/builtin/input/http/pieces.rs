//! Collects the events of one request as pieces of a bounded size, in memory or in a spool, until all are known to be
//! acceptable.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::error::{DecodeError, HttpError};
use super::storage::{MAX_IN_MEMORY, Storage};
use super::window::Allowance;
use crate::event::{Block, Entries, EventTime, Record, Tag, Text, encode};
use crate::plugin::{BadInput, Parsed};
use crate::resources::{MemoryShare, Spool};

/// A piece ends once it has this size, including the fields that the input adds.
const PIECE_SIZE: usize = 512 << 10;
/// Events of up to this size stay in memory even if memory is scarce.
pub const SMALL_EVENTS: usize = 64 << 10;

enum StoredEntries {
    InMemory(Entries),
    Spooled { range: Range<u64>, count: usize },
}

/// Events that are admitted and emitted together.
pub struct Piece {
    pub tag: Tag,
    /// The size of the events once they are amended.
    pub bytes: usize,
    pub has_invalid: bool,
    valid: StoredEntries,
    invalid: StoredEntries,
    _share: MemoryShare,
}

/// What a request changes in each of its events. It is applied last, since it can make them many times larger.
#[derive(Default)]
pub struct Amendment {
    pub time: Option<EventTime>,
    /// An encoded map of fields.
    pub added: Option<Vec<u8>>,
}

impl Amendment {
    fn added_bytes(&self, count: usize) -> usize {
        self.added.as_ref().map_or(0, Vec::len).saturating_mul(count)
    }

    fn apply(&self, entries: Entries) -> Entries {
        if self.time.is_none() && self.added.is_none() {
            return entries;
        }
        let mut amended = Entries::with_capacity(entries.bytes().len() + self.added_bytes(entries.count()));
        for event in entries.iter() {
            amended.push(self.time.unwrap_or(event.time), |out| match &self.added {
                Some(added) => event.record.write_merged(Record::new(added), out),
                None => out.extend_from_slice(event.record.raw().bytes()),
            });
        }
        amended
    }
}

/// All events of one request.
pub struct RequestEvents {
    pub pieces: Vec<Piece>,
    /// The number of valid events.
    pub count: usize,
    pub bad_input: BadInput,
    /// The error of the first item that is not a valid record.
    pub first_error: Option<String>,
    /// Whether more is in memory than the budget allows, because no spool could be written.
    pub is_oversize: bool,
    amendment: Amendment,
    spool: Option<Arc<Spool>>,
}

impl RequestEvents {
    /// Returns a piece's valid events, and its invalid input as events with the field `unmatched_line`. May block.
    pub fn load(&self, piece: Piece) -> io::Result<(Entries, Entries)> {
        Ok((self.amendment.apply(self.read(piece.valid)?), self.read(piece.invalid)?))
    }

    pub fn has_spool(&self) -> bool {
        self.spool.is_some()
    }

    fn read(&self, stored: StoredEntries) -> io::Result<Entries> {
        match stored {
            StoredEntries::InMemory(entries) => Ok(entries),
            StoredEntries::Spooled { range, count } => {
                let length = (range.end - range.start) as usize;
                let mut bytes = Block::with_capacity(length);
                bytes.resize(length, 0);
                self.spool.as_ref().ok_or(io::ErrorKind::NotFound)?.read_exact_at(&mut bytes, range.start)?;
                Ok(Entries::from_valid(bytes, count))
            }
        }
    }
}

pub struct PieceWriter<'a> {
    /// The valid events of the next piece.
    pub parsed: Parsed,
    pub allowance: Allowance,
    /// If the body did not fit in memory, its events go to a spool too.
    pub is_body_spooled: bool,
    invalid: Entries,
    events: RequestEvents,
    storage: &'a Storage,
    spool: Option<Spool>,
    /// The size limit for all events. An event can be far larger than its text in the request.
    size_limit: usize,
    /// The size of the finished pieces, the part of it that is in memory, and their valid events.
    size: usize,
    size_in_memory: usize,
    count: usize,
    /// The room that was reserved for the next piece.
    reserved: usize,
}

impl<'a> PieceWriter<'a> {
    pub fn new(
        tag: Tag,
        now: EventTime,
        amendment: Amendment,
        storage: &'a Storage,
        allowance: Allowance,
        size_limit: usize,
    ) -> Self {
        let events = RequestEvents {
            pieces: Vec::new(),
            count: 0,
            bad_input: BadInput::default(),
            first_error: None,
            is_oversize: false,
            amendment,
            spool: None,
        };
        Self {
            parsed: Parsed::new(tag, now),
            allowance,
            is_body_spooled: false,
            invalid: Entries::default(),
            events,
            storage,
            spool: None,
            size_limit,
            size: 0,
            size_in_memory: 0,
            count: 0,
            reserved: 0,
        }
    }

    /// Makes room for the events of about `length` bytes of text.
    pub fn reserve(&mut self, length: usize) {
        self.reserved = length.min(PIECE_SIZE);
        self.parsed.entries = Entries::with_capacity(self.reserved);
    }

    /// Called before an item of `length` bytes is added. A large one gets a piece of its own, so that it is not copied.
    #[inline]
    pub fn begin_item(&mut self, length: usize) -> Result<(), DecodeError> {
        if length > PIECE_SIZE {
            self.end_piece()?;
            self.parsed.entries = Entries::with_capacity(length + 16);
        }
        Ok(())
    }

    #[inline]
    pub fn end_item(&mut self) -> Result<(), DecodeError> {
        if self.amended_size(&self.parsed.entries) + self.invalid.footprint() >= PIECE_SIZE {
            self.end_piece()?;
            self.reserve(PIECE_SIZE);
        }
        self.check_room(0)
    }

    /// Fails if `more` bytes of events would be too many.
    #[inline]
    pub fn check_room(&self, more: usize) -> Result<(), DecodeError> {
        match self.size + self.parsed.entries.footprint() + self.invalid.footprint() + more {
            size if size > self.size_limit => Err(HttpError::too_many_events(self.size_limit).into()),
            size if size > self.allowance.work => Err(DecodeError::NeedsTime),
            _ => Ok(()),
        }
    }

    /// How many bytes of events a parser may produce from one text.
    pub fn room_for_parser(&self) -> usize {
        self.size_limit.min(self.allowance.work).min(2 * self.allowance.item)
    }

    #[cold]
    pub fn add_invalid(&mut self, text: &[u8], flaw: impl ToString) {
        self.events.first_error.get_or_insert_with(|| flaw.to_string());
        self.invalid.push(self.parsed.now, |out| {
            encode::map_header(out, 1);
            encode::str(out, "unmatched_line");
            encode::text(out, Text::new(text));
        });
    }

    /// A request without any valid record is refused, so that its sender notices.
    pub fn finish(mut self) -> Result<RequestEvents, DecodeError> {
        self.end_piece()?;
        if let (0, Some(flaw)) = (self.count, &self.events.first_error) {
            return Err(HttpError::bad_request(flaw).into());
        }
        Ok(RequestEvents { count: self.count, spool: self.spool.map(Arc::new), ..self.events })
    }

    fn amended_size(&self, entries: &Entries) -> usize {
        entries.footprint().saturating_add(self.events.amendment.added_bytes(entries.count()))
    }

    fn end_piece(&mut self) -> Result<(), DecodeError> {
        let empty = Parsed::new(self.parsed.tag.clone(), self.parsed.now);
        let mut parsed = std::mem::replace(&mut self.parsed, empty);
        self.events.bad_input.append(&mut parsed.bad_input);
        if parsed.entries.is_empty() && !self.invalid.is_empty() {
            self.add_piece(parsed.tag.clone(), Entries::default())?;
        }
        for (tag, entries) in parsed.into_parts() {
            if entries.count() == 1 || self.amended_size(&entries) <= 2 * PIECE_SIZE {
                self.add_piece(tag, entries)?;
                continue;
            }
            // A parser has made all these events from one text.
            let mut part = Entries::default();
            for event in entries.iter() {
                if self.amended_size(&part) >= PIECE_SIZE {
                    self.add_piece(tag.clone(), std::mem::take(&mut part))?;
                }
                part.push_event(event);
            }
            self.add_piece(tag, part)?;
        }
        Ok(())
    }

    /// The piece also gets the invalid input that has been added since the last one.
    fn add_piece(&mut self, tag: Tag, valid: Entries) -> Result<(), DecodeError> {
        let invalid = std::mem::take(&mut self.invalid);
        self.size += valid.footprint() + invalid.footprint();
        self.count += valid.count();
        self.check_room(0)?;
        if self.events.amendment.added_bytes(self.count) > self.size_limit {
            return Err(HttpError::too_many_events(self.size_limit).into());
        }
        let bytes = self.amended_size(&valid) + invalid.footprint();
        let has_invalid = !invalid.is_empty();
        let before = self.size_in_memory;
        let valid = self.store(valid)?;
        let invalid = self.store(invalid)?;
        let mut share = self.storage.account.share();
        share.set(self.size_in_memory - before);
        self.events.pieces.push(Piece { tag, bytes, has_invalid, valid, invalid, _share: share });
        Ok(())
    }

    fn store(&mut self, entries: Entries) -> Result<StoredEntries, DecodeError> {
        let size = self.size_in_memory + entries.footprint();
        let has_room = || size <= MAX_IN_MEMORY && !self.is_body_spooled && !self.storage.account.should_spill();
        let fits = self.spool.is_none() && (size <= SMALL_EVENTS || has_room());
        if !fits && !entries.is_empty() && !self.events.is_oversize {
            match self.storage.spill(&mut self.spool, entries.bytes()) {
                Some(range) => return Ok(StoredEntries::Spooled { range, count: entries.count() }),
                None if self.allowance.is_oversize => self.events.is_oversize = true,
                None => return Err(DecodeError::NeedsMemory),
            }
        }
        self.size_in_memory = size;
        // The piece may have to wait, and the budget does not count its spare room.
        let is_mostly_spare = self.reserved > SMALL_EVENTS.max(4 * entries.bytes().len());
        Ok(StoredEntries::InMemory(if is_mostly_spare { entries.clone() } else { entries }))
    }
}
