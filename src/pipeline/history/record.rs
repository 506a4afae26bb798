//! The records of the history file, and how old ones are merged so that the file stays small.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::metrics::{Count, Gap};

const HOUR: i64 = 3600;
/// Records up to each age are merged into periods of this length. Older ones are dropped.
const PERIODS: [(i64, i64); 3] = [(HOUR, 60), (48 * HOUR, 600), (31 * 24 * HOUR, HOUR)];
/// Older gaps are only counted.
const MAX_GAPS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    Read,
    /// By how many events the filters have made the batches shorter.
    Filtered,
    DeadLetters,
    Replayed,
    Purged,
    Gaps,
    GapsOfUnknownSize,
    LostBytes,
    Starts,
    /// Starts after a run that did not shut down.
    Crashes,
}

/// What has happened between the previous record and `time`. It is stored, so a field may be added but not changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Record {
    /// In seconds since 1970.
    pub time: i64,
    /// The time of the first record that was merged into this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merged_since: Option<i64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub figures: BTreeMap<Figure, i64>,
    /// By the output's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub delivered: BTreeMap<String, i64>,
    /// The events that were discarded, by the reason.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub dropped: BTreeMap<Count, i64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
    /// The agent has shut down after this record.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_last: bool,
}

pub fn add<K: Ord>(totals: &mut BTreeMap<K, i64>, key: K, amount: i64) {
    if amount != 0 {
        let total = totals.entry(key).or_default();
        *total = total.saturating_add(amount);
    }
}

impl Record {
    pub fn is_empty(&self) -> bool {
        *self == Self { time: self.time, ..Self::default() }
    }

    pub fn begin(&self) -> i64 {
        self.merged_since.unwrap_or(self.time)
    }

    /// Adds a later record.
    pub fn merge(&mut self, later: Self) {
        later.figures.into_iter().for_each(|(key, amount)| add(&mut self.figures, key, amount));
        later.delivered.into_iter().for_each(|(key, amount)| add(&mut self.delivered, key, amount));
        later.dropped.into_iter().for_each(|(key, amount)| add(&mut self.dropped, key, amount));
        self.gaps.extend(later.gaps);
        self.merged_since = Some(self.begin());
        self.time = later.time;
        self.is_last = later.is_last;
    }

    pub fn figure(&self, figure: Figure) -> u64 {
        self.figures.get(&figure).map_or(0, |&amount| amount.max(0) as u64)
    }
}

pub fn compact(records: Vec<Record>, now: i64) -> Vec<Record> {
    let period = |record: &Record| {
        let (_, length) = PERIODS.iter().find(|(age, _)| now.saturating_sub(record.time) <= *age)?;
        Some((length, record.time.div_euclid(*length)))
    };
    let mut merged = Vec::<Record>::new();
    for record in records.into_iter().filter(|record| period(record).is_some()) {
        match merged.last_mut().filter(|last| period(last) == period(&record)) {
            Some(last) => last.merge(record),
            None => merged.push(record),
        }
    }
    let mut room = MAX_GAPS;
    for record in merged.iter_mut().rev() {
        record.gaps.drain(..record.gaps.len().saturating_sub(room));
        room -= record.gaps.len();
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_keeps_a_months_totals_and_the_newest_gaps_in_few_records() {
        let now = 40 * 24 * HOUR;
        let record = |time| Record {
            time,
            figures: [(Figure::Read, 1)].into(),
            gaps: vec![Gap { time, ..Gap::now("a.log".into(), "gone".into()) }],
            ..Record::default()
        };
        let merged = compact((0..=now).step_by(60).map(record).collect(), now);
        let read_since = |since| {
            merged.iter().filter(|record| record.time >= since).map(|record| record.figure(Figure::Read)).sum::<u64>()
        };
        assert_eq!(read_since(0), 31 * 24 * 60 + 1);
        assert_eq!(read_since(now - 12 * HOUR), 12 * 60 + 1);
        assert!(merged.len() < 1100, "{}", merged.len());
        let gaps = Vec::from_iter(merged.iter().flat_map(|record| &record.gaps).map(|gap| gap.time));
        assert_eq!(gaps, Vec::from_iter((0..MAX_GAPS as i64).rev().map(|minutes| now - 60 * minutes)));
    }
}
