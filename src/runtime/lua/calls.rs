//! The calls that the five kinds of plugin make into a script.

use std::cell::RefCell;

use mlua::Value;

use super::emit::{Emitted, TOO_MUCH, Takes, time_value};
use super::fail;
use super::interpreter::Machine;
use crate::event::{Entries, Event, EventTime, Events};
use crate::metrics::excerpt;
use crate::plugin::{Chunk, WriteError};

/// However much the batch has made already, a call may put out this many times its input, and a little more.
const GROWTH: usize = 16;
const LEAST_ROOM: usize = 4 << 10;
const REQUESTS_FOR_EVENT: usize = 4;

impl Machine {
    /// `held` is the size of what earlier calls have made of the same batch.
    #[inline]
    fn call<T>(
        &mut self,
        (input_bytes, held): (usize, usize),
        (time, takes): (Option<EventTime>, Takes),
        call: impl FnOnce(&mut Self) -> mlua::Result<T>,
    ) -> Result<T, String> {
        self.budget.refill(input_bytes);
        let mut outbox = self.outbox.lock();
        outbox.clear();
        outbox.room = self.recipe.memory_limit.saturating_sub(held).max(GROWTH * input_bytes + LEAST_ROOM);
        (outbox.event_time, outbox.takes) = (time, takes);
        drop(outbox);
        self.returned.1.clear();
        match call(self) {
            Ok(_) if let Some(why) = self.budget.exhaustion() => fail(why),
            result => result,
        }
        .inspect(|_| self.memory_failures = self.memory_failures.saturating_sub(1))
        .map_err(|error| self.recover(&error))
    }

    #[inline]
    fn with_event(&mut self, tag: &str, event: Event<'_>, wants_record: bool) -> mlua::Result<(Value, Value)> {
        if self.last_tag.0 != tag {
            self.last_tag = (tag.into(), self.lua.create_string(tag)?);
        }
        self.returned.0 = event.time;
        self.caller.call((&self.entry, &self.last_tag.1), event, wants_record.then_some(&mut self.returned.1))
    }

    #[inline]
    fn take_returned(&self, (record, time): (Value, Value)) -> mlua::Result<()> {
        match record {
            Value::Nil | Value::Boolean(false) => Ok(()),
            Value::Table(_) => self.outbox.lock().add(&self.lua, None, &time, &record),
            other => {
                fail(format_args!("the first result must be a record or nil, and is of type {}", other.type_name()))
            }
        }
    }

    /// The events of the last call: what it emitted, and then what it returned.
    #[inline]
    pub fn each_emitted(&self, mut take: impl FnMut(Emitted<'_>)) {
        self.outbox.lock().events().for_each(&mut take);
        if let (time, record @ [_, ..]) = (self.returned.0, &self.returned.1[..]) {
            take(Emitted { tag: None, time, record });
        }
    }

    /// Returns whether the text gave any event.
    pub fn parse(&mut self, text: &[u8], now: EventTime, held: usize) -> Result<bool, String> {
        self.call((text.len(), held), (Some(now), Takes::Events), |machine| {
            machine.take_returned(machine.entry.call(machine.lua.create_string(text)?)?)?;
            Ok(!machine.outbox.lock().is_empty())
        })
    }

    #[inline]
    pub fn filter(&mut self, tag: &str, event: Event<'_>, held: usize) -> Result<(), String> {
        self.call((event.bytes.len(), held), (Some(event.time), Takes::Events), |machine| {
            let returned = machine.with_event(tag, event, true)?;
            machine.take_returned(returned)
        })
    }

    pub fn format(&mut self, tag: &str, event: Event<'_>, held: usize, out: &mut Vec<u8>) -> Result<(), String> {
        self.call((event.bytes.len(), held), (Some(event.time), Takes::Nothing), |machine| {
            match machine.with_event(tag, event, false)?.0 {
                Value::String(text) if text.as_bytes().len() > machine.outbox.lock().room => return fail(TOO_MUCH),
                Value::String(text) => out.extend_from_slice(&text.as_bytes()),
                other => return fail(format_args!("`format` must return a string, and not a {}", other.type_name())),
            }
            Ok(())
        })
    }

    /// Calls a function of no arguments, if the script has it. Without `has_tag`, each event must name its own.
    pub fn prompt(&mut self, name: &str, has_tag: bool) -> Result<(), String> {
        self.call((0, 0), (None, if has_tag { Takes::Events } else { Takes::TaggedEvents }), |machine| {
            match machine.lua.globals().raw_get(name)? {
                Value::Function(function) => function.call(()),
                _ => Ok(()),
            }
        })
    }

    pub fn write(&mut self, chunk: &Chunk) -> Result<(), WriteError> {
        let rejection = RefCell::new(None);
        let written = self.call((0, 0), (None, Takes::Nothing), |machine| {
            let Self { lua, budget, decoder, outbox, entry, .. } = &*machine;
            machine.recipe.http.iter().for_each(|http| http.allow_more(REQUESTS_FOR_EVENT * chunk.count));
            let (mut runs, mut run, mut offset) = (chunk.entries(), Entries::default(), 0);
            let next_event = |lua: &mlua::Lua, ()| {
                if offset == run.bytes().len() {
                    (run, offset) = (runs.next().transpose().or_else(fail)?.unwrap_or_default(), 0);
                }
                let Some(event) = Events::new(&run.bytes()[offset..]).next() else {
                    return Ok((Value::Nil, Value::Nil));
                };
                offset += event.bytes.len();
                // What follows the last event may go over them all.
                budget.refill(if offset == run.bytes().len() { chunk.length() as usize } else { event.bytes.len() });
                outbox.lock().event_time = Some(event.time);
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
                match entry.call((chunk.key.tag.as_deref(), scope.create_function_mut(next_event)?, about))? {
                    (Value::Boolean(false), None) => fail("`write` returned false"),
                    (Value::Boolean(false) | Value::Nil, Some::<Value>(why)) => fail(why.to_string()?),
                    _ => Ok(()),
                }
            })
        });
        rejection.into_inner().map_or(written.map_err(WriteError::Failed), |why| Err(WriteError::Rejected(why)))
    }
}
