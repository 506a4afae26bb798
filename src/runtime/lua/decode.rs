//! Converts msgpack values to Lua values. A map stays encoded, behind the table that `records.lua` describes.

use std::cmp::Ordering;
use std::ptr::without_provenance_mut;

use mlua::{AnyUserData, LightUserData, Lua, LuaString, MetaMethod, Table, UserData, UserDataMethods};

use super::error::OWN_CODE;
use crate::event::encode::OpenHeader;
use crate::event::{Number, Raw, Record, Value, decode};
use crate::ruby;

pub fn private_key(number: usize) -> mlua::Value {
    mlua::Value::LightUserData(LightUserData(without_provenance_mut(number)))
}

pub const BYTES: usize = 1;
pub const FIELDS: usize = 2;
/// The value of a field that was set to `nil`.
pub const REMOVED: usize = 3;

/// A map with more fields is decoded all at once, because searching it for each field would take quadratic time.
const MAX_FIELDS_TO_SEARCH: usize = 64;

/// Holds the metatables of records and of arrays.
#[derive(Clone)]
pub struct Decoder {
    pub record: Table,
    array: Table,
}

impl Decoder {
    pub fn install(lua: &Lua) -> mlua::Result<Self> {
        let decoder = Self { record: lua.create_table()?, array: lua.create_table()? };
        let private = [("null", 0), ("BYTES", BYTES), ("FIELDS", FIELDS), ("REMOVED", REMOVED)];
        let host = lua.create_table_from(private.map(|(name, number)| (name, private_key(number))))?;
        host.set("Record", &decoder.record)?;
        host.set("Array", &decoder.array)?;
        let one = decoder.clone();
        let all = decoder.clone();
        let read = move |lua: &Lua, (map, name): (LuaString, LuaString)| {
            one.read(lua, Record::new(&map.as_bytes()), &name.as_bytes())
        };
        host.set("read", lua.create_function(read)?)?;
        let read_all = move |lua: &Lua, map: LuaString| all.read_all(lua, Record::new(&map.as_bytes()));
        host.set("read_all", lua.create_function(read_all)?)?;
        host.set("without", lua.create_function(without)?)?;

        let null = lua.create_table_from([("__tostring", lua.create_function(|_, ()| Ok("null"))?)])?;
        null.set("__metatable", "null")?;
        lua.set_type_metatable::<LightUserData>(Some(null));
        lua.load(include_str!("records.lua")).set_name(OWN_CODE).call::<()>(host)?;
        Ok(decoder)
    }

    /// Returns a field's value and whether it is a container, or `(nil, None)` if the map is too large to search.
    fn read(&self, lua: &Lua, map: Record<'_>, name: &[u8]) -> mlua::Result<(mlua::Value, Option<bool>)> {
        if decode::head(map.raw().bytes()).is_ok_and(|head| head.children / 2 > MAX_FIELDS_TO_SEARCH) {
            return Ok((mlua::Nil, None));
        }
        let mut scratch = Vec::new();
        let found = map.fields().find(|(key, _)| ruby::to_s(key.value(), &mut scratch) == name);
        let value = found.map_or(Ok(mlua::Nil), |(_, value)| self.value(lua, value))?;
        let is_container = value.is_table();
        Ok((value, Some(is_container)))
    }

    fn read_all(&self, lua: &Lua, map: Record<'_>) -> mlua::Result<Table> {
        let fields = lua.create_table_from([(0, true)])?;
        let mut scratch = Vec::new();
        for (key, value) in map.fields() {
            let name = lua.create_string(ruby::to_s(key.value(), &mut scratch))?;
            if fields.raw_get::<mlua::Value>(&name)?.is_nil() {
                fields.raw_push(&name)?;
                fields.raw_set(name, self.value(lua, value)?)?;
            }
        }
        Ok(fields)
    }

    pub fn value(&self, lua: &Lua, raw: Raw<'_>) -> mlua::Result<mlua::Value> {
        Ok(match raw.value() {
            Value::Nil => mlua::Value::NULL,
            Value::Bool(value) => mlua::Value::Boolean(value),
            Value::Int(number) => mlua::Value::Integer(number),
            Value::Float(number) => mlua::Value::Number(number),
            Value::Text(text) => mlua::Value::String(lua.create_string(text)?),
            Value::BigInt(_) | Value::Ext(..) => {
                let opaque = lua.create_userdata(Opaque)?;
                opaque.set_user_value(lua.create_string(raw.bytes())?)?;
                mlua::Value::UserData(opaque)
            }
            Value::Array(items) => {
                let table = lua.create_table_with_capacity(items.len(), 0)?;
                items.iter().try_for_each(|item| table.raw_push(self.value(lua, item)?))?;
                self.mark_as_array(&table)?;
                mlua::Value::Table(table)
            }
            Value::Map(_) => {
                let table = lua.create_table_with_capacity(0, 2)?;
                table.raw_set(private_key(BYTES), lua.create_string(raw.bytes())?)?;
                table.raw_set(private_key(FIELDS), false)?;
                table.set_metatable(Some(self.record.clone()))?;
                mlua::Value::Table(table)
            }
        })
    }

    pub fn mark_as_array(&self, table: &Table) -> mlua::Result<()> {
        table.set_metatable(Some(self.array.clone()))
    }

    /// The `BYTES` of a table that is a record.
    pub fn bytes_of(&self, table: &Table) -> mlua::Result<Option<LuaString>> {
        let is_record = table.metatable().is_some_and(|metatable| metatable.to_pointer() == self.record.to_pointer());
        if is_record { table.get(private_key(BYTES)) } else { Ok(None) }
    }

    pub fn is_array(&self, table: &Table) -> bool {
        table.metatable().is_some_and(|metatable| metatable.to_pointer() == self.array.to_pointer())
    }
}

fn without(lua: &Lua, (map, name): (LuaString, LuaString)) -> mlua::Result<LuaString> {
    let map = map.as_bytes();
    let name = name.as_bytes();
    let mut out = Vec::new();
    let mut scratch = Vec::new();
    let kept = Record::new(&map).fields().filter(|(key, _)| ruby::to_s(key.value(), &mut scratch) != &*name);
    let header = OpenHeader::new(&mut out);
    let count = kept.map(|(key, value)| out.extend(key.bytes().iter().chain(value.bytes()))).count();
    header.close_map(&mut out, count);
    lua.create_string(out)
}

/// A value that Lua has no type for: an integer from 2^63 up, or an extension. Its user value holds its encoding.
pub struct Opaque;

impl Opaque {
    pub fn bytes(value: &AnyUserData) -> Option<LuaString> {
        value.is::<Self>().then(|| value.user_value().ok())?
    }

    fn number(value: &mlua::Value) -> Option<Number> {
        match value {
            mlua::Value::Integer(number) => Some(Number::Whole((*number).into())),
            mlua::Value::Number(number) => Some(Number::Float(*number)),
            other => Number::of(Raw::new(&Self::bytes(other.as_userdata()?)?.as_bytes()).value()),
        }
    }

    fn text(lua: &Lua, value: mlua::Value) -> mlua::Result<Vec<u8>> {
        Ok(match value.as_userdata().and_then(Self::bytes) {
            Some(bytes) => ruby::to_s(Raw::new(&bytes.as_bytes()).value(), &mut Vec::new()).to_vec(),
            None => lua.unpack::<LuaString>(value)?.as_bytes().to_vec(),
        })
    }
}

impl UserData for Opaque {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        type Two = (mlua::Value, mlua::Value);
        let order = |(left, right): Two| Self::number(&left)?.partial_cmp(&Self::number(&right)?);
        methods.add_meta_function(MetaMethod::Lt, move |_, two| Ok(order(two).is_some_and(Ordering::is_lt)));
        methods.add_meta_function(MetaMethod::Le, move |_, two| Ok(order(two).is_some_and(Ordering::is_le)));
        methods.add_meta_function(MetaMethod::Eq, |_, (left, right)| Ok(Self::bytes(&left) == Self::bytes(&right)));
        methods.add_meta_function(MetaMethod::ToString, |lua, value| lua.create_string(Self::text(lua, value)?));
        methods.add_meta_function(MetaMethod::Concat, |lua, (left, right): Two| {
            lua.create_string([Self::text(lua, left)?, Self::text(lua, right)?].concat())
        });
    }
}
