//! The metrics that the `prometheus` filter and output compute from events.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::labels::{Labels, is_name, joined};
use super::{Collector, Collectors, Kind, Page};
use crate::config::{self, SectionReader};
use crate::event::{Accessor, Entries, Number, Raw, Value};
use crate::metrics::report::Report;
use crate::metrics::warn_throttled;
use crate::plugin::Setup;

const MAX_SERIES: usize = 10_000;
const DEFAULT_BUCKETS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

/// One metric. It may have its own `<labels>` section, in addition to the plugin's.
#[derive(Deserialize, JsonSchema)]
pub struct MetricParams {
    /// The metric's name.
    name: String,
    /// The metric's type. A summary has only a sum and a count.
    #[serde(rename = "type")]
    kind: Kind,
    /// The metric's help text.
    desc: String,
    /// The field that holds the value: a name, or a path such as `$.a.b`. Without it, a counter counts events.
    key: Option<Accessor>,
    /// The upper bounds of a histogram's buckets.
    buckets: Option<Vec<f64>>,
    /// Export the metric as 0 before its first event. If its labels vary, each `<initlabels>` section gives one series.
    #[serde(default)]
    initialized: bool,
}

struct Metric {
    name: String,
    kind: Kind,
    help: String,
    buckets: Vec<f64>,
    series: Mutex<HashMap<String, Series>>,
}

#[derive(Default)]
struct Series {
    /// The value of a counter or gauge, or the sum of a summary or histogram.
    value: f64,
    count: u64,
    /// The count of each bucket. These are not cumulative.
    buckets: Vec<u64>,
}

struct Instrument {
    metric: Arc<Metric>,
    key: Option<Accessor>,
    labels: Labels,
}

impl Instrument {
    fn new(
        params: MetricParams,
        section: SectionReader<'_>,
        common: &Labels,
        setup: &Setup<'_>,
    ) -> Result<Self, config::Error> {
        let MetricParams { name, kind, desc: help, key, buckets, initialized } = params;
        let buckets = if kind == Kind::Histogram { buckets.unwrap_or(DEFAULT_BUCKETS.into()) } else { Vec::new() };
        let definition = format!("{kind:?} {help} {buckets:?}");
        let require = |is_met: bool, key, rule| if is_met { Ok(()) } else { Err(section.error_at(key, rule)) };
        let is_consistent = setup.claim(&format!("metric {name}"), &definition).is_ok();
        require(is_name(&name, "_:"), "name", "a metric's name may contain only letters, digits, `_` and `:`")?;
        require(is_consistent, "name", "another metric of this name has another type, desc or buckets")?;
        require(key.is_some() || kind == Kind::Counter, "type", "a metric of this type needs a `key`")?;
        require(buckets.is_sorted_by(|low, high| low < high), "buckets", "the buckets must be in increasing order")?;
        let labels = common.extended(section, if kind == Kind::Histogram { &["le"] } else { &[] })?;
        let collectors = Collectors::shared(setup);
        // Sections with the same definition share the metric, also across a reload.
        let metric = setup.shared(&format!("{name} {definition}"), || {
            let metric = Arc::new(Metric { name, kind, help, buckets, series: Mutex::default() });
            collectors.add(&metric);
            metric
        });
        let mut initial = Vec::from_iter(section.children_named("initlabels").map(|values| labels.with_values(values)));
        initial.extend(initial.is_empty().then(|| labels.clone()));
        for labels in initial.iter().filter(|_| initialized) {
            let varies = || section.error_at("initialized", "each label that varies needs a value in <initlabels>");
            metric.series.lock().entry(labels.constant().ok_or_else(varies)?).or_default();
        }
        Ok(Self { metric, key, labels })
    }
}

pub struct Instruments(Vec<Instrument>);

impl Instruments {
    pub fn new(metrics: Vec<MetricParams>, setup: &Setup<'_>) -> Result<Self, config::Error> {
        let common = Labels::default().extended(setup.section(), &[])?;
        let build = |(params, section)| Instrument::new(params, section, &common, setup);
        metrics.into_iter().zip(setup.section().children_named("metric")).map(build).collect::<Result<_, _>>().map(Self)
    }

    pub fn observe(&self, tag: &str, entries: &Entries) {
        let mut scratch = Vec::new();
        let mut text = String::new();
        for Instrument { metric, key, labels } in &self.0 {
            let Metric { name, kind, buckets, .. } = &**metric;
            let mut all = metric.series.lock();
            for event in entries.iter() {
                let field =
                    key.as_ref().map_or(Value::Int(1), |key| key.get(event.record).map_or(Value::Nil, Raw::value));
                let number =
                    Number::of(field).map(Number::to_f64).filter(|&number| *kind != Kind::Counter || number >= 0.0);
                let Some(number) = number else {
                    if field != Value::Nil {
                        warn_throttled!(name; metric = name, tag, "a field is not a valid number for the metric");
                    }
                    continue;
                };
                labels.write(tag, event.record, &mut scratch, &mut text);
                let has_room = all.len() < MAX_SERIES;
                match all.get_mut(&text) {
                    Some(series) => series.add(number, *kind, buckets),
                    None if has_room => all.entry(text.clone()).or_default().add(number, *kind, buckets),
                    None => {
                        warn_throttled!(name; metric = name, "a metric has 10,000 series, so new series are ignored")
                    }
                }
            }
        }
    }
}

impl Series {
    fn add(&mut self, number: f64, kind: Kind, bounds: &[f64]) {
        self.value = if kind == Kind::Gauge { number } else { self.value + number };
        self.count += 1;
        self.buckets.resize(bounds.len(), 0);
        self.buckets.get_mut(bounds.partition_point(|&bound| bound < number)).into_iter().for_each(|count| *count += 1);
    }
}

impl Collector for Metric {
    fn collect(&self, _: &[Report], page: &mut Page) {
        let Self { name, kind, help, buckets, .. } = self;
        let family = page.family(name, *kind, help);
        for (labels, series) in self.series.lock().iter() {
            if matches!(kind, Kind::Counter | Kind::Gauge) {
                family.add("", labels, series.value);
                continue;
            }
            let mut cumulative = 0;
            for (index, bound) in buckets.iter().enumerate() {
                cumulative += series.buckets.get(index).unwrap_or(&0);
                family.add("_bucket", &joined(labels, &[("le", &bound.to_string())]), cumulative as f64);
            }
            if *kind == Kind::Histogram {
                family.add("_bucket", &joined(labels, &[("le", "+Inf")]), series.count as f64);
            }
            family.add("_sum", labels, series.value);
            family.add("_count", labels, series.count as f64);
        }
    }
}
