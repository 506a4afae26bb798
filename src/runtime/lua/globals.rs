//! What the agent gives a script: `emit`, JSON, regexes, times, its log and the host's name.

use std::str::from_utf8;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mlua::{BorrowedStr, Lua, LuaString, Table, Value, Variadic};
use parking_lot::Mutex;

use super::cache::Cache;
use super::emit::{Outbox, time_value};
use super::fail;
use super::interpreter::{Machine, Role};
use crate::event::{EventTime, Raw, Text, json};
use crate::metrics::{excerpt, warn_throttled};
use crate::ruby;
use crate::text::{self, Captures, Matcher, Regex, Strftime, Strptime, Zone};

const LOG_LINES_EACH_PERIOD: usize = 100;
const LOG_PERIOD: Duration = Duration::from_secs(10);

pub fn install(machine: &Machine) -> mlua::Result<()> {
    let (lua, globals, outbox) = (&machine.lua, machine.lua.globals(), machine.outbox.clone());
    let emit = move |lua: &Lua, (tag, time, record): (Option<BorrowedStr>, Value, Value)| {
        outbox.lock().add(lua, tag.as_deref(), &time, &record)
    };
    globals.set("emit", lua.create_function(emit)?)?;
    globals.set("hostname", hostname::get()?)?;
    globals.set("to_s", to_s_call(machine)?)?;
    globals.set("json", json_calls(machine)?)?;
    globals.set("regex", regex_calls(machine)?)?;
    globals.set("log", log_calls(machine)?)?;
    globals.set("print", globals.get::<Table>("log")?.get::<Value>("info")?)?;
    if let Some(http) = &machine.recipe.http {
        globals.set("http", http.calls(machine)?)?;
    }
    time_calls(machine, &globals)
}

fn to_s_call(machine: &Machine) -> mlua::Result<mlua::Function> {
    let (outbox, limit) = (machine.outbox.clone(), machine.recipe.memory_limit);
    machine.lua.create_function(move |lua, value: Value| {
        if let Value::String(text) = value {
            return Ok(text);
        }
        let mut packed = Vec::new();
        outbox.lock().encoder.write(lua, &value, limit, &mut packed)?;
        lua.create_string(ruby::to_s(Raw::new(&packed).value(), &mut Vec::new()))
    })
}

fn json_calls(machine: &Machine) -> mlua::Result<Table> {
    let (lua, outbox, decoder) = (&machine.lua, machine.outbox.clone(), machine.decoder.clone());
    let limit = machine.recipe.memory_limit;
    let encode = lua.create_function(move |lua, value: Value| {
        let (mut packed, mut text) = (Vec::new(), Vec::new());
        outbox.lock().encoder.write(lua, &value, limit, &mut packed)?;
        json::write(Raw::new(&packed), &mut text);
        lua.create_string(text)
    })?;
    let decode = lua.create_function(move |lua, text: LuaString| {
        let mut packed = Vec::new();
        match json::read(Text::new(&text.as_bytes()), &mut packed) {
            Ok(()) => Ok((decoder.value(lua, Raw::new(&packed))?, None)),
            Err(error) => Ok((Value::Nil, Some(error.to_string()))),
        }
        .map(with_reason)
    })?;
    lua.create_table_from([("encode", encode), ("decode", decode)])
}

/// A value alone, or `nil` and why. A second `nil` would get into the way of `table.insert` and its like.
pub fn with_reason((value, reason): (Value, Option<String>)) -> (Value, Variadic<String>) {
    (value, reason.into_iter().collect())
}

/// A regex is its text in a table, so that scripts can make any number and only the cache holds compiled ones.
fn regex_calls(machine: &Machine) -> mlua::Result<mlua::Function> {
    let (lua, budget, limit) = (&machine.lua, machine.budget.clone(), machine.recipe.memory_limit);
    let cache = Arc::new(Cache::<Mutex<Matcher>>::new());
    let compiled = move |lua: &Lua, regex: &Table| {
        // Enough for the budget to look at the clock.
        budget.spend(lua, 50)?;
        let source: BorrowedStr = regex.raw_get("source")?;
        cache.get(source.as_bytes(), || Regex::from_config(&source).map(|regex| Mutex::new(regex.matcher())))
    };
    let (for_test, for_match, for_gsub) = (compiled.clone(), compiled.clone(), compiled.clone());
    let test = move |lua: &Lua, (regex, text): (Table, LuaString)| {
        for_test(lua, &regex)?.lock().is_match(&text.as_bytes()).or_else(fail)
    };
    let first = move |lua: &Lua, (regex, text): (Table, LuaString)| {
        let (matcher, text) = (for_match(lua, &regex)?, text.as_bytes());
        let mut matcher = matcher.lock();
        let groups = matcher.regex().groups();
        matcher.captures(&text).or_else(fail)?.map(|captures| groups_of(lua, captures, groups, &text)).transpose()
    };
    let budget = machine.budget.clone();
    let gsub = move |lua: &Lua, (regex, text, replacement): (Table, LuaString, Value)| {
        // A copy, since a replacing function may use the same regex.
        let (mut matcher, text) = (for_gsub(lua, &regex)?.lock().clone(), text.as_bytes());
        let (groups, mut out, mut end, mut result) = (matcher.regex().groups(), Vec::new(), 0, Ok(()));
        let mut replace = |captures: Captures<'_>| {
            budget.spend(lua, 10)?;
            let whole = captures.whole();
            out.extend_from_slice(text.get(end..whole.start).unwrap_or_default());
            end = whole.end;
            let new: Option<LuaString> = match &replacement {
                Value::Function(call) => match call.call(groups_of(lua, captures, groups, &text)?)? {
                    Value::Boolean(false) => None,
                    new => lua.unpack(new)?,
                },
                other => Some(lua.convert(other)?),
            };
            out.extend_from_slice(new.map(|new| new.as_bytes()).as_deref().or(text.get(whole)).unwrap_or_default());
            if out.len() > limit { Err(mlua::Error::MemoryError(String::new())) } else { Ok(()) }
        };
        let searched = matcher.each_match(&text, 0, |captures| {
            result = replace(captures);
            let whole = result.is_ok().then(|| captures.whole())?;
            let is_boundary = |at: &usize| text.get(*at).is_none_or(|byte| byte & 0xc0 != 0x80);
            if whole.is_empty() { (whole.end + 1..=text.len()).find(is_boundary) } else { Some(whole.end) }
        });
        searched.or_else(fail)?;
        out.extend_from_slice(&text[end..]);
        result.and_then(|()| lua.create_string(out))
    };
    let methods = [
        ("test", lua.create_function(test)?),
        ("match", lua.create_function(first)?),
        ("gsub", lua.create_function(gsub)?),
    ];
    let metatable = lua.create_table_from([("__index", lua.create_table_from(methods)?)])?;
    lua.create_function(move |lua, source: LuaString| {
        let regex = lua.create_table_from([("source", source)])?;
        regex.set_metatable(Some(metatable.clone()))?;
        compiled(lua, &regex).map(|_| regex)
    })
}

/// By name where the regex has names, so that the table can be a record. Else by number, with the whole match at 0.
fn groups_of(lua: &Lua, captures: Captures<'_>, groups: usize, text: &[u8]) -> mlua::Result<Table> {
    let table = lua.create_table()?;
    let part = |place: Option<std::ops::Range<usize>>| place.and_then(|place| text.get(place)).map(mlua::BString::from);
    for (index, name) in captures.names().iter().enumerate() {
        table.raw_set(name.as_str(), part(captures.named(index)))?;
    }
    if captures.names().is_empty() {
        (0..=groups).try_for_each(|number| table.raw_set(number, part(captures.get(number))))?;
    }
    Ok(table)
}

fn time_calls(machine: &Machine, globals: &Table) -> mlua::Result<()> {
    let (lua, zones) = (&machine.lua, Arc::new(Cache::<Zone>::new()));
    let zone = move |name: Option<BorrowedStr>| {
        let name = name.as_deref().unwrap_or_default();
        zones.get(name.as_bytes(), || if name.is_empty() { Ok(Zone::local()) } else { Zone::parse(name) })
    };
    type Arguments<T> = (T, Option<BorrowedStr>, Option<BorrowedStr>);
    globals.set("now", lua.create_function(|_, ()| Ok(time_value(EventTime::now())))?)?;

    let (outbox, formats, written_zone) = (machine.outbox.clone(), Cache::new(), zone.clone());
    let format_time = move |lua: &Lua, (time, format, name): Arguments<Value>| {
        let (format, mut text) = (format.as_deref().unwrap_or("%Y-%m-%dT%H:%M:%S%:z"), Vec::new());
        let format = formats.get(format.as_bytes(), || from_utf8(format.as_bytes()).map(Strftime::new))?;
        format.write(outbox.lock().time(&time)?, &*written_zone(name)?, &mut text);
        lua.create_string(text)
    };
    globals.set("format_time", lua.create_function(format_time)?)?;

    let (outbox, formats) = (machine.outbox.clone(), Cache::new());
    let parse_time = move |_: &Lua, (text, format, name): Arguments<LuaString>| {
        let (text, zone, now) = (text.as_bytes(), zone(name)?, EventTime::now());
        let time = match format {
            Some(format) => formats.get(format.as_bytes(), || Strptime::new(&format))?.parse(&text, &zone, now),
            None => text::parse_time(&text, &zone, now),
        };
        outbox.lock().last_parsed_time = time;
        let invalid = || (Value::Nil, Some(format!("invalid time: {}", excerpt(&text))));
        Ok(with_reason(time.map_or_else(invalid, |time| (time_value(time), None))))
    };
    globals.set("parse_time", lua.create_function(parse_time)?)
}

fn as_json(lua: &Lua, outbox: &Mutex<Outbox>, value: &Value) -> Option<Vec<u8>> {
    let (mut packed, mut text) = (Vec::new(), Vec::new());
    outbox.lock().encoder.write(lua, value, 1 << 20, &mut packed).ok()?;
    json::write(Raw::new(&packed), &mut text);
    Some(text)
}

fn log_calls(machine: &Machine) -> mlua::Result<Table> {
    let (lua, allowance) = (&machine.lua, Arc::new(Mutex::new((Instant::now(), 0))));
    let call = |level: &'static str| {
        let (recipe, allowance, outbox) = (machine.recipe.clone(), allowance.clone(), machine.outbox.clone());
        let log = move |lua: &Lua, parts: Variadic<Value>| {
            if recipe.role == Role::Unknown || level == "debug" && !tracing::enabled!(tracing::Level::DEBUG) {
                return Ok(());
            }
            let script = &*recipe.path.to_string_lossy();
            let text = |part: &Value| match part {
                Value::String(text) => Ok(excerpt(&text.as_bytes())),
                Value::Table(_) if let Some(text) = as_json(lua, &outbox, part) => Ok(excerpt(&text)),
                other => other.to_string().map(|text| excerpt(text.as_bytes())),
            };
            let line = parts.iter().take(32).map(text).collect::<mlua::Result<Vec<_>>>()?.join(" ");
            let (since, count) = &mut *allowance.lock();
            (*since, *count) = if since.elapsed() < LOG_PERIOD { (*since, *count + 1) } else { (Instant::now(), 1) };
            match level {
                _ if *count > LOG_LINES_EACH_PERIOD => {
                    warn_throttled!(script; script, "a script logs more than 100 lines in 10 s, and the rest is left out");
                }
                "debug" => tracing::debug!(script, "{line}"),
                "info" => tracing::info!(script, "{line}"),
                "warn" => tracing::warn!(script, "{line}"),
                _ => tracing::error!(script, "{line}"),
            }
            Ok(())
        };
        lua.create_function(log).map(|function| (level, function))
    };
    lua.create_table_from(["debug", "info", "warn", "error"].map(call).into_iter().collect::<mlua::Result<Vec<_>>>()?)
}
