//! Encodes Lua values as msgpack. Record fields that a script has not changed keep their bytes and their order.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use mlua::{Lua, Table};

use super::budget::Budget;
use super::decode::{Decoder, FIELDS, Opaque, REMOVED, private_key};
use super::error::{OUTPUT_TOO_LARGE, fail};
use crate::event::encode::{self, OpenHeader};
use crate::event::{MAX_DEPTH, Raw, Record, Text, Value, decode};
use crate::ruby;

/// The instructions charged for each table. This limits tables that share subtables, and so expand exponentially.
const COST_OF_TABLE: u64 = 16;
const MAX_CHANGES_TO_SEARCH: usize = 8;
const MAX_SPARE_BYTES: usize = 64 << 10;
const TOO_DEEP: &str = "a table contains itself, or nests deeper than 256";

pub struct Encoder {
    decoder: Decoder,
    budget: Arc<Budget>,
    /// How many more bytes the current value may have.
    room: usize,
    spare: Vec<EncodedFields>,
}

/// Field names with their encoded values. A removed field has an empty value.
#[derive(Default)]
struct EncodedFields {
    bytes: Vec<u8>,
    places: Vec<FieldSpan>,
}

struct FieldSpan {
    name: Range<usize>,
    value: Range<usize>,
    is_written: bool,
}

impl Encoder {
    pub fn new(decoder: Decoder, budget: Arc<Budget>) -> Self {
        Self { decoder, budget, room: 0, spare: Vec::new() }
    }

    /// Appends a valid value of at most about `room` bytes. After an error nothing is appended.
    pub fn write(&mut self, lua: &Lua, value: &mlua::Value, room: usize, out: &mut Vec<u8>) -> mlua::Result<()> {
        let start = out.len();
        self.room = room;
        let written = self.value(lua, value, 0, out).and_then(|()| {
            // A record that the script has put into another table may now be nested too deeply.
            if decode::value_length(&out[start..]) == Ok(out.len() - start) { Ok(()) } else { fail(TOO_DEEP) }
        });
        written.inspect_err(|_| out.truncate(start))
    }

    pub fn encode(&mut self, lua: &Lua, value: &mlua::Value, room: usize) -> mlua::Result<Vec<u8>> {
        let mut out = Vec::new();
        self.write(lua, value, room, &mut out).map(|()| out)
    }

    fn take_room(&mut self, bytes: usize) -> mlua::Result<()> {
        self.room = self.room.checked_sub(bytes).map_or_else(|| fail(OUTPUT_TOO_LARGE), Ok)?;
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
        if fields.bytes.capacity() <= MAX_SPARE_BYTES {
            fields.bytes.clear();
            fields.places.clear();
            self.spare.push(fields);
        }
        Ok(())
    }

    /// A table is an array if its keys are exactly 1 to n. A table marked as an array may be empty or have holes.
    fn array_length(&self, table: &Table) -> mlua::Result<Option<usize>> {
        let is_marked = self.decoder.is_array(table);
        if !is_marked && table.raw_len() == 0 {
            return Ok(None);
        }
        let mut count = 0;
        let mut last = 0;
        for pair in table.pairs::<mlua::Value, mlua::Value>() {
            let mlua::Value::Integer(index @ 1..) = pair?.0 else { return Ok(None) };
            count += 1;
            last = last.max(index as usize);
        }
        Ok((is_marked || count == last).then_some(last))
    }

    fn add(
        &mut self,
        lua: &Lua,
        name: &[u8],
        value: &mlua::Value,
        depth: usize,
        to: &mut EncodedFields,
    ) -> mlua::Result<()> {
        self.take_room(name.len() + 1)?;
        self.budget.spend(lua, 4)?;
        let start = to.bytes.len();
        to.bytes.extend_from_slice(name);
        let middle = to.bytes.len();
        if *value != private_key(REMOVED) {
            self.value(lua, value, depth + 1, &mut to.bytes)?;
        }
        to.places.push(FieldSpan { name: start..middle, value: middle..to.bytes.len(), is_written: false });
        Ok(())
    }
}

impl EncodedFields {
    /// Sorts the fields by name, because Lua's own order differs from one run to the next.
    fn write_sorted(&mut self, out: &mut Vec<u8>) -> mlua::Result<()> {
        let name = |place: &FieldSpan| &self.bytes[place.name.clone()];
        self.places.sort_unstable_by_key(name);
        if let Some(duplicates) = self.places.windows(2).find(|two| name(&two[0]) == name(&two[1])) {
            let name = String::from_utf8_lossy(name(&duplicates[0]));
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
        let index = (places.len() > MAX_CHANGES_TO_SEARCH)
            .then(|| HashMap::from_iter(places.iter().enumerate().map(|(at, place)| (&bytes[place.name.clone()], at))));
        let header = OpenHeader::new(out);
        let mut count = 0;
        let mut scratch = Vec::new();
        for (key, old) in original.fields() {
            let name = ruby::to_s(key.value(), &mut scratch);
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

    /// Writes the fields that are not written yet, and returns their number.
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
