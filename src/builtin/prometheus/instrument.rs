//! The metrics that the `prometheus` filter and output make of events.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::labels::{Labels, is_name, joined};
use super::{Collector, Kind, Page};
use crate::config;
use crate::event::{Accessor, Entries, Number, Raw, Value};
use crate::metrics::report::Report;
use crate::metrics::warn_throttled;
use crate::plugin::Setup;

const MAX_SERIES: usize = 10_000;
const BUCKETS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

/// One metric. It takes a `<labels>` of its own besides the plugin's.
#[derive(Deserialize, JsonSchema)]
pub struct MetricParams {
    /// Its name.
    name: String,
    /// Its type. A summary has only a sum and a count.
    #[serde(rename = "type")]
    kind: Kind,
    /// Its description.
    desc: String,
    /// The field with the number: a name, or a path such as `$.a.b`. Without one, a counter counts events.
    key: Option<Accessor>,
    /// The upper bounds of a histogram's buckets.
    buckets: Option<Vec<f64>>,
    /// Show it as 0 before its first event, once for each `<initlabels>` section if its labels vary.
    #[serde(default)]
    initialized: bool,
}

struct Definition {
    name: String,
    kind: Kind,
    help: String,
    buckets: Vec<f64>,
}

struct Metric {
    definition: Definition,
    series: Mutex<HashMap<String, Series>>,
}

#[derive(Default)]
struct Series {
    /// The value of a counter or gauge, and else the sum.
    value: f64,
    count: u64,
    /// Each counts only what the one before it does not.
    buckets: Vec<u64>,
}

pub struct Instruments(Vec<(Arc<Metric>, Option<Accessor>, Labels)>);

impl Instruments {
    pub fn new(metrics: Vec<MetricParams>, setup: &Setup<'_>) -> Result<Self, config::Error> {
        let common = Labels::default().with_those_of(setup.section(), &[])?;
        let build = |(params, section): (MetricParams, config::SectionReader<'_>)| {
            let MetricParams { name, kind, desc: help, key, buckets, initialized } = params;
            let buckets = if kind == Kind::Histogram { buckets.unwrap_or(BUCKETS.into()) } else { Vec::new() };
            let meaning = format!("{kind:?} {help} {buckets:?}");
            for (key, is_wrong, rule) in [
                ("name", !is_name(&name, "_:"), "a metric's name is made of letters, digits, `_` and `:`"),
                (
                    "name",
                    setup.claim(&format!("metric {name}"), &meaning).is_err(),
                    "another metric of this name has another type, desc or buckets",
                ),
                ("type", key.is_none() && kind != Kind::Counter, "a metric of this type needs a `key`"),
                ("buckets", !buckets.is_sorted_by(|low, high| low < high), "the buckets must rise"),
            ] {
                if is_wrong {
                    return Err(section.error_at(key, rule));
                }
            }
            let reserved: &[&str] = if kind == Kind::Histogram { &["le"] } else { &[] };
            let (labels, metric) = (
                common.with_those_of(section, reserved)?,
                Metric::shared(Definition { name, kind, help, buckets }, &meaning, setup),
            );
            let mut first =
                Vec::from_iter(section.children_named("initlabels").map(|values| labels.fixed(values).constant()));
            first.extend(first.is_empty().then(|| labels.constant()));
            for labels in first.into_iter().filter(|_| initialized) {
                let labels = labels.ok_or_else(|| {
                    section.error_at("initialized", "each label that varies needs a value in <initlabels>")
                })?;
                metric.series.lock().entry(labels).or_default();
            }
            Ok((metric, key, labels))
        };
        metrics.into_iter().zip(setup.section().children_named("metric")).map(build).collect::<Result<_, _>>().map(Self)
    }

    pub fn observe(&self, tag: &str, entries: &Entries) {
        let (mut room, mut text) = (Vec::new(), String::new());
        for (metric, key, labels) in &self.0 {
            let (Definition { name, kind, buckets, .. }, mut all) = (&metric.definition, metric.series.lock());
            for event in entries.iter() {
                let field =
                    key.as_ref().map_or(Value::Int(1), |key| key.get(event.record).map_or(Value::Nil, Raw::value));
                let number =
                    Number::of(field).map(Number::to_f64).filter(|&number| *kind != Kind::Counter || number >= 0.0);
                let Some(number) = number else {
                    if field != Value::Nil {
                        warn_throttled!(name; metric = name, tag, "a field is not a number that the metric can take");
                    }
                    continue;
                };
                labels.write(tag, event.record, &mut room, &mut text);
                let has_room = all.len() < MAX_SERIES;
                match all.get_mut(&text) {
                    Some(series) => series.add(number, *kind, buckets),
                    None if has_room => all.entry(text.clone()).or_default().add(number, *kind, buckets),
                    None => warn_throttled!(name; metric = name, "a metric has 10,000 series, and takes no new ones"),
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

impl Metric {
    /// Sections that define a metric alike share it, also across a reload.
    fn shared(definition: Definition, meaning: &str, setup: &Setup<'_>) -> Arc<Self> {
        let collectors = super::Collectors::shared(setup);
        setup.shared(&format!("{} {meaning}", definition.name), || {
            let metric = Arc::new(Self { definition, series: Mutex::default() });
            collectors.add(&metric);
            metric
        })
    }
}

impl Collector for Metric {
    fn collect(&self, _: &[Report], page: &mut Page) {
        let Definition { name, kind, help, buckets } = &self.definition;
        let family = page.family(name, *kind, help);
        for (labels, series) in self.series.lock().iter() {
            if matches!(kind, Kind::Counter | Kind::Gauge) {
                family.add("", labels, series.value);
                continue;
            }
            let mut below = 0;
            for (place, bound) in buckets.iter().enumerate() {
                below += series.buckets.get(place).unwrap_or(&0);
                family.add("_bucket", &joined(labels, &[("le", &bound.to_string())]), below as f64);
            }
            if *kind == Kind::Histogram {
                family.add("_bucket", &joined(labels, &[("le", "+Inf")]), series.count as f64);
            }
            family.add("_sum", labels, series.value);
            family.add("_count", labels, series.count as f64);
        }
    }
}
