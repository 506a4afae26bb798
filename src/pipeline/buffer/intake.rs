//! Turns a batch into the bytes that chunks store: sorted by chunk key, formatted, cut to size and compressed.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::settings::Settings;
use crate::event::{Block, Entries, Event, Raw, Tag};
use crate::plugin::{Bypass, ChunkFormatter, ChunkKey, Formatter, Gate, Inject, Piece};

/// A batch enters a buffer whole, so it must not create more chunks than a buffer may have.
const MAX_KEYS: usize = 250_000;

#[derive(Default)]
pub struct Intake {
    pub inject: Option<Mutex<Inject>>,
    pub formatter: Option<Mutex<Box<dyn Formatter>>>,
    pub time_as_integer: bool,
    pub chunk_formatter: Option<Box<dyn ChunkFormatter>>,
    /// While one of these is full, the formatter cannot work.
    pub gates: Vec<Arc<dyn Gate>>,
    pub bypass: Option<Box<dyn Bypass>>,
}

#[derive(Default)]
pub struct Prepared {
    pub pieces: Vec<Piece>,
    /// The events that were refused, with the reason for the first.
    pub refused: Option<(Entries, String)>,
}

impl Intake {
    pub fn prepare(&self, tag: &Tag, mut entries: Entries, settings: &Settings) -> Prepared {
        if let Some(inject) = &self.inject {
            entries = inject.lock().apply(tag, &entries);
        }
        let chunking = &settings.chunking;
        let key = ChunkKey { tag: chunking.by_tag.then(|| tag.clone()), ..ChunkKey::default() };
        let is_stored_as_it_is = self.formatter.is_none()
            && !self.time_as_integer
            && chunking.by_time.is_none()
            && chunking.by_fields.is_empty()
            && entries.bytes().len() as u64 <= settings.chunk_bytes
            && entries.count() <= settings.chunk_events;
        let mut prepared = if is_stored_as_it_is {
            Prepared { pieces: vec![Piece { key, count: entries.count(), bytes: entries.into_block() }], refused: None }
        } else {
            self.prepare_each(tag, key, &entries, settings)
        };
        prepared.pieces.retain(|piece| piece.count > 0);
        compress(&mut prepared.pieces, settings);
        prepared
    }

    fn prepare_each(&self, tag: &str, key: ChunkKey, entries: &Entries, settings: &Settings) -> Prepared {
        let mut formatter = self.formatter.as_ref().map(Mutex::lock);
        let mut keys = Keys::new(key, settings);
        let Prepared { mut pieces, mut refused } = Prepared::default();
        formatter.iter_mut().for_each(|formatter| formatter.begin_batch_of(tag, entries));
        // The index in `pieces` of each key's newest piece, and of the piece for the previous event's key.
        let mut open = HashMap::new();
        let mut newest = None;
        for event in entries.iter() {
            if keys.advance(event) {
                newest = open.get(&keys.current).copied();
                if newest.is_none() && open.len() < MAX_KEYS {
                    let guess = if pieces.is_empty() { entries.bytes().len() * 5 / 4 } else { 0 };
                    let bytes = Block::with_capacity(guess.min(settings.chunk_bytes as usize));
                    newest = Some(*open.entry(keys.current.clone()).or_insert(pieces.len()));
                    pieces.push(Piece { key: keys.current.clone(), bytes, count: 0 });
                }
            }
            let Some(at) = &mut newest else {
                let reason = || format!("one batch has more than {MAX_KEYS} different chunk keys");
                refused.get_or_insert_with(|| (Entries::default(), reason())).0.push_event(event);
                continue;
            };
            let piece = &mut pieces[*at];
            let start = piece.bytes.len();
            if let Some(formatter) = &mut formatter {
                if let Err(reason) = formatter.format(tag, event, &mut piece.bytes) {
                    piece.bytes.truncate(start);
                    refused.get_or_insert_with(|| (Entries::default(), reason)).0.push_event(event);
                    continue;
                }
            } else if self.time_as_integer {
                event.write_with_integer_time(&mut piece.bytes);
            } else {
                piece.bytes.extend_from_slice(event.bytes);
            }
            let fits = piece.bytes.len() as u64 <= settings.chunk_bytes && piece.count < settings.chunk_events;
            if fits || piece.count == 0 {
                piece.count += 1;
            } else {
                let next = Piece { key: piece.key.clone(), bytes: Block::copy_of(&piece.bytes[start..]), count: 1 };
                piece.bytes.truncate(start);
                *at = pieces.len();
                open.insert(next.key.clone(), *at);
                pieces.push(next);
            }
        }
        Prepared { pieces, refused }
    }
}

pub fn compress(pieces: &mut [Piece], settings: &Settings) {
    for piece in pieces {
        piece.bytes = settings.compression.compress(std::mem::take(&mut piece.bytes));
    }
}

/// The chunk key of one event after another, updated in place.
struct Keys<'a> {
    settings: &'a Settings,
    current: ChunkKey,
    /// The time of the previous event, in seconds.
    second: Option<i64>,
}

impl<'a> Keys<'a> {
    fn new(mut current: ChunkKey, settings: &'a Settings) -> Self {
        current.variables = settings.chunking.by_fields.iter().map(|field| (field.source().into(), vec![])).collect();
        Self { settings, current, second: None }
    }

    /// Updates the key for `event`, and returns whether it has changed.
    fn advance(&mut self, event: Event<'_>) -> bool {
        const NIL: &[u8] = &[0xc0];
        let chunking = &self.settings.chunking;
        let second = event.time.seconds();
        let mut has_changed = self.second.is_none();
        if self.second.replace(second) != Some(second) {
            let timekey = chunking.by_time.as_ref().map(|slicing| slicing.start(second));
            has_changed |= std::mem::replace(&mut self.current.timekey, timekey) != timekey;
        }
        for (field, (_, known)) in chunking.by_fields.iter().zip(&mut self.current.variables) {
            let value = field.get(event.record).map_or(NIL, Raw::bytes);
            if value != known.as_slice() {
                value.clone_into(known);
                has_changed = true;
            }
        }
        has_changed
    }
}
