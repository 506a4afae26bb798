//! The fast path for calling a script and for accessing a record's fields. It uses Lua's C API directly, because `mlua`
//! takes a lock and a reference for each value, which more than doubles the cost of an event.
//!
//! The script sees the current event's record as an empty proxy table. While it reads and writes only scalars, the data
//! stays in one `SmallMap`. On any other access the table is *detached*: it gets the `BYTES` and `FIELDS` keys, and the
//! slow path in `records.lua` handles it from then on. If the script may have kept the table, it is also detached when
//! the next event arrives.
//!
//! Safety: Lua calls these functions with a valid state and stack space for 20 values. Any call into Lua may jump out
//! of them, so they own nothing that has a destructor. A string's bytes are used only while the string is on the stack.
//! The `CurrentRecord` is an upvalue, so it outlives them and does not move. No script runs while it or its scratch
//! buffer is borrowed, because the sandbox has no finalizers.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr::{self, without_provenance};
use std::sync::Arc;

use mlua::ffi::{self, lua_State};
use mlua::{Function, LightUserData, Lua, LuaString, Table};
use parking_lot::Mutex;

use super::decode::{BYTES, FIELDS};
use super::emit::fractional_seconds;
use super::escape::may_escape;
use super::small_map::{self, SmallMap};
use crate::event::{Event, Value};

const BYTES_KEY: *const c_void = without_provenance(BYTES);
const FIELDS_KEY: *const c_void = without_provenance(FIELDS);
/// The two upvalues of each function: the slow path's function (for `call`, the metatable), and the `CurrentRecord`.
const SLOW_PATH: c_int = ffi::lua_upvalueindex(1);
const CURRENT: c_int = ffi::lua_upvalueindex(2);
/// A returned record may grow by this many bytes without a check against the output limit.
const MAX_GROWTH: usize = 4 << 10;
/// The arguments are the tag, the time and the record.
const RECORD_ARGUMENT: u8 = 2;

/// Calls a script's function with an event.
pub struct Caller(Function);

/// The current event's record. It is a Lua userdata, whose user value is the proxy table.
struct CurrentRecord {
    /// The address of the proxy table, or null once that table is detached.
    table: *const c_void,
    /// The buffer in which a new value is encoded. The Lua state owns it, because a userdata has no destructor here.
    scratch: *mut Vec<u8>,
    map: SmallMap,
}

/// The function that a kind of plugin calls, such as `filter`.
pub struct Entry {
    pub function: Function,
    may_keep_record: bool,
}

/// Is given the record if the function returns its proxy table and an unchanged time. If it returns another event, the
/// function is called again with that, which saves a protected call.
pub type TakeRecord<'f, 'a> = &'f mut dyn FnMut(&[u8]) -> Option<Event<'a>>;

struct CallData<'f, 'a> {
    event: Event<'a>,
    take_record: Option<TakeRecord<'f, 'a>>,
    may_keep_record: bool,
}

impl Entry {
    pub fn new(function: Function) -> Self {
        Self { may_keep_record: may_escape(&function, RECORD_ARGUMENT), function }
    }
}

impl Caller {
    /// Also wraps the `__index` and `__newindex` of `metatable` in their fast versions.
    pub fn install(lua: &Lua, metatable: &Table) -> mlua::Result<Self> {
        let scratch = Arc::new(Mutex::new(Vec::<u8>::new()));
        lua.set_app_data(scratch.clone());
        // SAFETY: the userdata has the size of a `CurrentRecord`, and all zeros are a valid `CurrentRecord`. Lua aligns
        // it for pointers.
        let current: mlua::Value = unsafe {
            lua.exec_raw((), |state| {
                let current = ffi::lua_newuserdatauv(state, size_of::<CurrentRecord>(), 1).cast::<CurrentRecord>();
                current.write_bytes(0, 1);
                (*current).scratch = scratch.data_ptr();
            })
        }?;
        let close = |function: ffi::lua_CFunction, slow_path: mlua::Value| {
            // SAFETY: `exec_raw` has put the two upvalues on the stack.
            unsafe {
                lua.exec_raw::<Function>((slow_path, &current), |state| ffi::lua_pushcclosure(state, function, 2))
            }
        };
        metatable.set("__index", close(index, metatable.get("__index")?)?)?;
        metatable.set("__newindex", close(new_index, metatable.get("__newindex")?)?)?;
        close(call, mlua::Value::Table(metatable.clone())).map(Self)
    }

    /// Returns the function's first two results, or none if `take_record` has taken them.
    #[inline]
    pub fn call<'a>(
        &self,
        (entry, tag): (&Entry, &LuaString),
        event: Event<'a>,
        take_record: Option<TakeRecord<'_, 'a>>,
    ) -> mlua::Result<(mlua::Value, mlua::Value)> {
        let mut data = CallData { event, take_record, may_keep_record: entry.may_keep_record };
        self.0.call((LightUserData(ptr::from_mut(&mut data).cast()), &entry.function, tag))
    }
}

/// Takes `CallData`, the function and the tag. Only `Caller::call` can reach it, and keeps the data alive.
unsafe extern "C-unwind" fn call(state: *mut lua_State) -> c_int {
    const TIME: c_int = 4;
    const FIRST_RESULT: c_int = 5;
    const SECOND_RESULT: c_int = 6;
    // SAFETY: see the module's header, and above.
    unsafe {
        let data = &mut *ffi::lua_touserdata(state, 1).cast::<CallData<'_, '_>>();
        let current = ffi::lua_touserdata(state, CURRENT).cast::<CurrentRecord>();
        loop {
            let record = data.event.record.raw().bytes();
            match data.event.time.nanos() {
                0 => ffi::lua_pushinteger(state, data.event.time.seconds()),
                _ => ffi::lua_pushnumber(state, fractional_seconds(data.event.time)),
            }
            (2..=TIME).for_each(|place| ffi::lua_pushvalue(state, place));
            push_record(state, current, record, data.may_keep_record);
            ffi::lua_call(state, 3, 2);
            if let Some(take_record) = &mut data.take_record
                && (ffi::lua_isnil(state, SECOND_RESULT) != 0 || ffi::lua_rawequal(state, TIME, SECOND_RESULT) != 0)
                && let Some(map) = map_at(state, FIRST_RESULT, current)
                && let bytes = map.encoded()
                && bytes.len() <= record.len() + MAX_GROWTH
            {
                let Some(next) = take_record(bytes) else { return 0 };
                data.event = next;
                ffi::lua_settop(state, TIME - 1);
            } else {
                return 2;
            }
        }
    }
}

/// Pushes the table of a new current record. The previous proxy serves again if the script cannot have kept it.
#[inline]
unsafe fn push_record(state: *mut lua_State, current: *mut CurrentRecord, record: &[u8], may_be_kept: bool) {
    // SAFETY: see the module's header. While `table` is set, the user value is that table.
    unsafe {
        if may_be_kept {
            detach(state, current);
        }
        if (*current).table.is_null() {
            ffi::lua_createtable(state, 0, 2);
            ffi::lua_pushvalue(state, SLOW_PATH);
            ffi::lua_setmetatable(state, -2);
            ffi::lua_pushvalue(state, -1);
            ffi::lua_setiuservalue(state, CURRENT, 1);
            (*current).table = ffi::lua_topointer(state, -1);
        } else {
            ffi::lua_getiuservalue(state, CURRENT, 1);
        }
        if (*current).map.load(record).is_err() {
            (*current).table = ptr::null();
            set_private_keys(state, record);
        }
    }
}

unsafe extern "C-unwind" fn index(state: *mut lua_State) -> c_int {
    // SAFETY: see the module's header.
    unsafe {
        let current = ffi::lua_touserdata(state, CURRENT).cast::<CurrentRecord>();
        let found = text_at(state, 2).and_then(|name| match map_at(state, 1, current) {
            Some(map) => Some(Ok(map.get(name))),
            None => push_unchanged_bytes(state, 1).map(|map| small_map::get(map, name)),
        });
        match found.map(|found| found.map(|raw| raw.map_or(Value::Nil, |raw| raw.value()))) {
            Some(Ok(Value::Nil)) => ffi::lua_pushnil(state),
            Some(Ok(Value::Bool(value))) => ffi::lua_pushboolean(state, value.into()),
            Some(Ok(Value::Int(number))) => ffi::lua_pushinteger(state, number),
            Some(Ok(Value::Float(number))) => ffi::lua_pushnumber(state, number),
            Some(Ok(Value::Text(text))) => _ = ffi::lua_pushlstring(state, text.as_ptr().cast(), text.len()),
            // The slow path is reading a private key of the proxy table, which must be detached to have one.
            _ if ffi::lua_islightuserdata(state, 2) != 0 && map_at(state, 1, current).is_some() => {
                detach(state, current);
                ffi::lua_rawget(state, 1);
            }
            _ => call_slow_path(state, 2),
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
        let current = ffi::lua_touserdata(state, CURRENT).cast::<CurrentRecord>();
        let change = text_at(state, 2).zip(new).zip(map_at(state, 1, current));
        let is_set = change.is_some_and(|((name, new), map)| map.set(name, new, &mut *(*current).scratch).is_ok());
        if !is_set {
            call_slow_path(state, 3);
        }
        0
    }
}

/// The current record, if the value at stack index `place` is its proxy table.
#[inline]
unsafe fn map_at<'a>(state: *mut lua_State, place: c_int, current: *mut CurrentRecord) -> Option<&'a mut SmallMap> {
    // SAFETY: see the module's header.
    unsafe {
        let is_proxy = !(*current).table.is_null() && ffi::lua_topointer(state, place) == (*current).table;
        is_proxy.then(|| &mut (*current).map)
    }
}

/// Copies the current record into its table, which stops being a proxy. If memory runs out, the table stays a proxy.
#[inline]
unsafe fn detach(state: *mut lua_State, current: *mut CurrentRecord) {
    // SAFETY: see the module's header. While `table` is set, the user value is that table.
    unsafe {
        if !(*current).table.is_null() {
            ffi::lua_getiuservalue(state, CURRENT, 1);
            set_private_keys(state, (*current).map.encoded());
            ffi::lua_pop(state, 1);
            (*current).table = ptr::null();
        }
    }
}

/// Sets the private keys of the new table on top of the stack, which has room for them.
#[inline]
unsafe fn set_private_keys(state: *mut lua_State, map: &[u8]) {
    // SAFETY: see the module's header.
    unsafe {
        ffi::lua_pushlstring(state, map.as_ptr().cast(), map.len());
        ffi::lua_rawsetp(state, -2, BYTES_KEY);
        ffi::lua_pushboolean(state, 0);
        ffi::lua_rawsetp(state, -2, FIELDS_KEY);
    }
}

/// Calls the slow path's function with the first `arguments` values, and leaves its result on the stack.
unsafe fn call_slow_path(state: *mut lua_State, arguments: c_int) {
    // SAFETY: see the module's header.
    unsafe {
        ffi::lua_settop(state, arguments);
        ffi::lua_pushvalue(state, SLOW_PATH);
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
