//! The global functions and values that a script gets: `emit`, JSON, regexes, times, logging and the host name.

use std::str::from_utf8;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mlua::{BorrowedStr, Lua, LuaString, Table, Value, Variadic};
use parking_lot::Mutex;

use super::budget::Budget;
use super::cache::Cache;
use super::decode::Decoder;
use super::emit::{EmitBuffer, time_value};
use super::error::{fail, with_reason};
use super::settings::{ScriptKind, ScriptSettings};
use crate::event::{EventTime, Raw, Text, json};
use crate::metrics::{excerpt, warn_throttled};
use crate::ruby;
use crate::text::{self, Captures, Matcher, Regex, Strftime, Strptime, Zone};

const LOG_LINES_PER_PERIOD: usize = 100;
const LOG_PERIOD: Duration = Duration::from_secs(10);

/// The parts of an interpreter that the global functions use.
pub struct HostContext<'a> {
    pub lua: &'a Lua,
    pub settings: &'a Arc<ScriptSettings>,
    pub budget: &'a Arc<Budget>,
    pub decoder: &'a Decoder,
    pub emitted: &'a Arc<Mutex<EmitBuffer>>,
}

pub fn install(context: HostContext<'_>) -> mlua::Result<()> {
    let globals = context.lua.globals();
    let emitted = context.emitted.clone();
    let emit = move |lua: &Lua, (tag, time, record): (Option<BorrowedStr>, Value, Value)| {
        emitted.lock().add(lua, tag.as_deref(), &time, &record)
    };
    globals.set("emit", context.lua.create_function(emit)?)?;
    globals.set("hostname", hostname::get()?)?;
    globals.set("to_s", to_s_call(&context)?)?;
    globals.set("json", json_calls(&context)?)?;
    globals.set("regex", regex_calls(&context)?)?;
    globals.set("log", log_calls(&context)?)?;
    globals.set("print", globals.get::<Table>("log")?.get::<Value>("info")?)?;
    if let Some(http) = &context.settings.http {
        globals.set("http", http.calls(context.lua, context.budget.clone())?)?;
    }
    time_calls(&context, &globals)
}

fn to_s_call(&HostContext { lua, settings, emitted, .. }: &HostContext<'_>) -> mlua::Result<mlua::Function> {
    let emitted = emitted.clone();
    let limit = settings.memory_limit;
    lua.create_function(move |lua, value: Value| {
        if let Value::String(text) = value {
            return Ok(text);
        }
        let packed = emitted.lock().encoder.encode(lua, &value, limit)?;
        lua.create_string(ruby::to_s(Raw::new(&packed).value(), &mut Vec::new()))
    })
}

fn json_calls(&HostContext { lua, settings, emitted, decoder, .. }: &HostContext<'_>) -> mlua::Result<Table> {
    let emitted = emitted.clone();
    let decoder = decoder.clone();
    let limit = settings.memory_limit;
    let encode = move |lua: &Lua, value: Value| lua.create_string(as_json(lua, &emitted, &value, limit)?);
    let decode = move |lua: &Lua, text: LuaString| {
        let mut packed = Vec::new();
        Ok(with_reason(match json::read(Text::new(&text.as_bytes()), &mut packed) {
            Ok(()) => Ok(decoder.value(lua, Raw::new(&packed))?),
            Err(error) => Err(error.to_string()),
        }))
    };
    lua.create_table_from([("encode", lua.create_function(encode)?), ("decode", lua.create_function(decode)?)])
}

/// A regex object holds only its source, so scripts can create any number while the cache limits the compiled ones.
fn regex_calls(context: &HostContext<'_>) -> mlua::Result<mlua::Function> {
    let lua = context.lua;
    let budget = context.budget.clone();
    let limit = context.settings.memory_limit;
    let cache = Arc::new(Cache::<Mutex<Matcher>>::new());
    let compiled = move |lua: &Lua, regex: &Table| {
        // Charge enough that a loop of matches makes the budget check the CPU time regularly.
        budget.spend(lua, 50)?;
        let source: BorrowedStr = regex.raw_get("source")?;
        cache.get(source.as_bytes(), || Regex::from_config(&source).map(|regex| Mutex::new(regex.matcher())))
    };
    let [for_test, for_match, for_gsub] = [(); 3].map(|()| compiled.clone());
    let test = move |lua: &Lua, (regex, text): (Table, LuaString)| {
        for_test(lua, &regex)?.lock().is_match(&text.as_bytes()).or_else(fail)
    };
    let first = move |lua: &Lua, (regex, text): (Table, LuaString)| {
        let matcher = for_match(lua, &regex)?;
        let text = text.as_bytes();
        let mut matcher = matcher.lock();
        let groups = matcher.regex().groups();
        matcher.captures(&text).or_else(fail)?.map(|captures| groups_of(lua, captures, groups, &text)).transpose()
    };
    let budget = context.budget.clone();
    let gsub = move |lua: &Lua, (regex, text, replacement): (Table, LuaString, Value)| {
        // Clone the matcher, because a replacement function may use the same regex.
        let mut matcher = for_gsub(lua, &regex)?.lock().clone();
        let text = text.as_bytes();
        let groups = matcher.regex().groups();
        let mut out = Vec::new();
        let mut end = 0;
        let mut result = Ok(());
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

/// The groups by name, so that the table can be a record. Without names they are numbered, with the whole match at 0.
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

fn time_calls(&HostContext { lua, emitted: shared_buffer, .. }: &HostContext<'_>, globals: &Table) -> mlua::Result<()> {
    let zones = Arc::new(Cache::<Zone>::new());
    let zone = move |name: Option<BorrowedStr>| {
        let name = name.as_deref().unwrap_or_default();
        zones.get(name.as_bytes(), || if name.is_empty() { Ok(Zone::local()) } else { Zone::parse(name) })
    };
    type Arguments<T> = (T, Option<BorrowedStr>, Option<BorrowedStr>);
    globals.set("now", lua.create_function(|_, ()| Ok(time_value(EventTime::now())))?)?;

    let emitted = shared_buffer.clone();
    let formats = Cache::new();
    let written_zone = zone.clone();
    let format_time = move |lua: &Lua, (time, format, name): Arguments<Value>| {
        let format = format.as_deref().unwrap_or("%Y-%m-%dT%H:%M:%S%:z");
        let mut text = Vec::new();
        let format = formats.get(format.as_bytes(), || from_utf8(format.as_bytes()).map(Strftime::new))?;
        format.write(emitted.lock().time(&time)?, &*written_zone(name)?, &mut text);
        lua.create_string(text)
    };
    globals.set("format_time", lua.create_function(format_time)?)?;

    let emitted = shared_buffer.clone();
    let formats = Cache::new();
    let parse_time = move |_: &Lua, (text, format, name): Arguments<LuaString>| {
        let text = text.as_bytes();
        let zone = zone(name)?;
        let now = EventTime::now();
        let time = match format {
            Some(format) => formats.get(format.as_bytes(), || Strptime::new(&format))?.parse(&text, &zone, now),
            None => text::parse_time(&text, &zone, now),
        };
        emitted.lock().last_parsed_time = time;
        Ok(with_reason(time.map(time_value).ok_or_else(|| format!("invalid time: {}", excerpt(&text)))))
    };
    globals.set("parse_time", lua.create_function(parse_time)?)
}

fn as_json(lua: &Lua, emitted: &Mutex<EmitBuffer>, value: &Value, limit: usize) -> mlua::Result<Vec<u8>> {
    let mut text = Vec::new();
    json::write(Raw::new(&emitted.lock().encoder.encode(lua, value, limit)?), &mut text);
    Ok(text)
}

fn log_calls(&HostContext { lua, settings, emitted, .. }: &HostContext<'_>) -> mlua::Result<Table> {
    let allowance = Arc::new(Mutex::new((Instant::now(), 0)));
    let call = |level: &'static str| {
        let settings = settings.clone();
        let allowance = allowance.clone();
        let emitted = emitted.clone();
        let log = move |lua: &Lua, parts: Variadic<Value>| {
            if settings.kind == ScriptKind::Unknown || level == "debug" && !tracing::enabled!(tracing::Level::DEBUG) {
                return Ok(());
            }
            let script = &*settings.path.to_string_lossy();
            let text = |part: &Value| match part {
                Value::String(text) => Ok(excerpt(&text.as_bytes())),
                Value::Table(_) if let Ok(text) = as_json(lua, &emitted, part, 1 << 20) => Ok(excerpt(&text)),
                other => other.to_string().map(|text| excerpt(text.as_bytes())),
            };
            let line = parts.iter().take(32).map(text).collect::<mlua::Result<Vec<_>>>()?.join(" ");
            let (since, count) = &mut *allowance.lock();
            (*since, *count) = if since.elapsed() < LOG_PERIOD { (*since, *count + 1) } else { (Instant::now(), 1) };
            match level {
                _ if *count > LOG_LINES_PER_PERIOD => {
                    warn_throttled!(script; script, "a script logs more than 100 lines in 10 s, and the rest is suppressed");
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
