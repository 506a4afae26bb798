//! Finds, among one agent's unmatched events, those that may come from the same line as an event of the other agent.
//!
//! The agents read their files in different orders, so the place in the queue says little. Two events from one line share
//! most of their fields, and the rarest shared field leads to the other event in a bounded number of steps.

use std::collections::{BTreeSet, HashMap};

use super::difference::field_hashes;
use super::protocol::Captured;

/// How many of an event's rarest fields are looked up, and how many of the oldest events are taken for each.
const FIELDS: usize = 3;
const EVENTS_PER_FIELD: usize = 3;

/// Events are named by their serial numbers.
#[derive(Default)]
pub struct PartnerIndex {
    by_field: BTreeSet<(u64, u64)>,
    counts: HashMap<u64, usize>,
}

impl PartnerIndex {
    pub fn insert(&mut self, serial: u64, event: &Captured) {
        for field in field_hashes(event).filter(|&field| self.by_field.insert((field, serial))) {
            *self.counts.entry(field).or_default() += 1;
        }
    }

    pub fn remove(&mut self, serial: u64, event: &Captured) {
        for field in field_hashes(event).filter(|&field| self.by_field.remove(&(field, serial))) {
            self.counts.entry(field).and_modify(|count| *count -= 1);
        }
    }

    /// The likeliest come first.
    pub fn candidates(&self, event: &Captured) -> impl Iterator<Item = u64> {
        let shared = field_hashes(event).filter_map(|field| Some((*self.counts.get(&field)?, field)));
        let mut shared = Vec::from_iter(shared.filter(|&(count, _)| count > 0));
        shared.sort_unstable();
        let events = |(_, field)| self.by_field.range((field, 0)..=(field, u64::MAX)).take(EVENTS_PER_FIELD);
        shared.into_iter().take(FIELDS).flat_map(events).map(|&(_, serial)| serial)
    }
}
