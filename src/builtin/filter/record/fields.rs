//! The fields of `<record>`: their expressions, and the latest values of those expressions.

use serde_json::Value as Json;

use super::merge::{ComputedField, Merger};
use crate::config::{self, Param, SectionReader};
use crate::event::{Event, EventTime, Record, Tag};
use crate::metrics::warn_throttled;
use crate::plugin::Setup;
use crate::ruby::expression::{DirectExpression, Expression, Fault, TimeAs, Traits, Workspace};

/// The lines of all `<record>` sections. A duplicate key has its last value, at the position of its first occurrence.
pub fn written(section: SectionReader<'_>) -> Vec<&Param> {
    written_after([], section)
}

/// As `written`, with other lines before those of `<record>`.
pub fn written_after<'a>(first: impl IntoIterator<Item = &'a Param>, section: SectionReader<'a>) -> Vec<&'a Param> {
    let mut params = Vec::new();
    let mut positions = std::collections::HashMap::new();
    for param in first.into_iter().chain(section.children_named("record").flat_map(|record| &record.raw.params)) {
        let position = *positions.entry(&param.key).or_insert(params.len());
        if position == params.len() { params.push(param) } else { params[position] = param }
    }
    params
}

/// A value that starts with `{` or `[` is JSON, and any other is text.
pub fn value_of(param: &Param, setup: &Setup<'_>) -> Json {
    if param.is_json || param.value.starts_with(['{', '[']) {
        match serde_json::from_str(&param.value) {
            Ok(json) => return json,
            Err(error) => {
                let message = format!("`{}` is treated as text, since it is not valid JSON: {error}", param.key);
                setup.warn(config::Error::new(&param.place, message));
            }
        }
    }
    param.value.as_str().into()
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
    /// For each value, its fast path if it has one.
    direct: Vec<Option<DirectExpression>>,
    /// Whether only values vary, each of which has a fast path.
    is_all_direct: bool,
    results: Vec<ComputedField>,
    traits: Traits,
    keys_vary: bool,
    time_as: TimeAs,
    /// Whether an expression can observe earlier fields, so that each field must be set before the next is evaluated.
    sets_sequentially: bool,
    /// The tag for which the results that depend only on the tag were computed.
    tag: Option<Tag>,
    pub merger: Merger,
    /// Whether a value whose expression raises is null. Otherwise the event fails.
    pub nulls_failures: bool,
}

impl RecordFields {
    pub fn new(sources: Vec<(Expression, Expression)>, view: RecordView, time_as: TimeAs) -> Self {
        let traits = sources.iter().fold(Traits::default(), |all, (key, value)| all.and(key.traits).and(value.traits));
        let sees_earlier = sources.iter().skip(1).any(|(_, value)| value.traits.reads_record);
        let direct = Vec::from_iter(sources.iter().map(|(_, value)| DirectExpression::of(value)));
        let keys_vary = sources.iter().any(|(key, _)| key.traits.varies);
        let has_fast_paths =
            sources.iter().zip(&direct).all(|((_, value), direct)| !value.traits.varies || direct.is_some());
        Self {
            is_all_direct: has_fast_paths && !keys_vary && !traits.mutates,
            results: sources.iter().map(|_| ComputedField::default()).collect(),
            direct,
            keys_vary,
            sets_sequentially: view == RecordView::Edited && (traits.mutates || sees_earlier),
            sources,
            traits,
            time_as,
            tag: None,
            merger: Merger::default(),
            nulls_failures: false,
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
        } else if !is_new_tag && self.compute_directly(event.record) {
            false
        } else {
            self.compute(workspace, tag, event, is_new_tag, changed)?
        };
        if is_new_tag || self.keys_vary {
            self.merger.plan(if self.sets_sequentially { &[] } else { &self.results });
        }
        self.tag.get_or_insert_with(|| tag.clone());
        Ok(is_changed)
    }

    /// Returns whether every value that varies took its fast path, so that the interpreter need not start.
    #[inline]
    fn compute_directly(&mut self, record: Record<'_>) -> bool {
        let mut fields = self.sources.iter().zip(&self.direct).zip(&mut self.results);
        self.is_all_direct
            && fields.all(|(((_, value), direct), result)| {
                !value.traits.varies || direct.as_ref().is_some_and(|direct| result.set_directly(direct, record))
            })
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
        // A later expression may change a result in place, so with such expressions all results are written at the end.
        let mut unwritten = Vec::new();
        for (((key, value), direct), result) in self.sources.iter().zip(&self.direct).zip(&mut self.results) {
            if is_new_tag || key.traits.varies {
                result.name.clear();
                result.name.extend_from_slice(machine.text_of(key)?);
            }
            if self.traits.mutates {
                unwritten.push(machine.result_of(value));
            } else if (is_new_tag || value.traits.varies)
                && !direct.as_ref().is_some_and(|direct| result.set_directly(direct, event.record))
            {
                let written = machine.result_of(value).and_then(|value| result.set(machine, value));
                written.or_else(|fault| recover(result, fault, self.nulls_failures))?;
            }
        }
        for (value, result) in unwritten.into_iter().zip(&mut self.results) {
            let written = value.and_then(|value| result.set(machine, value));
            written.or_else(|fault| recover(result, fault, self.nulls_failures))?;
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
fn recover(field: &mut ComputedField, fault: Fault, nulls_failures: bool) -> Result<(), Fault> {
    if !nulls_failures || !matches!(fault, Fault::Raised(..)) {
        return Err(in_field(&field.name, fault));
    }
    let name = String::from_utf8_lossy(&field.name);
    warn_throttled!(field.name; field = &*name, reason = %fault, "a field cannot be expanded, and becomes null");
    field.set_null();
    Ok(())
}

#[cold]
fn in_field(name: &[u8], fault: Fault) -> Fault {
    Fault::raised(format_args!("cannot expand `{}` in <record>: {fault}", String::from_utf8_lossy(name)))
}
