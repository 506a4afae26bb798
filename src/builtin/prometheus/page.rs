//! Writes the Prometheus text exposition format, version 0.0.4.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Counter,
    Gauge,
    Summary,
    Histogram,
}

/// The response to one scrape.
#[derive(Default)]
pub struct Page(BTreeMap<String, Family>);

pub struct Family {
    name: String,
    text: String,
    /// Duplicate series are skipped, because they would make the response invalid.
    seen: HashSet<String>,
}

impl Page {
    /// The first call with a name sets the type and the help text of that metric.
    pub fn family(&mut self, name: &str, kind: Kind, help: &str) -> &mut Family {
        self.0.entry(name.into()).or_insert_with(|| {
            let help = help.replace('\\', r"\\").replace('\n', r"\n");
            let kind = format!("{kind:?}").to_lowercase();
            let text = format!("# TYPE {name} {kind}\n# HELP {name} {help}\n");
            Family { name: name.into(), text, seen: HashSet::new() }
        })
    }

    pub fn into_text(self) -> String {
        self.0.into_values().map(|family| family.text).collect()
    }
}

impl Family {
    /// Adds a sample. `labels` must have been built by `add_label`.
    pub fn add(&mut self, suffix: &str, labels: &str, value: f64) {
        let series =
            format!("{}{suffix}{}", self.name, if labels.is_empty() { String::new() } else { format!("{{{labels}}}") });
        if self.seen.insert(series.clone()) {
            let _ = writeln!(self.text, "{series} {}", format!("{value:?}").replace("inf", "Inf"));
        }
    }
}

pub fn add_label(labels: &mut String, name: &str, value: &str) {
    labels.extend([if labels.is_empty() { "" } else { "," }, name, "=\""]);
    for c in value.chars() {
        match c {
            '\\' | '"' => labels.extend(['\\', c]),
            '\n' => labels.push_str(r"\n"),
            _ => labels.push(c),
        }
    }
    labels.push('"');
}
