//! The usual case of a call and of a record's field, on Lua's C interface. Through `mlua`, which locks and takes a
//! reference for each value, an event costs more than twice as much.
//!
//! A small record that has only had scalars read and written has no `FIELDS`: each change replaces its `BYTES`.
//! Whatever else happens goes to the general way in `records.lua` and `encode.rs`.
//!
//! Why this is sound: Lua calls these functions with a valid state and room for 20 values. Any call into Lua may jump
//! out of them, so they own nothing that has a destructor, and hold no borrow of `SCRATCH` across one. A string's bytes
//! are used only while the string is on the stack.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::ptr::{self, without_provenance};

use mlua::ffi::{self, lua_State};
use mlua::{Function, LightUserData, Lua, LuaString, Table};

use super::decode::{BYTES, FIELDS};
use super::edit;
use super::outbox::time_value;
use crate::event::{Event, Value, decode};

const BYTES_KEY: *const c_void = without_provenance(BYTES);
const FIELDS_KEY: *const c_void = without_provenance(FIELDS);

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Calls a script's function with an event.
pub struct Caller(Function);

struct Job<'a> {
    record: &'a [u8],
    returned: Option<&'a mut Vec<u8>>,
}

impl Caller {
    /// Also puts the quick metamethods in front of those that `metatable` has.
    pub fn install(lua: &Lua, metatable: &Table) -> mlua::Result<Self> {
        let close = |function: ffi::lua_CFunction, upvalue: mlua::Value| {
            // SAFETY: `exec_raw` has put the one upvalue on the stack.
            unsafe { lua.exec_raw::<Function>(upvalue, |state| ffi::lua_pushcclosure(state, function, 1)) }
        };
        metatable.set("__index", close(index, metatable.get("__index")?)?)?;
        metatable.set("__newindex", close(new_index, metatable.get("__newindex")?)?)?;
        close(call, mlua::Value::Table(metatable.clone())).map(Self)
    }

    /// Returns the function's first two results. If they are a record in the usual case and no other time, that goes to
    /// `returned` instead, if it is given.
    #[inline]
    pub fn call(
        &self,
        (function, tag): (&Function, &LuaString),
        event: Event<'_>,
        returned: Option<&mut Vec<u8>>,
    ) -> mlua::Result<(mlua::Value, mlua::Value)> {
        let mut job = Job { record: event.record.raw().bytes(), returned };
        self.0.call((LightUserData(ptr::from_mut(&mut job).cast()), time_value(event.time), function, tag))
    }
}

/// Takes a `Job`, the time, the function and the tag. Only `Caller::call` can reach it, and its job outlives the call.
unsafe extern "C-unwind" fn call(state: *mut lua_State) -> c_int {
    // SAFETY: see the module's header, and above.
    unsafe {
        let job = &mut *ffi::lua_touserdata(state, 1).cast::<Job<'_>>();
        ffi::lua_pushvalue(state, 2);
        ffi::lua_createtable(state, 0, 2);
        ffi::lua_pushlstring(state, job.record.as_ptr().cast(), job.record.len());
        ffi::lua_rawsetp(state, -2, BYTES_KEY);
        ffi::lua_pushboolean(state, 0);
        ffi::lua_rawsetp(state, -2, FIELDS_KEY);
        ffi::lua_pushvalue(state, ffi::lua_upvalueindex(1));
        ffi::lua_setmetatable(state, -2);
        ffi::lua_call(state, 3, 2);
        if let Some(returned) = &mut job.returned
            && (ffi::lua_isnil(state, 4) != 0 || ffi::lua_rawequal(state, 2, 4) != 0)
            && let Some(bytes @ [0x80..=0x8f | 0xde | 0xdf, ..]) = push_unchanged_bytes(state, 3)
            && bytes.len() <= job.record.len().max(edit::MAX_BYTES)
            // With some effort a script can get at the private keys.
            && decode::value_length(bytes) == Ok(bytes.len())
        {
            returned.extend_from_slice(bytes);
            return 0;
        }
        ffi::lua_settop(state, 4);
        2
    }
}

unsafe extern "C-unwind" fn index(state: *mut lua_State) -> c_int {
    // SAFETY: see the module's header.
    unsafe {
        let found = text_at(state, 2).zip(push_unchanged_bytes(state, 1)).map(|(name, map)| edit::get(map, name));
        match found.map(|found| found.map(|raw| raw.map_or(Value::Nil, |raw| raw.value()))) {
            Some(Ok(Value::Nil)) => ffi::lua_pushnil(state),
            Some(Ok(Value::Bool(value))) => ffi::lua_pushboolean(state, value.into()),
            Some(Ok(Value::Int(number))) => ffi::lua_pushinteger(state, number),
            Some(Ok(Value::Float(number))) => ffi::lua_pushnumber(state, number),
            Some(Ok(Value::Text(text))) => _ = ffi::lua_pushlstring(state, text.as_ptr().cast(), text.len()),
            _ => call_general_way(state, 2),
        }
        1
    }
}

unsafe extern "C-unwind" fn new_index(state: *mut lua_State) -> c_int {
    // SAFETY: see the module's header. Nothing touches `SCRATCH` between its borrow and the copy that Lua makes.
    unsafe {
        let new = match ffi::lua_type(state, 3) {
            ffi::LUA_TNIL => Some(None),
            ffi::LUA_TBOOLEAN => Some(Some(Value::Bool(ffi::lua_toboolean(state, 3) != 0))),
            ffi::LUA_TNUMBER if ffi::lua_isinteger(state, 3) != 0 => {
                Some(Some(Value::Int(ffi::lua_tointeger(state, 3))))
            }
            ffi::LUA_TNUMBER => Some(Some(Value::Float(ffi::lua_tonumber(state, 3)))),
            _ => text_at(state, 3).map(|text| Some(Value::Text(text))),
        };
        let changed = text_at(state, 2).zip(new).zip(push_unchanged_bytes(state, 1)).map(|((name, new), map)| {
            SCRATCH.with_borrow_mut(|out| {
                out.clear();
                edit::set(map, name, new, out).map(|is_changed| is_changed.then_some((out.as_ptr(), out.len())))
            })
        });
        match changed {
            Some(Ok(None)) => {}
            Some(Ok(Some((start, length)))) => {
                ffi::lua_pushlstring(state, start.cast(), length);
                ffi::lua_rawsetp(state, 1, BYTES_KEY);
            }
            _ => call_general_way(state, 3),
        }
        0
    }
}

/// Calls the upvalue with the first arguments, and leaves its result.
unsafe fn call_general_way(state: *mut lua_State, arguments: c_int) {
    // SAFETY: see the module's header.
    unsafe {
        ffi::lua_settop(state, arguments);
        ffi::lua_pushvalue(state, ffi::lua_upvalueindex(1));
        ffi::lua_insert(state, 1);
        ffi::lua_call(state, arguments, 1);
    }
}

/// The bytes of a record that has no `FIELDS`. Leaves up to two values on the stack.
#[inline]
unsafe fn push_unchanged_bytes<'a>(state: *mut lua_State, record: c_int) -> Option<&'a [u8]> {
    // SAFETY: a raw access needs a table, which is checked first.
    unsafe {
        if ffi::lua_type(state, record) != ffi::LUA_TTABLE
            || ffi::lua_rawgetp(state, record, FIELDS_KEY) != ffi::LUA_TBOOLEAN
        {
            return None;
        }
        ffi::lua_rawgetp(state, record, BYTES_KEY);
        text_at(state, -1)
    }
}

#[inline]
unsafe fn text_at<'a>(state: *mut lua_State, place: c_int) -> Option<&'a [u8]> {
    // SAFETY: for a string, `lua_tolstring` converts nothing and gives its length.
    unsafe {
        let mut length = 0;
        let start =
            (ffi::lua_type(state, place) == ffi::LUA_TSTRING).then(|| ffi::lua_tolstring(state, place, &mut length))?;
        Some(std::slice::from_raw_parts(start.cast(), length))
    }
}
