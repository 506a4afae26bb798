//! A small encoded map whose scalars are read and changed in place, for `fast_path`.

use std::ops::Range;

use crate::event::{Raw, Record, Text, Value, decode, encode, scan};

/// A change moves all later fields, so larger maps take the slow path, which records changes separately.
pub const MAX_BYTES: usize = 16 << 10;
const MAX_FIELDS: usize = 64;
/// The longest header of a map of up to `MAX_FIELDS`.
const HEADER: usize = 3;

/// The map needs the slow path: it is too large, or has a duplicate key or a key that is not a string.
pub struct NeedsSlowPath;

/// This lives in Lua's memory, so it must own no allocation, and all zeros must be a valid value.
pub struct SmallMap {
    count: usize,
    /// Where each field starts in `bytes`, and then where the last one ends.
    starts: [u16; MAX_FIELDS + 1],
    fingerprints: [u8; MAX_FIELDS],
    bytes: [u8; HEADER + MAX_BYTES],
}

/// A cheap hash that distinguishes most names.
#[inline(always)]
fn fingerprint(name: &[u8]) -> u8 {
    (name.len() as u8).wrapping_mul(37).wrapping_add(name.last().copied().unwrap_or(0))
}

impl SmallMap {
    /// `map` must be valid msgpack. After an error the contents must not be used.
    #[inline]
    pub fn load(&mut self, map: &[u8]) -> Result<(), NeedsSlowPath> {
        let head = decode::head(map).ok().filter(|head| head.children <= 2 * MAX_FIELDS).ok_or(NeedsSlowPath)?;
        let fields = &map[head.size..];
        self.bytes[HEADER..].get_mut(..fields.len()).ok_or(NeedsSlowPath)?.copy_from_slice(fields);
        let mut end = HEADER;
        for (place, (key, value)) in Record::new(map).fields().enumerate() {
            self.starts[place] = end as u16;
            self.fingerprints[place] = fingerprint(key.as_text().ok_or(NeedsSlowPath)?);
            end += key.bytes().len() + value.bytes().len();
        }
        self.count = head.children / 2;
        self.starts[self.count] = end as u16;
        Ok(())
    }

    #[inline]
    pub fn encoded(&mut self) -> &[u8] {
        let count = self.count as u8;
        let (header, start) = if count < 16 { ([0, 0, 0x80 | count], 2) } else { ([0xde, 0, count], 0) };
        self.bytes[..HEADER].copy_from_slice(&header);
        &self.bytes[start..self.start(self.count)]
    }

    #[inline]
    pub fn get(&self, name: &[u8]) -> Option<Raw<'_>> {
        self.find(name, 0).map(|(_, value)| Raw::new(&self.bytes[value]))
    }

    /// Sets a field to a scalar, or removes it. After an error nothing has changed.
    #[inline]
    pub fn set(&mut self, name: &[u8], new: Option<Value<'_>>, encoded: &mut Vec<u8>) -> Result<(), NeedsSlowPath> {
        let found = self.find(name, 0);
        let too_long = name.len() > MAX_BYTES || matches!(new, Some(Value::Text(text)) if text.len() > MAX_BYTES);
        if too_long || found.as_ref().is_some_and(|(place, _)| self.find(name, place + 1).is_some()) {
            return Err(NeedsSlowPath);
        }
        encoded.clear();
        match (found, new) {
            (None, None) => {}
            (Some((_, old)), Some(new)) if is_same(Raw::new(&self.bytes[old.clone()]).value(), new) => {}
            (Some((place, old)), Some(new)) => self.replace(old, write_scalar(new, encoded)?, place + 1)?,
            (Some((place, old)), None) => {
                self.replace(self.start(place)..old.end, &[], place + 1)?;
                self.starts.copy_within(place + 1..=self.count, place);
                self.fingerprints.copy_within(place + 1..self.count, place);
                self.count -= 1;
            }
            (None, Some(_)) if self.count == MAX_FIELDS => return Err(NeedsSlowPath),
            (None, Some(new)) => {
                encode::text(encoded, Text::new(name));
                let start = self.start(self.count);
                let field = write_scalar(new, encoded)?;
                self.bytes[start..].get_mut(..field.len()).ok_or(NeedsSlowPath)?.copy_from_slice(field);
                self.fingerprints[self.count] = fingerprint(name);
                self.count += 1;
                self.starts[self.count] = (start + field.len()) as u16;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn start(&self, place: usize) -> usize {
        self.starts[place].into()
    }

    /// The index of the first field with this name at or after `first`, and the byte range of its value.
    #[inline(always)]
    fn find(&self, name: &[u8], first: usize) -> Option<(usize, Range<usize>)> {
        let wanted = fingerprint(name);
        let mut place = first;
        loop {
            let searched = &self.fingerprints[..self.count.next_multiple_of(scan::LANES)];
            place = scan::find(searched, place, |block| scan::byte(block, wanted));
            (place < self.count).then_some(())?;
            let start = self.start(place);
            let end = self.start(place + 1);
            let field = &self.bytes[start..end];
            let key_length = decode::short_length(field).or_else(|| decode::value_length(field).ok())?;
            if Raw::new(field).as_text() == Some(name) {
                return Some((place, start + key_length..end));
            }
            place += 1;
        }
    }

    /// Replaces the bytes in `old`. `next` is the index of the first field after them.
    #[inline]
    fn replace(&mut self, old: Range<usize>, new: &[u8], next: usize) -> Result<(), NeedsSlowPath> {
        let end = self.start(self.count);
        let moved_to = old.start + new.len();
        if moved_to + (end - old.end) > self.bytes.len() {
            return Err(NeedsSlowPath);
        }
        self.bytes.copy_within(old.end..end, moved_to);
        self.bytes[old.start..moved_to].copy_from_slice(new);
        for start in &mut self.starts[next..=self.count] {
            *start = *start - old.end as u16 + moved_to as u16;
        }
        Ok(())
    }
}

/// Appends the value, and returns the whole of `out`.
#[inline]
fn write_scalar<'a>(value: Value<'_>, out: &'a mut Vec<u8>) -> Result<&'a [u8], NeedsSlowPath> {
    match value {
        Value::Bool(value) => encode::bool(out, value),
        Value::Int(number) => encode::int(out, number),
        Value::Float(number) => encode::float(out, number),
        Value::Text(text) => encode::text(out, Text::new(text)),
        _ => return Err(NeedsSlowPath),
    }
    Ok(out)
}

/// Like `SmallMap::get`, for a map that is read too rarely to be worth indexing.
#[inline]
pub fn get<'a>(map: &'a [u8], name: &[u8]) -> Result<Option<Raw<'a>>, NeedsSlowPath> {
    for (place, (key, value)) in Record::new(map).fields().enumerate() {
        if key.as_text().filter(|_| place < MAX_FIELDS && map.len() <= MAX_BYTES).ok_or(NeedsSlowPath)? == name {
            return Ok(Some(value));
        }
    }
    Ok(None)
}

/// Compares decoded values, because msgpack has several encodings for one value.
#[inline]
pub fn is_same(old: Value<'_>, new: Value<'_>) -> bool {
    match (old, new) {
        (Value::Float(old), Value::Float(new)) => old.to_bits() == new.to_bits(),
        _ => old == new,
    }
}
