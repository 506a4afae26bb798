//! The fields of `<record>`: their expressions, and what those last gave.

use super::merge::Merger;
use crate::config::{Param, Section};
use crate::event::{Event, EventTime, Record, Tag, decode};
use crate::ruby::expression::{Expression, Fault, Machine, TimeAs, Traits, Workspace};

/// The lines of all `<record>` sections. Of a repeated key, the last value counts, at the position of the first.
pub fn written(section: &Section) -> Vec<&Param> {
    let (mut params, mut positions) = (Vec::new(), std::collections::HashMap::new());
    for param in section.children_named("record").flat_map(|record| &record.params) {
        let position = *positions.entry(&param.key).or_insert(params.len());
        if position == params.len() { params.push(param) } else { params[position] = param }
    }
    params
}

/// What `record` means in an expression.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sight {
    /// The record as it came. A change to its top level is not passed on.
    Incoming,
    /// The record with the fields before this one set. Changes to it are passed on.
    Growing,
}

pub struct Fields {
    /// The expressions for each key and value.
    sources: Vec<(Expression, Expression)>,
    results: Vec<Computed>,
    traits: Traits,
    keys_vary: bool,
    time_as: TimeAs,
    /// Expressions can tell that fields are set one by one, so they are set in the machine's own record.
    sets_in_turn: bool,
    /// The results that do not vary hold for this tag.
    tag: Option<Tag>,
    merger: Merger,
}

#[derive(Default)]
pub struct Computed {
    pub name: Vec<u8>,
    /// The value in an array of one item, so that it nests as deep as it will in the record.
    wrapped: Vec<u8>,
    /// Set if the value is a `Time`, whose text has no fraction.
    time: Option<EventTime>,
}

impl Computed {
    pub fn value(&self) -> &[u8] {
        &self.wrapped[1..]
    }

    fn set<'a>(&mut self, machine: &'a Machine<'a>, value: &'a Expression) -> Result<(), Fault> {
        self.wrapped.clear();
        self.wrapped.push(0x91);
        self.time = machine.write(value, &mut self.wrapped)?;
        decode::value_length(&self.wrapped).map(drop).map_err(|_| Fault::TOO_DEEP)
    }
}

impl Fields {
    pub fn new(sources: Vec<(Expression, Expression)>, sight: Sight, time_as: TimeAs) -> Self {
        let traits = sources.iter().fold(Traits::default(), |all, (key, value)| all.and(key.traits).and(value.traits));
        let sees_earlier = sources.iter().skip(1).any(|(_, value)| value.traits.reads_record);
        Self {
            results: sources.iter().map(|_| Computed::default()).collect(),
            keys_vary: sources.iter().any(|(key, _)| key.traits.varies),
            sets_in_turn: sight == Sight::Growing && (traits.mutates || sees_earlier),
            sources,
            traits,
            time_as,
            tag: None,
            merger: Merger::default(),
        }
    }

    /// Has `merge` leave a field out.
    pub fn omit(&mut self, name: &str) {
        self.merger.omit(name);
    }

    /// Runs what this event needs. Returns whether `changed` now holds a record to use in place of the event's.
    #[inline]
    pub fn evaluate(
        &mut self,
        workspace: &mut Workspace,
        tag: &Tag,
        event: Event<'_>,
        changed: &mut Vec<u8>,
    ) -> Result<bool, Fault> {
        let is_new_tag = self.tag.as_ref().is_none_or(|known| !Tag::ptr_eq(known, tag));
        if !is_new_tag && !self.traits.varies && !self.sets_in_turn {
            return Ok(false);
        }
        changed.clear();
        if is_new_tag {
            // It stays unset if an expression fails, so that the next event starts afresh.
            self.tag = None;
        }
        let is_changed = if self.sets_in_turn {
            self.set_in_turn(workspace, tag, event, changed)?
        } else {
            self.compute(workspace, tag, event, is_new_tag, changed)?
        };
        if is_new_tag || self.keys_vary {
            self.merger.plan(if self.sets_in_turn { &[] } else { &self.results });
        }
        self.tag.get_or_insert_with(|| tag.clone());
        Ok(is_changed)
    }

    fn compute(
        &mut self,
        workspace: &mut Workspace,
        tag: &str,
        event: Event<'_>,
        is_new_tag: bool,
        changed: &mut Vec<u8>,
    ) -> Result<bool, Fault> {
        let machine = workspace.start(tag, event, self.time_as, self.traits.mutates);
        let snapshot = self.traits.mutates.then(|| machine.snapshot()).transpose()?;
        for ((key, value), result) in self.sources.iter().zip(&mut self.results) {
            if is_new_tag || key.traits.varies {
                result.name.clear();
                result.name.extend_from_slice(machine.text_of(key)?);
            }
            if is_new_tag || value.traits.varies {
                result.set(machine, value).map_err(|fault| in_field(&result.name, fault))?;
            }
        }
        if self.traits.mutates {
            machine.write_record(snapshot, changed)?;
        }
        Ok(self.traits.mutates)
    }

    fn set_in_turn(
        &self,
        workspace: &mut Workspace,
        tag: &str,
        event: Event<'_>,
        changed: &mut Vec<u8>,
    ) -> Result<bool, Fault> {
        let machine = workspace.start(tag, event, self.time_as, self.traits.mutates);
        for (key, value) in &self.sources {
            let name = machine.text_of(key)?;
            machine.set_field(name, value).map_err(|fault| in_field(name, fault))?;
        }
        machine.write_record(None, changed).map(|()| true)
    }

    /// Appends the record with the results of `evaluate` set in it.
    #[inline]
    pub fn merge(&mut self, record: Record<'_>, out: &mut Vec<u8>) {
        self.merger.write(record, &self.results, out);
    }

    /// The `Time` that the expression for this field gave, if it gave one.
    pub fn time_in(&self, name: &str) -> Option<EventTime> {
        self.results.iter().rfind(|result| result.name == name.as_bytes())?.time
    }
}

#[cold]
fn in_field(name: &[u8], fault: Fault) -> Fault {
    Fault::raised(format_args!("cannot expand `{}` in <record>: {fault}", String::from_utf8_lossy(name)))
}
