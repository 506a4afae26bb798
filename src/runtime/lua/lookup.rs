//! The global `lookup_file`: a lookup file as text, as lines or as rows of CSV.

use std::sync::Arc;

use mlua::{BorrowedStr, Lua, LuaString, Table};

use super::budget::Budget;
use super::error::fail;
use super::lookup_files::LookupFiles;
use super::settings::ScriptKind;

/// Reading this many bytes costs one instruction.
const BYTES_PER_INSTRUCTION: usize = 4;

pub fn install(lua: &Lua, budget: &Arc<Budget>, files: LookupFiles, kind: ScriptKind) -> mlua::Result<()> {
    let budget = budget.clone();
    let read = move |lua: &Lua, name: &str| {
        // A script that is only being described has no section.
        let text = if kind == ScriptKind::Unknown { Arc::default() } else { files.text(name).or_else(fail)? };
        budget.spend(lua, (text.len() / BYTES_PER_INSTRUCTION) as u64).map(|()| text)
    };
    let [for_text, for_lines, for_csv] = [(); 3].map(|()| read.clone());
    let text = move |lua: &Lua, name: BorrowedStr| lua.create_string(for_text(lua, &name)?);
    let lines = move |lua: &Lua, name: BorrowedStr| {
        let lines = lua.create_table()?;
        for line in for_lines(lua, &name)?.split_inclusive(|&byte| byte == b'\n') {
            let line = line.strip_suffix(b"\n").unwrap_or(line);
            lines.raw_push(lua.create_string(line.strip_suffix(b"\r").unwrap_or(line))?)?;
        }
        Ok(lines)
    };
    let csv = move |lua: &Lua, (name, options): (BorrowedStr, Option<Table>)| {
        let options = options.map_or_else(|| lua.create_table(), Ok)?;
        let separator = match options.get::<Option<BorrowedStr>>("separator")?.as_deref().unwrap_or(",").as_bytes() {
            &[byte] if !b"\"\r\n".contains(&byte) => byte,
            _ => return fail("`separator` must be one ASCII character, and not a quote or a line end"),
        };
        let has_header = options.get::<Option<bool>>("header")?.unwrap_or(true);
        rows(lua, &name, &for_csv(lua, &name)?, separator, has_header)
    };
    let calls = [
        ("text", lua.create_function(text)?),
        ("lines", lua.create_function(lines)?),
        ("csv", lua.create_function(csv)?),
    ];
    lua.globals().set("lookup_file", lua.create_table_from(calls)?)
}

fn rows(lua: &Lua, name: &str, text: &[u8], separator: u8, has_header: bool) -> mlua::Result<Table> {
    let rows = lua.create_table()?;
    let mut header: Option<Table> = None;
    let mut rest = text;
    let mut value = Vec::new();
    loop {
        rest = &rest[rest.iter().take_while(|byte| b"\r\n".contains(byte)).count()..];
        if rest.is_empty() {
            return Ok(rows);
        }
        let before = &text[..text.len() - rest.len()];
        let refuse =
            |why| fail(format_args!("line {} of {name} {why}", memchr::memchr_iter(b'\n', before).count() + 1));
        let row = lua.create_table()?;
        for column in 1.. {
            let Some(has_more) = read_value(&mut rest, separator, &mut value) else {
                return refuse("has a quote out of place");
            };
            match header.as_ref().map(|header| header.raw_get::<Option<LuaString>>(column)).transpose()? {
                None => row.raw_set(column, lua.create_string(&value)?)?,
                Some(Some(key)) => row.raw_set(key, lua.create_string(&value)?)?,
                Some(None) if value.is_empty() => {}
                Some(None) => return refuse("has more columns than the header"),
            }
            if !has_more {
                break;
            }
        }
        if has_header && header.is_none() {
            header = Some(row);
        } else {
            rows.raw_push(row)?;
        }
    }
}

/// Moves the next value from `rest` to `value`, and returns whether its row has another. `None` if a quote is not
/// closed, or text follows it.
fn read_value(rest: &mut &[u8], separator: u8, value: &mut Vec<u8>) -> Option<bool> {
    value.clear();
    let is_quoted = rest.starts_with(b"\"");
    while let Some(inside) = rest.strip_prefix(b"\"") {
        let end = memchr::memchr(b'"', inside)?;
        *rest = &inside[end + 1..];
        // Two quotes stand for one.
        value.extend_from_slice(&inside[..end + usize::from(rest.starts_with(b"\""))]);
    }
    let length = memchr::memchr3(separator, b'\r', b'\n', rest).unwrap_or(rest.len());
    if is_quoted && length > 0 {
        return None;
    }
    value.extend_from_slice(rest.split_off(..length)?);
    Some(rest.split_off_first() == Some(&separator))
}
