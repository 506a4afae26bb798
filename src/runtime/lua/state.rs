//! Serializes the `state` table, to pass it to a reloaded script or to save it in the state folder.
//!
//! Version 1 is the msgpack array `[1, TABLE]`. A table is a map with keys of any scalar type, and one that is marked
//! as an array is wrapped in an array of one. A record, `null` or opaque value is an extension of type 1 around its own
//! msgpack. A table that has been written before is an extension of type 2 around its number, counted from 0 in the
//! order in which tables start.

use std::ffi::c_void;

use foldhash::HashMap;
use mlua::{Lua, Table};

use super::decode::Decoder;
use super::encode::Encoder;
use super::fail;
use crate::event::encode::{self, OpenHeader};
use crate::event::{Raw, Value, decode};

const VERSION: i64 = 1;
const EVENT_DATA: i8 = 1;
const EARLIER_TABLE: i8 = 2;
/// An array's wrapper adds a level, so twice this depth must be within what `decode` accepts.
const MAX_DEPTH: usize = 100;

pub const EMPTY: &[u8] = &[0x92, VERSION as u8, 0x80];

pub struct StateWriter<'a> {
    lua: &'a Lua,
    decoder: &'a Decoder,
    encoder: &'a mut Encoder,
    limit: usize,
    numbers: HashMap<*const c_void, u32>,
    depth: usize,
    pub bytes: Vec<u8>,
    /// How many values could not be kept: functions, and tables that nest too deep.
    pub left_out: usize,
}

impl<'a> StateWriter<'a> {
    pub fn take(lua: &'a Lua, decoder: &'a Decoder, encoder: &'a mut Encoder, limit: usize) -> mlua::Result<Self> {
        let bytes = EMPTY[..2].to_vec();
        let mut snapshot =
            Self { lua, decoder, encoder, limit, numbers: HashMap::default(), depth: 0, bytes, left_out: 0 };
        match lua.globals().raw_get("state")? {
            mlua::Value::Nil => snapshot.bytes = EMPTY.into(),
            state if state.is_table() && snapshot.value(&state)? => {}
            _ => return fail("`state` must be a table of plain values"),
        }
        Ok(snapshot)
    }

    /// Returns whether the value could be written.
    fn value(&mut self, value: &mlua::Value) -> mlua::Result<bool> {
        let Some(room) = self.limit.checked_sub(self.bytes.len()) else {
            return fail("`state` is larger than the `memory_limit`");
        };
        match value {
            mlua::Value::Table(table) if self.decoder.bytes_of(table)?.is_none() => self.table(table),
            mlua::Value::Table(_) | mlua::Value::UserData(_) | mlua::Value::LightUserData(_) => {
                let mut data = Vec::new();
                let is_written = self.encoder.write(self.lua, value, room, &mut data).is_ok();
                let _ = rmp::encode::write_ext_meta(&mut self.bytes, data.len() as u32, EVENT_DATA);
                self.bytes.append(&mut data);
                Ok(is_written)
            }
            _ => Ok(self.encoder.write(self.lua, value, usize::MAX, &mut self.bytes).is_ok()),
        }
    }

    fn table(&mut self, table: &Table) -> mlua::Result<bool> {
        if let Some(number) = self.numbers.get(&table.to_pointer()) {
            let _ = rmp::encode::write_ext_meta(&mut self.bytes, 4, EARLIER_TABLE);
            self.bytes.extend(number.to_be_bytes());
            return Ok(true);
        }
        if self.depth == MAX_DEPTH {
            return Ok(false);
        }
        self.numbers.insert(table.to_pointer(), self.numbers.len() as u32);
        self.depth += 1;
        if self.decoder.is_array(table) {
            encode::array_header(&mut self.bytes, 1);
        }
        let header = OpenHeader::new(&mut self.bytes);
        let mut count = 0;
        for pair in table.pairs::<mlua::Value, mlua::Value>() {
            let (key, value) = pair?;
            let start = self.bytes.len();
            if !key.is_table() && self.value(&key)? && self.value(&value)? {
                count += 1;
            } else {
                self.bytes.truncate(start);
                self.left_out += 1;
            }
        }
        header.close_map(&mut self.bytes, count);
        self.depth -= 1;
        Ok(true)
    }
}

pub fn restore(lua: &Lua, decoder: &Decoder, bytes: &[u8]) -> mlua::Result<mlua::Value> {
    if let Value::Array(parts) = validated(bytes)?.value()
        && let (Some(Value::Int(VERSION)), Some(table)) = (parts.get(0).map(Raw::value), parts.get(1))
    {
        return restore_value(lua, decoder, &lua.create_table()?, table);
    }
    fail("the stored state is of an unknown version")
}

fn validated(bytes: &[u8]) -> mlua::Result<Raw<'_>> {
    if decode::value_length(bytes) == Ok(bytes.len()) {
        Ok(Raw::new(bytes))
    } else {
        fail("the stored state is damaged")
    }
}

fn restore_value(lua: &Lua, decoder: &Decoder, tables: &Table, raw: Raw<'_>) -> mlua::Result<mlua::Value> {
    match raw.value() {
        Value::Map(map) => {
            let table = lua.create_table()?;
            tables.raw_push(&table)?;
            for (key, value) in map.fields() {
                table
                    .raw_set(restore_value(lua, decoder, tables, key)?, restore_value(lua, decoder, tables, value)?)?;
            }
            Ok(mlua::Value::Table(table))
        }
        Value::Array(wrapper) if let Some(table) = wrapper.get(0) => {
            let table = lua.unpack(restore_value(lua, decoder, tables, table)?)?;
            decoder.mark_as_array(&table).map(|()| mlua::Value::Table(table))
        }
        Value::Ext(EVENT_DATA, bytes) => decoder.value(lua, validated(bytes)?),
        Value::Ext(EARLIER_TABLE, &[a, b, c, d]) => tables.raw_get(u64::from(u32::from_be_bytes([a, b, c, d])) + 1),
        _ => decoder.value(lua, raw),
    }
}
