//! The usual case of a call and of a record's field, on Lua's C interface. Through `mlua`, which locks and takes a
//! reference for each value, an event costs more than twice as much.
//!
//! The newest event's record is an empty table that stands for the one `Draft`, for as long as only its scalars are read
//! and written. It is *released*, and gets the `BYTES` and `FIELDS` of the general way in `records.lua`, when anything
//! else is asked of it or the next event comes.
//!
//! Why this is sound: Lua calls these functions with a valid state and room for 20 values. Any call into Lua may jump
//! out of them, so they own nothing that has a destructor. A string's bytes are used only while the string is on the
//! stack. The `Desk` is an upvalue, so it outlives them and does not move, and no script runs while it is borrowed: the
//! sandbox has no finalizers.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::ptr::{self, without_provenance};

use mlua::ffi::{self, lua_State};
use mlua::{Function, LightUserData, Lua, LuaString, Table};

use super::decode::{BYTES, FIELDS};
use super::emit::time_value;
use super::small_map::{self, Draft};
use crate::event::{Event, Value};

const BYTES_KEY: *const c_void = without_provenance(BYTES);
const FIELDS_KEY: *const c_void = without_provenance(FIELDS);
/// The upvalues of each function: the general way's function or the metatable, and the `Desk`.
const GENERAL: c_int = ffi::lua_upvalueindex(1);
const DESK: c_int = ffi::lua_upvalueindex(2);
/// Any call may put out this much more than it took in.
const MOST_GROWTH: usize = 4 << 10;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Calls a script's function with an event.
pub struct Caller(Function);

/// A userdata, whose user value is the table that stands for the draft.
struct Desk {
    /// The address of that table, or null once it is released.
    table: *const c_void,
    draft: Draft,
}

struct Job<'a> {
    record: &'a [u8],
    returned: Option<&'a mut Vec<u8>>,
}

impl Caller {
    /// Also puts the quick metamethods in front of those that `metatable` has.
    pub fn install(lua: &Lua, metatable: &Table) -> mlua::Result<Self> {
        // SAFETY: the zeros are as many as a `Desk` has, and are a valid one. Lua aligns them for any pointer.
        let desk: mlua::Value = unsafe {
            lua.exec_raw((), |state| {
                ffi::lua_newuserdatauv(state, size_of::<Desk>(), 1).cast::<Desk>().write_bytes(0, 1)
            })
        }?;
        let close = |function: ffi::lua_CFunction, general: mlua::Value| {
            // SAFETY: `exec_raw` has put the two upvalues on the stack.
            unsafe { lua.exec_raw::<Function>((general, &desk), |state| ffi::lua_pushcclosure(state, function, 2)) }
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
        let desk = ffi::lua_touserdata(state, DESK).cast::<Desk>();
        release(state, desk);
        ffi::lua_pushvalue(state, 2);
        ffi::lua_createtable(state, 0, 2);
        ffi::lua_pushvalue(state, GENERAL);
        ffi::lua_setmetatable(state, -2);
        if (*desk).draft.load(job.record).is_ok() {
            (*desk).table = ffi::lua_topointer(state, -1);
            ffi::lua_pushvalue(state, -1);
            ffi::lua_setiuservalue(state, DESK, 1);
        } else {
            give_bytes(state, job.record);
        }
        ffi::lua_call(state, 3, 2);
        if let Some(returned) = &mut job.returned
            && (ffi::lua_isnil(state, 4) != 0 || ffi::lua_rawequal(state, 2, 4) != 0)
            && let Some(draft) = draft_at(state, 3, desk)
            && let map = draft.map()
            && map.len() <= job.record.len() + MOST_GROWTH
        {
            returned.extend_from_slice(map);
            return 0;
        }
        2
    }
}

unsafe extern "C-unwind" fn index(state: *mut lua_State) -> c_int {
    // SAFETY: see the module's header.
    unsafe {
        let desk = ffi::lua_touserdata(state, DESK).cast::<Desk>();
        let found = text_at(state, 2).and_then(|name| match draft_at(state, 1, desk) {
            Some(draft) => Some(Ok(draft.get(name))),
            None => push_unchanged_bytes(state, 1).map(|map| small_map::get(map, name)),
        });
        match found.map(|found| found.map(|raw| raw.map_or(Value::Nil, |raw| raw.value()))) {
            Some(Ok(Value::Nil)) => ffi::lua_pushnil(state),
            Some(Ok(Value::Bool(value))) => ffi::lua_pushboolean(state, value.into()),
            Some(Ok(Value::Int(number))) => ffi::lua_pushinteger(state, number),
            Some(Ok(Value::Float(number))) => ffi::lua_pushnumber(state, number),
            Some(Ok(Value::Text(text))) => _ = ffi::lua_pushlstring(state, text.as_ptr().cast(), text.len()),
            // This is how the general way comes by the private keys of a record that has none yet.
            _ if ffi::lua_islightuserdata(state, 2) != 0 && draft_at(state, 1, desk).is_some() => {
                release(state, desk);
                ffi::lua_rawget(state, 1);
            }
            _ => call_general_way(state, 2),
        }
        1
    }
}

unsafe extern "C-unwind" fn new_index(state: *mut lua_State) -> c_int {
    // SAFETY: see the module's header.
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
        let draft = draft_at(state, 1, ffi::lua_touserdata(state, DESK).cast());
        let is_set = text_at(state, 2).zip(new).zip(draft).is_some_and(|((name, new), draft)| {
            SCRATCH.with_borrow_mut(|encoded| draft.set(name, new, encoded).is_ok())
        });
        if !is_set {
            call_general_way(state, 3);
        }
        0
    }
}

/// The draft, if the value at `place` stands for it.
#[inline]
unsafe fn draft_at<'a>(state: *mut lua_State, place: c_int, desk: *mut Desk) -> Option<&'a mut Draft> {
    // SAFETY: see the module's header.
    unsafe {
        let is_it = ffi::lua_istable(state, place) != 0 && ffi::lua_topointer(state, place) == (*desk).table;
        is_it.then(|| &mut (*desk).draft)
    }
}

/// Frees the draft for another record. If memory runs out on the way, its table still stands for it.
#[inline]
unsafe fn release(state: *mut lua_State, desk: *mut Desk) {
    // SAFETY: see the module's header. While `table` is set, the user value is that table.
    unsafe {
        if !(*desk).table.is_null() {
            ffi::lua_getiuservalue(state, DESK, 1);
            give_bytes(state, (*desk).draft.map());
            ffi::lua_pop(state, 1);
            (*desk).table = ptr::null();
        }
    }
}

/// Sets the private keys of the new table on top of the stack, which has room for them.
#[inline]
unsafe fn give_bytes(state: *mut lua_State, map: &[u8]) {
    // SAFETY: see the module's header.
    unsafe {
        ffi::lua_pushlstring(state, map.as_ptr().cast(), map.len());
        ffi::lua_rawsetp(state, -2, BYTES_KEY);
        ffi::lua_pushboolean(state, 0);
        ffi::lua_rawsetp(state, -2, FIELDS_KEY);
    }
}

/// Calls the general way's function with the first arguments, and leaves its result.
unsafe fn call_general_way(state: *mut lua_State, arguments: c_int) {
    // SAFETY: see the module's header.
    unsafe {
        ffi::lua_settop(state, arguments);
        ffi::lua_pushvalue(state, GENERAL);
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
