//! A small encoded map whose scalars are read and changed in place, for `fast_path`.

use std::ops::Range;

use crate::event::{Raw, Record, Text, Value, decode, encode};

/// A change moves the fields after it, so a larger map has its changes noted instead.
pub const MAX_BYTES: usize = 16 << 10;
const MAX_FIELDS: usize = 64;
/// The longest header of a map of up to `MAX_FIELDS`.
const HEADER: usize = 3;

/// What the general way has to deal with: a large map, a key that is no text, or one that is there twice.
pub struct Unusual;

/// It lives in Lua's memory, so it must own nothing, and zeros must be a valid value of it.
pub struct Draft {
    count: usize,
    /// Where each field starts in `bytes`, and then where the last one ends.
    starts: [u16; MAX_FIELDS + 1],
    prints: [u16; MAX_FIELDS],
    bytes: [u8; HEADER + MAX_BYTES],
}

/// Tells most names apart.
#[inline(always)]
fn print(name: &[u8]) -> u16 {
    u16::from_le_bytes([name.len() as u8, name.last().copied().unwrap_or(0)])
}

impl Draft {
    /// `map` must be sound. After an error the draft is not to be used.
    #[inline]
    pub fn load(&mut self, map: &[u8]) -> Result<(), Unusual> {
        let head = decode::head(map).ok().filter(|head| head.children <= 2 * MAX_FIELDS).ok_or(Unusual)?;
        let fields = &map[head.size..];
        self.bytes[HEADER..].get_mut(..fields.len()).ok_or(Unusual)?.copy_from_slice(fields);
        let mut end = HEADER;
        for (place, (key, value)) in Record::new(map).fields().enumerate() {
            (self.starts[place], self.prints[place]) = (end as u16, print(key.as_text().ok_or(Unusual)?));
            end += key.bytes().len() + value.bytes().len();
        }
        self.count = head.children / 2;
        self.starts[self.count] = end as u16;
        Ok(())
    }

    /// The encoded map.
    #[inline]
    pub fn map(&mut self) -> &[u8] {
        let (header, start) =
            if self.count < 16 { ([0, 0, 0x80 | self.count as u8], 2) } else { ([0xde, 0, self.count as u8], 0) };
        self.bytes[..HEADER].copy_from_slice(&header);
        &self.bytes[start..self.start(self.count)]
    }

    #[inline]
    pub fn get(&self, name: &[u8]) -> Option<Raw<'_>> {
        self.find(name, 0).map(|(_, value)| Raw::new(&self.bytes[value]))
    }

    /// Sets a field to a scalar, or removes it. After an error nothing has changed.
    #[inline]
    pub fn set(&mut self, name: &[u8], new: Option<Value<'_>>, encoded: &mut Vec<u8>) -> Result<(), Unusual> {
        let found = self.find(name, 0);
        let too_long = name.len() > MAX_BYTES || matches!(new, Some(Value::Text(text)) if text.len() > MAX_BYTES);
        if too_long || found.as_ref().is_some_and(|(place, _)| self.find(name, place + 1).is_some()) {
            return Err(Unusual);
        }
        encoded.clear();
        match (found, new) {
            (None, None) => {}
            (Some((_, old)), Some(new)) if is_same(Raw::new(&self.bytes[old.clone()]).value(), new) => {}
            (Some((place, old)), Some(new)) => self.replace(old, write_scalar(new, encoded)?, place + 1)?,
            (Some((place, old)), None) => {
                self.replace(self.start(place)..old.end, &[], place + 1)?;
                self.starts.copy_within(place + 1..=self.count, place);
                self.prints.copy_within(place + 1..self.count, place);
                self.count -= 1;
            }
            (None, Some(_)) if self.count == MAX_FIELDS => return Err(Unusual),
            (None, Some(new)) => {
                encode::text(encoded, Text::new(name));
                let (start, field) = (self.start(self.count), write_scalar(new, encoded)?);
                self.bytes[start..].get_mut(..field.len()).ok_or(Unusual)?.copy_from_slice(field);
                self.prints[self.count] = print(name);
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

    /// The place of the first such field from `first` on, and where its value is.
    #[inline(always)]
    fn find(&self, name: &[u8], first: usize) -> Option<(usize, Range<usize>)> {
        let wanted = print(name);
        (first..self.count).filter(|&place| self.prints[place] == wanted).find_map(|place| {
            let (start, end) = (self.start(place), self.start(place + 1));
            let field = &self.bytes[start..end];
            let key_length = decode::short_length(field).or_else(|| decode::value_length(field).ok())?;
            (Raw::new(field).as_text() == Some(name)).then_some((place, start + key_length..end))
        })
    }

    /// `next` is the place of the first field after `old`.
    #[inline]
    fn replace(&mut self, old: Range<usize>, new: &[u8], next: usize) -> Result<(), Unusual> {
        let (end, moved_to) = (self.start(self.count), old.start + new.len());
        if moved_to + (end - old.end) > self.bytes.len() {
            return Err(Unusual);
        }
        self.bytes.copy_within(old.end..end, moved_to);
        self.bytes[old.start..moved_to].copy_from_slice(new);
        for start in &mut self.starts[next..=self.count] {
            *start = *start - old.end as u16 + moved_to as u16;
        }
        Ok(())
    }
}

/// Returns all of `out`.
#[inline]
fn write_scalar<'a>(value: Value<'_>, out: &'a mut Vec<u8>) -> Result<&'a [u8], Unusual> {
    match value {
        Value::Bool(value) => encode::bool(out, value),
        Value::Int(number) => encode::int(out, number),
        Value::Float(number) => encode::float(out, number),
        Value::Text(text) => encode::text(out, Text::new(text)),
        _ => return Err(Unusual),
    }
    Ok(out)
}

/// As `Draft::get`, for a map that is read too seldom to be made a draft.
#[inline]
pub fn get<'a>(map: &'a [u8], name: &[u8]) -> Result<Option<Raw<'a>>, Unusual> {
    for (place, (key, value)) in Record::new(map).fields().enumerate() {
        if key.as_text().filter(|_| place < MAX_FIELDS && map.len() <= MAX_BYTES).ok_or(Unusual)? == name {
            return Ok(Some(value));
        }
    }
    Ok(None)
}

/// Msgpack has several encodings for one value.
#[inline]
pub fn is_same(old: Value<'_>, new: Value<'_>) -> bool {
    match (old, new) {
        (Value::Float(old), Value::Float(new)) => old.to_bits() == new.to_bits(),
        _ => old == new,
    }
}
