//! The calls that the five kinds of plugin make into a script.

use std::cell::RefCell;

use mlua::Value;

use super::emit::{Emitted, MayEmit, time_value};
use super::error::{OUTPUT_TOO_LARGE, fail};
use super::interpreter::Interpreter;
use crate::event::{Entries, Event, EventTime, Events};
use crate::metrics::excerpt;
use crate::plugin::{Chunk, WriteError};

const REQUESTS_PER_EVENT: usize = 4;

/// How far a filter has come in a batch.
pub struct FilterProgress<'a> {
    pub rest: Events<'a>,
    /// The size of the output so far.
    pub held: usize,
}

impl Interpreter {
    /// `held` is the size of the output of earlier calls for the same batch.
    #[inline]
    fn call<T>(
        &mut self,
        (input_bytes, held): (usize, usize),
        (time, may_emit): (Option<EventTime>, MayEmit),
        call: impl FnOnce(&mut Self) -> mlua::Result<T>,
    ) -> Result<T, String> {
        self.budget.refill(input_bytes);
        let mut emitted = self.emitted.lock();
        emitted.start_call(input_bytes, held, time);
        emitted.may_emit = may_emit;
        drop(emitted);
        self.returned.1.clear();
        match call(self) {
            Ok(_) if let Some(why) = self.budget.exhaustion() => fail(why),
            result => result,
        }
        .inspect(|_| self.memory_failures = self.memory_failures.saturating_sub(1))
        .map_err(|error| self.recover(&error))
    }

    fn set_tag(&mut self, tag: &str) -> mlua::Result<()> {
        if self.last_tag.0 != tag {
            self.last_tag = (tag.into(), self.lua.create_string(tag)?);
        }
        Ok(())
    }

    #[inline]
    fn take_returned(&self, (record, time): (Value, Value)) -> mlua::Result<()> {
        match record {
            Value::Nil | Value::Boolean(false) => Ok(()),
            Value::Table(_) => self.emitted.lock().add(&self.lua, None, &time, &record),
            other => {
                fail(format_args!("the first result must be a record or nil, and is of type {}", other.type_name()))
            }
        }
    }

    /// The events of the last call: what it emitted, and then what it returned.
    #[inline]
    pub fn each_emitted(&self, mut take: impl FnMut(Emitted<'_>)) {
        self.emitted.lock().events().for_each(&mut take);
        if let (time, record @ [_, ..]) = (self.returned.0, &self.returned.1[..]) {
            take(Emitted { tag: None, time, record });
        }
    }

    /// Returns whether the text gave any event.
    pub fn parse(&mut self, text: &[u8], now: EventTime, held: usize) -> Result<bool, String> {
        self.call((text.len(), held), (Some(now), MayEmit::Events), |interpreter| {
            interpreter.take_returned(interpreter.entry.function.call(interpreter.lua.create_string(text)?)?)?;
            Ok(!interpreter.emitted.lock().is_empty())
        })
    }

    /// Filters `first`. As long as a call only returns its own record, that is appended to `out`, and the next event
    /// follows at once. Returns the event and the result of the last call, which `each_emitted` is also about.
    #[inline]
    pub fn filter<'a>(
        &mut self,
        tag: &str,
        first: Event<'a>,
        FilterProgress { rest, held }: &mut FilterProgress<'a>,
        out: &mut Entries,
    ) -> (Event<'a>, Result<(), String>) {
        let mut event = first;
        let result = self.call((event.bytes.len(), *held), (Some(event.time), MayEmit::Events), |interpreter| {
            interpreter.set_tag(tag)?;
            let Self { caller, entry, last_tag, budget, emitted, returned, memory_failures, .. } = interpreter;
            let mut take_record = |record: &[u8]| {
                let mut emitted = emitted.lock();
                let may_go_on = emitted.is_empty() && budget.exhaustion().is_none();
                let Some(next) = may_go_on.then(|| rest.next()).flatten() else {
                    returned.0 = event.time;
                    returned.1.extend_from_slice(record);
                    return None;
                };
                *held += Emitted { tag: None, time: event.time, record }.add_to(out);
                *memory_failures = memory_failures.saturating_sub(1);
                budget.refill(next.bytes.len());
                emitted.start_call(next.bytes.len(), *held, Some(next.time));
                event = next;
                Some(next)
            };
            let results = caller.call((entry, &last_tag.1), first, Some(&mut take_record))?;
            interpreter.take_returned(results)
        });
        (event, result)
    }

    pub fn format(&mut self, tag: &str, event: Event<'_>, held: usize, out: &mut Vec<u8>) -> Result<(), String> {
        self.call((event.bytes.len(), held), (Some(event.time), MayEmit::Nothing), |interpreter| {
            interpreter.set_tag(tag)?;
            match interpreter.caller.call((&interpreter.entry, &interpreter.last_tag.1), event, None)?.0 {
                Value::String(text) if text.as_bytes().len() > interpreter.emitted.lock().room => {
                    return fail(OUTPUT_TOO_LARGE);
                }
                Value::String(text) => out.extend_from_slice(&text.as_bytes()),
                other => return fail(format_args!("`format` must return a string, and not a {}", other.type_name())),
            }
            Ok(())
        })
    }

    /// Calls a function without arguments, if the script defines it. Without `has_tag`, each emitted event needs a tag.
    pub fn call_by_name(&mut self, name: &str, has_tag: bool) -> Result<(), String> {
        self.call((0, 0), (None, if has_tag { MayEmit::Events } else { MayEmit::TaggedEvents }), |interpreter| {
            match interpreter.lua.globals().raw_get(name)? {
                Value::Function(function) => function.call(()),
                _ => Ok(()),
            }
        })
    }

    pub fn write(&mut self, chunk: &Chunk) -> Result<(), WriteError> {
        let rejection = RefCell::new(None);
        let written = self.call((0, 0), (None, MayEmit::Nothing), |interpreter| {
            let Self { lua, budget, decoder, emitted, entry, .. } = &*interpreter;
            interpreter.settings.http.iter().for_each(|http| http.allow_more(REQUESTS_PER_EVENT * chunk.count));
            let mut runs = chunk.entries();
            let mut run = Entries::default();
            let mut offset = 0;
            let next_event = |lua: &mlua::Lua, ()| {
                if offset == run.bytes().len() {
                    run = runs.next().transpose().or_else(fail)?.unwrap_or_default();
                    offset = 0;
                }
                let Some(event) = Events::new(&run.bytes()[offset..]).next() else {
                    return Ok((Value::Nil, Value::Nil));
                };
                offset += event.bytes.len();
                // After the last event the script may process the whole chunk, so it gets a budget for that.
                budget.refill(if offset == run.bytes().len() { chunk.length() as usize } else { event.bytes.len() });
                emitted.lock().event_time = Some(event.time);
                Ok((time_value(event.time), decoder.value(lua, event.record.raw())?))
            };
            lua.scope(|scope| {
                let about = lua.create_table_from([("id", chunk.id.to_string())])?;
                about.set("count", chunk.count)?;
                let reject = |_: &mlua::Lua, arguments: mlua::Variadic<Value>| {
                    let why = arguments.iter().find_map(Value::as_string).map(|why| excerpt(&why.as_bytes()));
                    rejection.replace(Some(why.unwrap_or("the script rejects it".into())));
                    Ok(())
                };
                about.set("reject", scope.create_function(reject)?)?;
                match entry.function.call((chunk.key.tag.as_deref(), scope.create_function_mut(next_event)?, about))? {
                    (Value::Boolean(false), None) => fail("`write` returned false"),
                    (Value::Boolean(false) | Value::Nil, Some::<Value>(why)) => fail(why.to_string()?),
                    _ => Ok(()),
                }
            })
        });
        rejection.into_inner().map_or(written.map_err(WriteError::Failed), |why| Err(WriteError::Rejected(why)))
    }
}
