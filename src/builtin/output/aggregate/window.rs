//! The counts and statistics of one interval.

use foldhash::HashMap;

use super::sketch::Sketch;
use crate::event::{Accessor, Entries, EventTime, Number, Raw, Record, Text, Value, encode};

/// The value of each `group_by` field in the overflow group.
const OVERFLOW_VALUE: &str = "_other";
/// A group with a longer key is also merged into the overflow group, so that memory is bounded.
const MAX_KEY_BYTES: usize = 4 << 10;

#[derive(Clone, Copy)]
pub enum Stat {
    Sum,
    Min,
    Max,
    Mean,
    Percentile(f64),
}

pub struct Plan {
    /// Each field, with its name in a summary.
    pub group_by: Vec<(Accessor, String)>,
    /// Each field, with its statistics and their names in a summary.
    pub fields: Vec<(Accessor, Vec<(Stat, String)>)>,
    pub has_percentiles: bool,
    pub max_groups: usize,
}

#[derive(Default)]
pub struct Window {
    /// Keyed by the encoded names and values of the `group_by` fields. The number is the index in arrival order.
    groups: HashMap<Box<[u8]>, (usize, Group)>,
    overflow: Option<Group>,
    key: Vec<u8>,
    /// The memory that the groups take.
    pub bytes: usize,
    /// Whether any of its events came from a source that cannot read them again.
    pub cannot_replay: bool,
}

struct Group {
    count: u64,
    fields: Box<[FieldStats]>,
}

#[derive(Default)]
struct FieldStats {
    count: u64,
    sum: f64,
    range: Option<(f64, f64)>,
    sketch: Sketch,
}

impl Window {
    pub fn add(&mut self, record: Record<'_>, plan: &Plan) {
        self.key.clear();
        for (field, name) in &plan.group_by {
            encode::str(&mut self.key, name);
            write_canonical(field.get(record), &mut self.key);
        }
        let place = self.groups.len();
        let group = match self.groups.get_mut(&self.key[..]) {
            Some((_, group)) => group,
            None if place < plan.max_groups && self.key.len() <= MAX_KEY_BYTES => {
                self.bytes += self.key.len()
                    + size_of::<(Box<[u8]>, usize, Group)>()
                    + plan.fields.len() * size_of::<FieldStats>();
                &mut self.groups.entry(self.key[..].into()).or_insert((place, Group::new(plan))).1
            }
            None => self.overflow.get_or_insert_with(|| Group::new(plan)),
        };
        group.count += 1;
        for (totals, (field, _)) in group.fields.iter_mut().zip(&plan.fields) {
            if let Some(number) = field.get(record).and_then(|raw| Number::of(raw.value())) {
                let before = totals.sketch.heap_bytes();
                totals.add(number.to_f64(), plan.has_percentiles);
                self.bytes += totals.sketch.heap_bytes() - before;
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.overflow.is_none()
    }

    /// The number of events in the overflow group.
    pub fn overflow_count(&self) -> Option<u64> {
        self.overflow.as_ref().map(|group| group.count)
    }

    /// One event for each group.
    pub fn summarize(&self, plan: &Plan, time: EventTime) -> Entries {
        let mut entries = Entries::default();
        let mut groups = Vec::from_iter(&self.groups);
        groups.sort_unstable_by_key(|(_, (place, _))| *place);
        for (key, (_, group)) in groups {
            entries.push(time, |out| group.write(key, plan.group_by.len(), plan, out));
        }
        if let Some(group) = &self.overflow {
            let mut key = Vec::new();
            plan.group_by
                .iter()
                .flat_map(|(_, name)| [name, OVERFLOW_VALUE])
                .for_each(|text| encode::str(&mut key, text));
            encode::str(&mut key, "overflow");
            encode::bool(&mut key, true);
            entries.push(time, |out| group.write(&key, plan.group_by.len() + 1, plan, out));
        }
        entries
    }
}

/// Senders differ in how they encode the same text or number.
fn write_canonical(field: Option<Raw<'_>>, out: &mut Vec<u8>) {
    let Some(raw) = field else { return encode::nil(out) };
    match raw.value() {
        Value::Text(text) => encode::text(out, Text::new(text)),
        Value::Int(number) => encode::int(out, number),
        Value::Float(number) => encode::float(out, number),
        _ => out.extend_from_slice(raw.bytes()),
    }
}

impl Group {
    fn new(plan: &Plan) -> Self {
        Self { count: 0, fields: plan.fields.iter().map(|_| FieldStats::default()).collect() }
    }

    /// `key` contains the encoded names and values of `key_fields` fields.
    fn write(&self, key: &[u8], key_fields: usize, plan: &Plan, out: &mut Vec<u8>) {
        encode::map_header(out, key_fields + 1 + plan.fields.iter().map(|(_, stats)| stats.len()).sum::<usize>());
        out.extend_from_slice(key);
        encode::str(out, "count");
        encode::uint(out, self.count);
        for (totals, (_, stats)) in self.fields.iter().zip(&plan.fields) {
            for (stat, name) in stats {
                encode::str(out, name);
                match totals.get(*stat).filter(|value| value.is_finite()) {
                    Some(value) => encode::float(out, value),
                    None => encode::nil(out),
                }
            }
        }
    }
}

impl FieldStats {
    fn add(&mut self, value: f64, has_percentiles: bool) {
        self.count += 1;
        self.sum += value;
        self.range = Some(self.range.map_or((value, value), |(min, max)| (min.min(value), max.max(value))));
        if has_percentiles {
            self.sketch.add(value);
        }
    }

    fn get(&self, stat: Stat) -> Option<f64> {
        let (min, max) = self.range?;
        match stat {
            Stat::Sum => Some(self.sum),
            Stat::Min => Some(min),
            Stat::Max => Some(max),
            Stat::Mean => Some(self.sum / self.count as f64),
            Stat::Percentile(percent) => self.sketch.percentile(percent),
        }
    }
}
