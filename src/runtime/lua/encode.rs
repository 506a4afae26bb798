//! Lua values as msgpack. What a script has not changed of a record keeps its bytes and its place.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use mlua::{Lua, Table};

use super::budget::Budget;
use super::decode::{Decoder, FIELDS, Opaque, REMOVED, private_key};
use super::fail;
use crate::event::encode::{self, OpenHeader};
use crate::event::{MAX_DEPTH, Raw, Record, Text, Value, decode};
use crate::ruby;

/// In instructions. It bounds tables that share their parts, and so have exponentially many.
const COST_OF_TABLE: u64 = 16;
const MOST_CHANGES_TO_SEARCH: usize = 8;
const MOST_SPARE_BYTES: usize = 64 << 10;
const TOO_DEEP: &str = "a table holds itself, or nests deeper than 256";

pub struct Encoder {
    decoder: Decoder,
    budget: Arc<Budget>,
    /// How many more bytes the present value may have.
    room: usize,
    spare: Vec<Fields>,
}

/// Names, each with its encoded value. That is empty for a field that was removed.
#[derive(Default)]
struct Fields {
    bytes: Vec<u8>,
    places: Vec<Place>,
}

struct Place {
    name: Range<usize>,
    value: Range<usize>,
    is_written: bool,
}

impl Encoder {
    pub fn new(decoder: Decoder, budget: Arc<Budget>) -> Self {
        Self { decoder, budget, room: 0, spare: Vec::new() }
    }

    /// Appends a sound value of about `room` bytes at most, or nothing.
    pub fn write(&mut self, lua: &Lua, value: &mlua::Value, room: usize, out: &mut Vec<u8>) -> mlua::Result<()> {
        let start = out.len();
        self.room = room;
        let written = self.value(lua, value, 0, out).and_then(|()| {
            // The bytes of a record may now lie deeper than they did.
            if decode::value_length(&out[start..]) == Ok(out.len() - start) { Ok(()) } else { fail(TOO_DEEP) }
        });
        written.inspect_err(|_| out.truncate(start))
    }

    fn take_room(&mut self, bytes: usize) -> mlua::Result<()> {
        self.room = self.room.checked_sub(bytes).map_or_else(|| fail(super::emit::TOO_MUCH), Ok)?;
        Ok(())
    }

    fn value(&mut self, lua: &Lua, value: &mlua::Value, depth: usize, out: &mut Vec<u8>) -> mlua::Result<()> {
        let start = out.len();
        match value {
            mlua::Value::Table(table) => return self.table(lua, table, depth, out),
            mlua::Value::String(text) => encode::text(out, Text::new(&text.as_bytes())),
            mlua::Value::Integer(number) => encode::int(out, *number),
            mlua::Value::Number(number) => encode::float(out, *number),
            mlua::Value::Boolean(value) => encode::bool(out, *value),
            _ if value.is_nil() || value.is_null() => encode::nil(out),
            mlua::Value::UserData(data) if let Some(bytes) = Opaque::bytes(data) => out.extend(&*bytes.as_bytes()),
            other => return fail(format_args!("a record cannot hold a {}", other.type_name())),
        }
        self.take_room(out.len() - start)
    }

    fn table(&mut self, lua: &Lua, table: &Table, depth: usize, out: &mut Vec<u8>) -> mlua::Result<()> {
        if depth == MAX_DEPTH {
            return fail(TOO_DEEP);
        }
        self.budget.spend(lua, COST_OF_TABLE)?;
        let mut fields = self.spare.pop().unwrap_or_default();
        if let Some(original) = self.decoder.bytes_of(table)? {
            let original = original.as_bytes();
            self.take_room(original.len())?;
            if let mlua::Value::Table(changes) = table.raw_get(private_key(FIELDS))? {
                for index in 1..=changes.raw_len() {
                    let mlua::Value::String(name) = changes.raw_get(index)? else { continue };
                    self.add(lua, &name.as_bytes(), &changes.raw_get(&name)?, depth, &mut fields)?;
                }
            }
            fields.write_over(Record::new(&original), out);
        } else if let Some(length) = self.array_length(table)? {
            encode::array_header(out, length);
            self.budget.spend(lua, length as u64)?;
            (1..=length).try_for_each(|index| self.value(lua, &table.raw_get(index)?, depth + 1, out))?;
        } else {
            for pair in table.pairs::<mlua::Value, mlua::Value>() {
                let (key, value) = pair?;
                let kind = key.type_name();
                let Some(name) = lua.coerce_string(key)? else {
                    return fail(format_args!("a field's name cannot be a {kind}"));
                };
                self.add(lua, &name.as_bytes(), &value, depth, &mut fields)?;
            }
            fields.write_sorted(out)?;
        }
        if fields.bytes.capacity() <= MOST_SPARE_BYTES {
            fields.bytes.clear();
            fields.places.clear();
            self.spare.push(fields);
        }
        Ok(())
    }

    /// An array has the keys 1 to n and no other. One that came as an array, or from `array`, may be empty or have holes.
    fn array_length(&self, table: &Table) -> mlua::Result<Option<usize>> {
        let is_marked = self.decoder.is_array(table);
        if !is_marked && table.raw_len() == 0 {
            return Ok(None);
        }
        let (mut count, mut last) = (0, 0);
        for pair in table.pairs::<mlua::Value, mlua::Value>() {
            let mlua::Value::Integer(index @ 1..) = pair?.0 else { return Ok(None) };
            (count, last) = (count + 1, last.max(index as usize));
        }
        Ok((is_marked || count == last).then_some(last))
    }

    fn add(&mut self, lua: &Lua, name: &[u8], value: &mlua::Value, depth: usize, to: &mut Fields) -> mlua::Result<()> {
        self.take_room(name.len() + 1)?;
        self.budget.spend(lua, 4)?;
        let start = to.bytes.len();
        to.bytes.extend_from_slice(name);
        let middle = to.bytes.len();
        if *value != private_key(REMOVED) {
            self.value(lua, value, depth + 1, &mut to.bytes)?;
        }
        to.places.push(Place { name: start..middle, value: middle..to.bytes.len(), is_written: false });
        Ok(())
    }
}

impl Fields {
    /// Lua's own order differs from one run to the next.
    fn write_sorted(&mut self, out: &mut Vec<u8>) -> mlua::Result<()> {
        let name = |place: &Place| &self.bytes[place.name.clone()];
        self.places.sort_unstable_by_key(name);
        if let Some(twins) = self.places.windows(2).find(|two| name(&two[0]) == name(&two[1])) {
            let name = String::from_utf8_lossy(name(&twins[0]));
            return fail(format_args!("a table has the key {name} both as a number and as a string"));
        }
        encode::map_header(out, self.places.len());
        self.write_rest(out);
        Ok(())
    }

    fn write_over(&mut self, original: Record<'_>, out: &mut Vec<u8>) {
        let Self { bytes, places } = self;
        if places.is_empty() {
            return out.extend_from_slice(original.raw().bytes());
        }
        let index = (places.len() > MOST_CHANGES_TO_SEARCH)
            .then(|| HashMap::from_iter(places.iter().enumerate().map(|(at, place)| (&bytes[place.name.clone()], at))));
        let (header, mut count, mut printed) = (OpenHeader::new(out), 0, Vec::new());
        for (key, old) in original.fields() {
            let name = ruby::to_s(key.value(), &mut printed);
            let change = match &index {
                Some(index) => index.get(name).map(|&at| &mut places[at]),
                None => places.iter_mut().find(|place| bytes[place.name.clone()] == *name),
            };
            let new = match change {
                Some(place) if place.value.is_empty() => continue,
                Some(place) if !place.is_written => {
                    place.is_written = true;
                    Some(Raw::new(&bytes[place.value.clone()]))
                }
                _ => None,
            };
            out.extend_from_slice(key.bytes());
            match new {
                Some(new) => write_in_place_of(old, new, out),
                None => out.extend_from_slice(old.bytes()),
            }
            count += 1;
        }
        count += self.write_rest(out);
        header.close_map(out, count);
    }

    /// Returns how many fields that were.
    fn write_rest(&self, out: &mut Vec<u8>) -> usize {
        let mut count = 0;
        for place in self.places.iter().filter(|place| !place.is_written && !place.value.is_empty()) {
            encode::text(out, Text::new(&self.bytes[place.name.clone()]));
            out.extend_from_slice(&self.bytes[place.value.clone()]);
            count += 1;
        }
        count
    }
}

/// A value that was only read keeps its encoding.
fn write_in_place_of(old: Raw<'_>, new: Raw<'_>, out: &mut Vec<u8>) {
    let is_same = match (old.value(), new.value()) {
        (Value::Array(olds), Value::Array(news)) if olds.len() == news.len() => {
            out.extend_from_slice(&old.bytes()[..decode::head(old.bytes()).map_or(0, |head| head.size)]);
            return olds.iter().zip(news.iter()).for_each(|(old, new)| write_in_place_of(old, new, out));
        }
        (old, new) => super::small_map::is_same(old, new),
    };
    out.extend_from_slice(if is_same { old } else { new }.bytes());
}
