//! Compares stored events with those of this run, and names the fields that differ.

use std::collections::{BTreeSet, HashMap, VecDeque};

use serde_json::Value as Json;

use super::results::StoredEvent;

/// How many events without an equal are searched for the one that is most like another.
const SEARCHED_EVENTS: usize = 20;

pub struct Numbered {
    pub line: usize,
    pub event: StoredEvent,
}

/// An event of one output, with its number there, from 1.
struct Entry {
    number: usize,
    line: usize,
    fields: Json,
}

/// Returns the lines to print for each event that differs, is missing or is unexpected. Order is ignored, since plugins
/// that hold events release them in no fixed order.
pub fn between(expected: &[Numbered], actual: &[Numbered], file: &str) -> Vec<Vec<String>> {
    let outputs = BTreeSet::from_iter(expected.iter().chain(actual).map(|numbered| &numbered.event.output));
    let mut differences = Vec::new();
    for output in outputs {
        let (expected, actual) = without_equals(entries(expected, output), entries(actual, output));
        for pair in pairs(expected, actual) {
            differences.push(match pair {
                (Some(Entry { number, line, fields }), Some(actual)) => {
                    let mut lines = vec![format!("{output}: event {number} differs ({file}:{line})")];
                    lines.extend(differing_fields("", Some(&fields), Some(&actual.fields)));
                    lines
                }
                (Some(Entry { number, line, fields }), None) => {
                    vec![format!("{output}: event {number} is missing ({file}:{line})"), format!("  {fields}")]
                }
                (None, Some(Entry { number, fields, .. })) => {
                    vec![format!("{output}: event {number} is not expected"), format!("  {fields}")]
                }
                (None, None) => continue,
            });
        }
    }
    differences
}

fn entries(events: &[Numbered], output: &str) -> Vec<Entry> {
    let own = events.iter().filter(|numbered| numbered.event.output == output);
    let entry = |(number, Numbered { line, event }): (usize, &Numbered)| {
        let mut fields = serde_json::json!(event);
        fields.as_object_mut().and_then(|fields| fields.shift_remove("output"));
        Entry { number, line: *line, fields }
    };
    (1..).zip(own).map(entry).collect()
}

/// Removes each event that has an equal on the other side. Duplicates count.
fn without_equals(mut expected: Vec<Entry>, mut actual: Vec<Entry>) -> (Vec<Entry>, Vec<Entry>) {
    let key = |entry: &Entry| {
        let mut fields = entry.fields.clone();
        fields.sort_all_objects();
        fields.to_string()
    };
    let mut surplus = HashMap::<String, isize>::new();
    for (entries, weight) in [(&expected, 1), (&actual, -1)] {
        entries.iter().for_each(|entry| *surplus.entry(key(entry)).or_default() += weight);
    }
    for (entries, weight) in [(&mut expected, 1), (&mut actual, -1)] {
        entries.retain(|entry| {
            let count = surplus.entry(key(entry)).or_default();
            let is_surplus = count.signum() == weight;
            *count -= if is_surplus { weight } else { 0 };
            is_surplus
        });
    }
    (expected, actual)
}

/// Gives each event of the shorter list the most similar one of the longer.
fn pairs(expected: Vec<Entry>, actual: Vec<Entry>) -> Vec<(Option<Entry>, Option<Entry>)> {
    if expected.len() > actual.len() {
        return pairs(actual, expected).into_iter().map(|(actual, expected)| (expected, actual)).collect();
    }
    let mut rest = VecDeque::from(actual);
    let mut pairs = Vec::new();
    for entry in expected {
        let distance = |&index: &usize| differing_fields("", Some(&entry.fields), Some(&rest[index].fields)).len();
        let nearest = (0..rest.len().min(SEARCHED_EVENTS)).min_by_key(distance);
        pairs.push((Some(entry), nearest.and_then(|index| rest.remove(index))));
    }
    pairs.extend(rest.into_iter().map(|entry| (None, Some(entry))));
    pairs
}

fn differing_fields(path: &str, expected: Option<&Json>, actual: Option<&Json>) -> Vec<String> {
    match (expected, actual) {
        (Some(Json::Object(expected)), Some(Json::Object(actual))) => {
            let keys = expected.keys().chain(actual.keys().filter(|key| !expected.contains_key(*key)));
            let dot = if path.is_empty() { "" } else { "." };
            keys.flat_map(|key| differing_fields(&format!("{path}{dot}{key}"), expected.get(key), actual.get(key)))
                .collect()
        }
        _ if expected == actual => Vec::new(),
        _ => {
            let [expected, actual] = [expected, actual].map(|value| value.map_or("nothing".into(), Json::to_string));
            vec![format!("  {path}: expected {expected}, got {actual}")]
        }
    }
}
