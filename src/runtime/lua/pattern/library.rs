//! `string.find`, `match`, `gmatch` and `gsub`, implemented with the step-counting matcher.

use std::ops::Range;
use std::sync::Arc;

use mlua::{Function, IntoLuaMulti, Lua, LuaString, MultiValue, Table, Value};

use super::{MAX_CAPTURES, Pattern, STEPS_PER_INSTRUCTION, Search};
use crate::runtime::lua::budget::Budget;
use crate::runtime::lua::cache::Cache;
use crate::runtime::lua::fail;

struct StringFunctions {
    budget: Arc<Budget>,
    memory_limit: usize,
    patterns: Cache<Pattern>,
    unanchored: Cache<Pattern>,
}

struct PatternMatch<'a> {
    pattern: &'a Pattern,
    search: Search<'a>,
    whole: Range<usize>,
}

pub fn install(lua: &Lua, budget: Arc<Budget>, memory_limit: usize) -> mlua::Result<()> {
    let library = Arc::new(StringFunctions { budget, memory_limit, patterns: Cache::new(), unanchored: Cache::new() });
    let string: Table = lua.globals().get("string")?;
    let [find, first, each, replace] = [(); 4].map(|()| library.clone());
    string.set("find", lua.create_function(move |lua, arguments| find.find(lua, arguments))?)?;
    string.set("match", lua.create_function(move |lua, arguments| first.first(lua, arguments))?)?;
    string.set("gmatch", lua.create_function(move |lua, arguments| each.each(lua, arguments))?)?;
    string.set("gsub", lua.create_function(move |lua, arguments| replace.replace(lua, arguments))?)
}

type Arguments = (LuaString, LuaString, Option<i64>);

/// Lua counts from 1, and backwards from -1.
fn offset(init: Option<i64>, length: usize) -> usize {
    match init.unwrap_or(1) {
        init @ 1.. => init as usize - 1,
        0 => 0,
        init => length.saturating_sub(init.unsigned_abs() as usize),
    }
}

impl StringFunctions {
    fn compile(&self, text: &[u8]) -> mlua::Result<Arc<Pattern>> {
        self.patterns.get(text, || Pattern::new(text, true))
    }

    fn search<'a>(
        &self,
        lua: &Lua,
        pattern: &'a Pattern,
        subject: &'a [u8],
        start: usize,
        previous_end: Option<usize>,
    ) -> mlua::Result<Option<PatternMatch<'a>>> {
        let max_steps = self.budget.left().saturating_mul(STEPS_PER_INSTRUCTION);
        let mut search =
            Search { subject, captures: [(0, 0); MAX_CAPTURES], steps: 0, max_steps, failed_runs: Default::default() };
        let whole = search.find(pattern, start, previous_end);
        self.budget.spend(lua, search.steps.div_ceil(STEPS_PER_INSTRUCTION))?;
        Ok(whole.map(|whole| PatternMatch { pattern, search, whole }))
    }

    fn find(
        &self,
        lua: &Lua,
        (subject, text, init, is_plain): (LuaString, LuaString, Option<i64>, bool),
    ) -> mlua::Result<MultiValue> {
        let subject = subject.as_bytes();
        let text = text.as_bytes();
        let start = offset(init, subject.len());
        if is_plain || !text.iter().any(|byte| b"^$*+?.([%-".contains(byte)) {
            let place = subject.get(start..).and_then(|rest| memchr::memmem::find(rest, &text));
            let ends = |place| (start + place + 1, start + place + text.len()).into_lua_multi(lua);
            return place.map_or_else(|| Value::Nil.into_lua_multi(lua), ends);
        }
        match self.search(lua, &*self.compile(&text)?, &subject, start, None)? {
            Some(found) => {
                let captures = found.captures(lua, found.pattern.positions.len())?;
                (found.whole.start + 1, found.whole.end, captures).into_lua_multi(lua)
            }
            None => Value::Nil.into_lua_multi(lua),
        }
    }

    fn first(&self, lua: &Lua, (subject, text, init): Arguments) -> mlua::Result<MultiValue> {
        let subject = subject.as_bytes();
        let pattern = self.compile(&text.as_bytes())?;
        let found = self.search(lua, &pattern, &subject, offset(init, subject.len()), None)?;
        found.map_or_else(|| Value::Nil.into_lua_multi(lua), |found| found.results(lua))
    }

    fn each(self: &Arc<Self>, lua: &Lua, (subject, text, init): Arguments) -> mlua::Result<Function> {
        let library = self.clone();
        let mut start = offset(init, subject.as_bytes().len());
        let mut previous_end = None;
        lua.create_function_mut(move |lua, ()| {
            // Look the pattern up each time: iterators that each held one could take memory that no limit counts.
            let subject = subject.as_bytes();
            let text = text.as_bytes();
            let pattern = library.unanchored.get(&text, || Pattern::new(&text, false))?;
            let Some(found) = library.search(lua, &pattern, &subject, start, previous_end)? else {
                return Ok(MultiValue::new());
            };
            start = found.whole.end;
            previous_end = Some(found.whole.end);
            found.results(lua)
        })
    }

    fn replace(
        &self,
        lua: &Lua,
        (original, text, replacement, max): (LuaString, LuaString, Value, Option<i64>),
    ) -> mlua::Result<(LuaString, i64)> {
        let subject = original.as_bytes();
        let pattern = self.compile(&text.as_bytes())?;
        let template = lua.coerce_string(replacement.clone())?;
        if template.is_none() && !replacement.is_table() && !replacement.is_function() {
            return fail(format_args!("`gsub` cannot replace with a {}", replacement.type_name()));
        }
        let max = max.unwrap_or(i64::MAX).min(if pattern.is_anchored { 1 } else { i64::MAX });
        let mut out = Vec::new();
        let mut count = 0;
        let mut end = None;
        while count < max
            && let Some(found) = self.search(lua, &pattern, &subject, end.unwrap_or(0), end)?
        {
            out.extend_from_slice(&subject[end.unwrap_or(0)..found.whole.start]);
            match (&template, &replacement) {
                (Some(template), _) => found.fill_in(&template.as_bytes(), self.memory_limit, &mut out)?,
                (_, Value::Table(table)) => found.put(lua, table.get(found.capture(lua, 0)?)?, &mut out)?,
                (_, call) => found.put(lua, lua.convert::<Function>(call)?.call(found.results(lua)?)?, &mut out)?,
            }
            if out.len() > self.memory_limit {
                return Err(mlua::Error::MemoryError(String::new()));
            }
            count += 1;
            end = Some(found.whole.end);
        }
        let Some(end) = end else { return Ok((original, 0)) };
        out.extend_from_slice(&subject[end..]);
        Ok((lua.create_string(out)?, count))
    }
}

impl PatternMatch<'_> {
    /// The text of a capture, or `Err` for a position capture. Without any captures, the first is the whole match.
    fn text(&self, capture: usize) -> Result<&[u8], usize> {
        let (start, end) = self.search.captures[capture];
        match self.pattern.positions.get(capture) {
            Some(true) => Err(start + 1),
            Some(false) => Ok(&self.search.subject[start..end]),
            None => Ok(self.whole_text()),
        }
    }

    fn whole_text(&self) -> &[u8] {
        &self.search.subject[self.whole.clone()]
    }

    fn capture(&self, lua: &Lua, capture: usize) -> mlua::Result<Value> {
        self.text(capture).map_or_else(|position| lua.pack(position), |text| lua.create_string(text).map(Value::String))
    }

    fn captures(&self, lua: &Lua, count: usize) -> mlua::Result<MultiValue> {
        (0..count).map(|capture| self.capture(lua, capture)).collect()
    }

    fn results(&self, lua: &Lua) -> mlua::Result<MultiValue> {
        self.captures(lua, self.pattern.positions.len().max(1))
    }

    /// Expands a replacement template. Stops once `out` is longer than `limit`.
    fn fill_in(&self, template: &[u8], limit: usize, out: &mut Vec<u8>) -> mlua::Result<()> {
        let mut bytes = template.iter().copied();
        while let Some(byte) = bytes.next().filter(|_| out.len() <= limit) {
            match if byte == b'%' { bytes.next() } else { Some(b'%') } {
                Some(b'%') => out.push(byte),
                Some(b'0') => out.extend_from_slice(self.whole_text()),
                Some(digit @ b'1'..=b'9') if usize::from(digit - b'1') < self.pattern.positions.len().max(1) => {
                    match self.text(usize::from(digit - b'1')) {
                        Ok(text) => out.extend_from_slice(text),
                        Err(position) => out.extend_from_slice(position.to_string().as_bytes()),
                    }
                }
                _ => return fail("a `%` in the replacement must be followed by `%` or the number of a capture"),
            }
        }
        Ok(())
    }

    fn put(&self, lua: &Lua, value: Value, out: &mut Vec<u8>) -> mlua::Result<()> {
        match value {
            Value::Nil | Value::Boolean(false) => out.extend_from_slice(self.whole_text()),
            value => out.extend_from_slice(&lua.unpack::<LuaString>(value)?.as_bytes()),
        }
        Ok(())
    }
}
