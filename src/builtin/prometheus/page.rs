//! Prometheus's text format, version 0.0.4.

use std::collections::{BTreeMap, HashSet};
use std::fmt::{self, Write};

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

#[derive(Default)]
pub struct Page(BTreeMap<String, Family>);

pub struct Family {
    name: String,
    text: String,
    /// A series that stood twice would spoil the scrape.
    seen: HashSet<String>,
}

impl Page {
    /// Of two with one name, the first says what it is.
    pub fn family(&mut self, name: &str, kind: Kind, help: &str) -> &mut Family {
        self.0.entry(name.into()).or_insert_with(|| {
            let (help, kind) = (help.replace('\\', r"\\").replace('\n', r"\n"), format!("{kind:?}").to_lowercase());
            Family {
                name: name.into(),
                text: format!("# TYPE {name} {kind}\n# HELP {name} {help}\n"),
                seen: HashSet::new(),
            }
        })
    }
}

impl Family {
    /// `labels` come from `add_label`.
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

impl fmt::Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.values().try_for_each(|family| f.write_str(&family.text))
    }
}
