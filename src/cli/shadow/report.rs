//! Counts the outcomes of a comparison, and gives the verdict. This is also the object that `--json` prints.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::difference::{self, Comparer, Difference};
use super::improvements::Improvement;
use super::plan::NotCompared;
use super::protocol::{Captured, Side};
use super::usage::Usage;
use super::window::Outcome;
use crate::cli::console::Failure;
use crate::event::Record;
use crate::metrics::redact;

/// For each output and each kind of example.
const MAX_EXAMPLES: usize = 3;
/// For each output, and for each example.
const MAX_FIELDS: usize = 20;
const OTHER_FIELDS: &str = "(other fields)";

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Same,
    Different,
    #[default]
    Inconclusive,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub host: String,
    pub config: Option<String>,
    pub verdict: Verdict,
    /// Why the comparison is incomplete.
    pub problem: Option<String>,
    pub seconds: u64,
    pub outputs: Vec<OutputReport>,
    pub improvements: Vec<ImprovementReport>,
    pub unparsed_lines: UnparsedLines,
    pub not_compared: Vec<NotCompared>,
    pub fluentd: AgentReport,
    pub tailfwd: AgentReport,
    /// What an agent printed before it failed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub agent_output: Vec<String>,
    /// How many values tailfwd has counted as no numbers.
    #[serde(skip)]
    pub invalid_values: u64,
}

#[derive(Default, Serialize)]
pub struct OutputReport {
    pub section: String,
    pub format: Option<String>,
    pub equal: u64,
    /// Events that differ only by improvements.
    pub improved: u64,
    /// Events that only Fluentd gave.
    pub missing: u64,
    /// Events that only tailfwd gave.
    pub extra: u64,
    pub different: u64,
    /// How many events differ in each field.
    pub fields: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub examples: Vec<Example>,
    /// How many events have had a null in place of a number.
    #[serde(skip)]
    with_nulls: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ExampleKind {
    Missing,
    Extra,
    Different,
}

#[derive(Serialize)]
pub struct Example {
    pub kind: ExampleKind,
    pub event: String,
    pub fields: Vec<ExampleField>,
}

#[derive(Serialize)]
pub struct ExampleField {
    pub field: String,
    pub fluentd: String,
    pub tailfwd: String,
}

#[derive(Serialize)]
pub struct ImprovementReport {
    pub subject: &'static str,
    pub tailfwd: &'static str,
    pub events: u64,
}

#[derive(Default, Serialize)]
pub struct UnparsedLines {
    pub both: u64,
    pub only_fluentd: u64,
    pub only_tailfwd: u64,
    /// Lines that neither agent parsed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub examples: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct AgentReport {
    pub version: Option<String>,
    /// Not measured on a sample.
    #[serde(flatten)]
    pub usage: Option<Usage>,
}

impl Report {
    pub fn new(comparer: &Comparer<'_>, not_compared: Vec<NotCompared>) -> Self {
        let outputs = comparer.outputs.iter().map(|output| OutputReport {
            section: output.title.clone(),
            format: output.format.clone(),
            ..OutputReport::default()
        });
        Self { host: host(), outputs: outputs.collect(), not_compared, ..Self::default() }
    }

    /// The report of a comparison that could not start.
    pub fn of_failure(failure: &Failure) -> Self {
        Self { host: host(), problem: Some(redact(&failure.to_string())), ..Self::default() }
    }

    pub fn agent(&mut self, side: Side) -> &mut AgentReport {
        if side == Side::Fluentd { &mut self.fluentd } else { &mut self.tailfwd }
    }

    /// The number after the last output's stands for the lines that did not parse.
    pub fn count(&mut self, output: usize, outcome: Outcome, comparer: &Comparer<'_>) {
        let Some(counts) = self.outputs.get_mut(output) else { return self.unparsed_lines.count(outcome) };
        match outcome {
            Outcome::Equal(_) => counts.equal += 1,
            Outcome::Only(side, event) => {
                let (count, kind) = match side {
                    Side::Fluentd => (&mut counts.missing, ExampleKind::Missing),
                    Side::Tailfwd => (&mut counts.extra, ExampleKind::Extra),
                };
                *count += 1;
                event.into_iter().for_each(|event| counts.add_example(kind, &event, Vec::new(), comparer));
            }
            Outcome::AtTruncation => {
                counts.improved += 1;
                self.count_improvement(Improvement::Copytruncate, 1);
            }
            Outcome::Unequal(None) => counts.different += 1,
            Outcome::Unequal(Some((event, mut differences))) => {
                let is_null = |found: &Difference| found.improvement == Some(Improvement::NotANumber);
                counts.with_nulls += u64::from(differences.iter().any(is_null));
                if counts.with_nulls > self.invalid_values {
                    differences.iter_mut().filter(|found| is_null(found)).for_each(|found| found.improvement = None);
                }
                let improvements = BTreeSet::from_iter(differences.iter().filter_map(|found| found.improvement));
                differences.retain(|difference| difference.improvement.is_none());
                if differences.is_empty() && !improvements.is_empty() {
                    counts.improved += 1;
                    improvements.into_iter().for_each(|improvement| self.count_improvement(improvement, 1));
                } else {
                    counts.different += 1;
                    let has_new_field =
                        differences.iter().fold(false, |is_new, found| counts.count_field(&found.field) | is_new);
                    if has_new_field {
                        counts.add_example(ExampleKind::Different, &event, differences, comparer);
                    }
                }
            }
        }
    }

    pub fn count_improvement(&mut self, improvement: Improvement, events: u64) {
        let (subject, tailfwd) = improvement.row();
        match self.improvements.iter_mut().find(|known| known.subject == subject) {
            Some(known) => known.events += events,
            None => self.improvements.push(ImprovementReport { subject, tailfwd, events }),
        }
    }

    pub fn same_events(&self) -> u64 {
        self.outputs.iter().map(|output| output.equal + output.improved).sum()
    }

    pub fn differing_events(&self) -> u64 {
        self.outputs.iter().map(|output| output.missing + output.extra + output.different).sum()
    }

    /// A difference stands even if the comparison is incomplete, but a pass needs a whole one.
    pub fn decide(&mut self) {
        if self.same_events() + self.differing_events() == 0 {
            self.problem.get_or_insert_with(|| "no event reached an output, so this proves nothing".into());
        }
        self.verdict = match (self.differing_events(), &self.problem) {
            (0, None) => Verdict::Same,
            (0, Some(_)) => Verdict::Inconclusive,
            _ => Verdict::Different,
        };
    }

    pub fn remove_log_text(&mut self) {
        for output in &mut self.outputs {
            output.examples.clear();
            // The keys of nested maps are often data, such as the names of users.
            for (path, count) in std::mem::take(&mut output.fields) {
                let nested = path.strip_prefix("record.").and_then(|field| field.find('.'));
                *output
                    .fields
                    .entry(path[..nested.map_or(path.len(), |at| "record.".len() + at)].into())
                    .or_default() += count;
            }
        }
        self.unparsed_lines.examples.clear();
        self.agent_output.clear();
    }
}

fn host() -> String {
    hostname::get().unwrap_or_default().to_string_lossy().into_owned()
}

impl OutputReport {
    pub fn has_events(&self) -> bool {
        self.equal + self.improved + self.missing + self.extra + self.different > 0
    }

    /// Returns whether this is the first event that differs in the field.
    fn count_field(&mut self, field: &str) -> bool {
        let has_room = self.fields.len() < MAX_FIELDS || self.fields.contains_key(field);
        let count = self.fields.entry(if has_room { field } else { OTHER_FIELDS }.into()).or_default();
        *count += 1;
        *count == 1
    }

    fn add_example(
        &mut self,
        kind: ExampleKind,
        event: &Captured,
        differences: Vec<Difference>,
        comparer: &Comparer<'_>,
    ) {
        if self.examples.iter().filter(|example| example.kind == kind).count() < MAX_EXAMPLES {
            let fields = differences.into_iter().take(MAX_FIELDS);
            let fields = fields.map(|Difference { field, values: [fluentd, tailfwd], .. }| ExampleField {
                field,
                fluentd,
                tailfwd,
            });
            self.examples.push(Example { kind, event: comparer.shown_event(event), fields: fields.collect() });
        }
    }
}

impl UnparsedLines {
    fn count(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Equal(event) => {
                self.both += 1;
                if self.examples.len() < MAX_EXAMPLES {
                    self.examples.push(difference::shown(Record::new(&event.record).get(b"line")));
                }
            }
            Outcome::Only(Side::Fluentd, _) => self.only_fluentd += 1,
            Outcome::Only(Side::Tailfwd, _) | Outcome::AtTruncation => self.only_tailfwd += 1,
            Outcome::Unequal(_) => {
                self.only_fluentd += 1;
                self.only_tailfwd += 1;
            }
        }
    }
}
