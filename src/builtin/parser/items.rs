//! Turns decoded values into events: one for a map, or one for each map in an array.

use super::fields::FieldWriter;
use crate::event::{Raw, Value};
use crate::plugin::{ParseError, Parsed};

/// Adds the valid items even if others are invalid. The first error is still returned, so that the caller handles the
/// text as one that failed to parse.
pub fn push(whole: Raw<'_>, fields: &mut FieldWriter, out: &mut Parsed) -> Result<(), ParseError> {
    let Value::Array(items) = whole.value() else { return push_one(whole, fields, out) };
    let mut outcome = Ok(());
    for item in items.iter() {
        if out.is_over_limit() {
            break;
        }
        outcome = outcome.and(push_one(item, fields, out));
    }
    outcome
}

fn push_one(item: Raw<'_>, fields: &mut FieldWriter, out: &mut Parsed) -> Result<(), ParseError> {
    let Value::Map(record) = item.value() else { return Err(ParseError::NoMatch) };
    out.entries.try_push(|entry| fields.write_record(record, out.now, entry))
}
