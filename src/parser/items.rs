//! Makes events of decoded values: one of a map, and one of each map in an array.

use super::fields::Fields;
use crate::event::{Raw, Value};
use crate::plugin::{ParseError, Parsed};

/// A bad item does not cost its neighbours: they are added, and the first error is returned all the same, so that the
/// caller accounts for the text.
pub fn push(whole: Raw<'_>, fields: &mut Fields, out: &mut Parsed) -> Result<(), ParseError> {
    let mut push_one = |item: Raw<'_>| match item.value() {
        Value::Map(record) => out.entries.try_push(|entry| fields.write_record(record, out.now, entry)),
        _ => Err(ParseError::NoMatch),
    };
    let Value::Array(items) = whole.value() else { return push_one(whole) };
    let mut outcome = Ok(());
    for item in items.iter() {
        outcome = outcome.and(push_one(item));
    }
    outcome
}
