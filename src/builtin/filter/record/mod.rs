//! `record_transformer`, `record_modifier` and `record_reformer`, which are three ways to set up one editor of records.
//!
//! The editor first evaluates the fields of `<record>`. Then the record passes through a list of stages, each of which
//! reads msgpack and writes msgpack. A typical configuration needs only the `Merge` stage.

mod fields;
mod merge;
pub mod modifier;
mod recode;
pub mod reformer;
#[cfg(test)]
mod tests;
pub mod transformer;

use self::fields::RecordFields;
use self::recode::Recoding;
use crate::event::encode::{self, OpenHeader};
use crate::event::{Accessor, Entries, Event, EventTime, Number, Raw, Record, Tag, Value};
use crate::plugin::helpers::time::TimeParser;
use crate::plugin::{Filter, Filtered};
use crate::ruby::expression::{Expression, Fault, TimeAs, Workspace};
use crate::text::{Matcher, to_f};

const NULL: &[u8] = &[0xc0];

#[derive(Clone)]
pub struct Editor {
    fields: RecordFields,
    /// Never empty.
    stages: Vec<Stage>,
    workspace: Workspace,
    /// The output of the previous stage, and a buffer for the output of the next.
    buffers: [Vec<u8>; 2],
}

#[derive(Clone)]
enum Stage {
    /// Keeps only these fields, in this order.
    Select(Vec<String>),
    /// As `Select`, but a missing field is null.
    SelectOrNull(Vec<String>),
    /// Sets the fields of `<record>`, and leaves out the fields that were passed to `omit`.
    Merge,
    /// Takes the event's time from this field.
    RenewTime {
        name: String,
        parser: Box<TimeParser>,
        keeps_fraction: bool,
    },
    Remove(Accessor),
    Replace(Box<Replacement>),
    Recode(Recoding),
}

#[derive(Clone)]
struct Replacement {
    name: String,
    key: Vec<u8>,
    matcher: Matcher,
    expression: Expression,
    value: Vec<u8>,
}

impl Stage {
    fn select(names: impl IntoIterator<Item = String>) -> Self {
        Self::Select(distinct(names))
    }

    fn renew_time(name: String, keeps_fraction: bool) -> Self {
        Self::RenewTime { name, parser: Box::new(TimeParser::for_seconds()), keeps_fraction }
    }
}

fn distinct(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    names.into_iter().filter(|name| seen.insert(name.clone())).collect()
}

impl Editor {
    fn new(mut fields: RecordFields, mut stages: Vec<Stage>) -> Self {
        // If a field is removed directly after the merge, the merge omits it, which saves a stage.
        if let Some(merge) = stages.iter().position(|stage| matches!(stage, Stage::Merge)) {
            let mut follows_merge = true;
            let later = stages.split_off(merge + 1);
            for stage in later {
                follows_merge &= matches!(stage, Stage::Remove(_));
                match &stage {
                    Stage::Remove(path) if follows_merge && let Some(name) = path.top_level_name() => {
                        fields.merger.omit(name)
                    }
                    _ => stages.push(stage),
                }
            }
        }
        Self { fields, stages, workspace: Workspace::default(), buffers: Default::default() }
    }

    /// Appends the edited record, and returns the event's time. After an error, `out` may hold a part of a record.
    #[inline]
    pub fn edit(&mut self, tag: &Tag, event: Event<'_>, out: &mut Vec<u8>) -> Result<EventTime, Fault> {
        let [current, next] = &mut self.buffers;
        let mut is_edited = self.fields.evaluate(&mut self.workspace, tag, event, current)?;
        let mut time = event.time;
        let last = self.stages.len() - 1;
        for (at, stage) in self.stages.iter_mut().enumerate() {
            let record = if is_edited { Record::new(current) } else { event.record };
            next.clear();
            let out = if at == last { &mut *out } else { &mut *next };
            match stage {
                Stage::Merge => self.fields.merge(record, out),
                Stage::Select(names) => select(names, record, None, out),
                Stage::SelectOrNull(names) => select(names, record, Some(Raw::new(NULL)), out),
                Stage::Remove(path) => path.write_without(record, out),
                Stage::Recode(recoding) => recoding.write(record.raw(), out),
                Stage::Replace(replacement) => {
                    replacement.write(&mut self.workspace, Event { record, ..event }, out)?
                }
                Stage::RenewTime { name, parser, keeps_fraction } => {
                    if let Some(value) = record.get(name.as_bytes()) {
                        time =
                            self.fields.time_in(name).map_or_else(|| time_of(name, value.value(), parser, time), Ok)?;
                        if !*keeps_fraction && value.bytes() != NULL {
                            time = EventTime::new(time.seconds(), 0);
                        }
                    }
                    out.extend_from_slice(record.raw().bytes());
                }
            }
            std::mem::swap(current, next);
            is_edited = true;
        }
        Ok(time)
    }
}

impl Filter for Editor {
    fn filter(&mut self, tag: &Tag, entries: &Entries, out: &mut Filtered) {
        for event in entries.iter() {
            if let Err(fault) = out.entries.try_push(|out| self.edit(tag, event, out)) {
                out.reject(event, fault);
            }
        }
    }

    fn fork(&self) -> Option<Box<dyn Filter>> {
        Some(Box::new(self.clone()))
    }
}

fn select<'a>(names: &[String], record: Record<'a>, missing: Option<Raw<'a>>, out: &mut Vec<u8>) {
    let header = OpenHeader::new(out);
    let mut count = 0;
    for name in names {
        if let Some(value) = record.get(name.as_bytes()).or(missing) {
            encode::str(out, name);
            out.extend_from_slice(value.bytes());
            count += 1;
        }
    }
    header.close_map(out, count);
}

/// Reads seconds since 1970, or a date. Returns `own`, the event's current time, for null.
fn time_of(name: &str, value: Value<'_>, parser: &mut TimeParser, own: EventTime) -> Result<EventTime, Fault> {
    let time = match value {
        Value::Nil => Some(own),
        Value::Text(text) if Number::parse(text).is_some() => EventTime::from_value(Value::Float(to_f(text))),
        Value::Text(_) => parser.parse(value, own),
        _ => EventTime::from_value(value),
    };
    time.ok_or_else(|| Fault::raised(format_args!("`{name}` is not a valid time")))
}

impl Replacement {
    fn write(&mut self, workspace: &mut Workspace, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        let is_due = match event.record.get(self.name.as_bytes()).map_or(Value::Nil, Raw::value) {
            Value::Nil => false,
            Value::Text(text) => self.matcher.is_match(text)?,
            _ => return Err(Fault::raised(format_args!("<replace> needs a string in `{}`", self.name))),
        };
        if is_due {
            self.value.clear();
            let machine = workspace.start("", event, TimeAs::EventTime, true);
            machine.write(machine.result_of(&self.expression)?, &mut self.value)?;
            event.record.write_with([(Raw::new(&self.key), Raw::new(&self.value))].into_iter(), out);
        } else {
            out.extend_from_slice(event.record.raw().bytes());
        }
        Ok(())
    }
}
