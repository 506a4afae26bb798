//! Makes events of decoded values: one of a map, and one of each map in an array.

use super::fields::Fields;
use crate::event::{Raw, Value};
use crate::plugin::{ParseError, Parsed};

/// A bad item does not cost its neighbours: they are added, and the first error is returned all the same, so that the
/// caller accounts for the text.
pub fn push(whole: Raw<'_>, fields: &mut Fields, out: &mut Parsed) -> Result<(), ParseError> {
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

fn push_one(item: Raw<'_>, fields: &mut Fields, out: &mut Parsed) -> Result<(), ParseError> {
    let Value::Map(record) = item.value() else { return Err(ParseError::NoMatch) };
    out.entries.try_push(|entry| fields.write_record(record, out.now, entry))
}
