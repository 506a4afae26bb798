//! The fields of `<record>`: their expressions, and the latest values of those expressions.

use super::merge::{ComputedField, Merger};
use crate::config::{Param, SectionReader};
use crate::event::{Event, EventTime, Record, Tag};
use crate::ruby::expression::{Expression, Fault, TimeAs, Traits, Workspace};

/// The lines of all `<record>` sections. A duplicate key has its last value, at the position of its first occurrence.
pub fn written(section: SectionReader<'_>) -> Vec<&Param> {
    let mut params = Vec::new();
    let mut positions = std::collections::HashMap::new();
    for param in section.children_named("record").flat_map(|record| &record.raw.params) {
        let position = *positions.entry(&param.key).or_insert(params.len());
        if position == params.len() { params.push(param) } else { params[position] = param }
    }
    params
}

/// What `record` means in an expression.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RecordView {
    /// The record as it arrived. Changes that an expression makes to the record's top level are discarded.
    Incoming,
    /// The record with the earlier fields of `<record>` already set. Changes that an expression makes are kept.
    Edited,
}

#[derive(Clone)]
pub struct RecordFields {
    /// The expressions for each key and value.
    sources: Vec<(Expression, Expression)>,
    results: Vec<ComputedField>,
    traits: Traits,
    keys_vary: bool,
    time_as: TimeAs,
    /// Whether an expression can observe earlier fields, so that each field must be set before the next is evaluated.
    sets_sequentially: bool,
    /// The tag for which the results that depend only on the tag were computed.
    tag: Option<Tag>,
    pub merger: Merger,
}

impl RecordFields {
    pub fn new(sources: Vec<(Expression, Expression)>, view: RecordView, time_as: TimeAs) -> Self {
        let traits = sources.iter().fold(Traits::default(), |all, (key, value)| all.and(key.traits).and(value.traits));
        let sees_earlier = sources.iter().skip(1).any(|(_, value)| value.traits.reads_record);
        Self {
            results: sources.iter().map(|_| ComputedField::default()).collect(),
            keys_vary: sources.iter().any(|(key, _)| key.traits.varies),
            sets_sequentially: view == RecordView::Edited && (traits.mutates || sees_earlier),
            sources,
            traits,
            time_as,
            tag: None,
            merger: Merger::default(),
        }
    }

    /// Evaluates the expressions whose values may differ for this event. Returns whether `changed` now holds a record
    /// that replaces the event's record.
    #[inline]
    pub fn evaluate(
        &mut self,
        workspace: &mut Workspace,
        tag: &Tag,
        event: Event<'_>,
        changed: &mut Vec<u8>,
    ) -> Result<bool, Fault> {
        let is_new_tag = self.tag.as_ref().is_none_or(|known| !Tag::ptr_eq(known, tag));
        if !is_new_tag && !self.traits.varies && !self.sets_sequentially {
            return Ok(false);
        }
        changed.clear();
        if is_new_tag {
            // The tag stays unset if an expression fails, so that the next event evaluates all expressions again.
            self.tag = None;
        }
        let is_changed = if self.sets_sequentially {
            self.set_sequentially(workspace, tag, event, changed)?
        } else {
            self.compute(workspace, tag, event, is_new_tag, changed)?
        };
        if is_new_tag || self.keys_vary {
            self.merger.plan(if self.sets_sequentially { &[] } else { &self.results });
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

    fn set_sequentially(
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

    /// The result of this field's expression, if that result is a Ruby `Time`.
    pub fn time_in(&self, name: &str) -> Option<EventTime> {
        self.results.iter().rfind(|result| result.name == name.as_bytes())?.time
    }
}

#[cold]
fn in_field(name: &[u8], fault: Fault) -> Fault {
    Fault::raised(format_args!("cannot expand `{}` in <record>: {fault}", String::from_utf8_lossy(name)))
}
