//! Tells the filters that ask whether the outputs after them write raw text.
//!
//! In Fluentd a string carries its encoding: JSON and msgpack convert it to UTF-8, and text formats write its bytes.
//! Strings here carry none, so a filter that changes the encoding must choose one of the two.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use super::PluginFacts;
use super::outline::Outline;
use crate::config::{Error, Section, TagPattern};

/// Returns the warnings of the filters whose outputs disagree or are unknown.
pub fn answer_queries(outline: &Outline<'_>, plugins: &HashMap<String, PluginFacts>) -> Vec<Error> {
    let mut warnings = Vec::new();
    for label in &outline.labels {
        let rules = Vec::from_iter(label.rules.iter().map(|(part, _)| part.section.raw));
        for (at, rule) in rules.iter().enumerate() {
            let facts = plugins.get(&rule.place.to_string());
            let Some(query) = facts.and_then(|facts| facts.description.raw_text_query.as_ref()) else { continue };
            let outputs = if rule.name == "filter" { reachable(rule, &rules[at..]) } else { Vec::new() };
            match writes_raw_text(&outputs, plugins) {
                Some(answer) => query.answer.store(answer, Ordering::Relaxed),
                None => warnings.push(query.in_doubt.clone()),
            }
        }
    }
    warnings
}

/// The later `<match>` sections that may take the filter's events.
fn reachable<'a>(filter: &Section, later: &[&'a Section]) -> Vec<&'a Section> {
    let may_overlap = |rule: &Section| {
        TagPattern::literal_prefixes(&rule.arg).any(|prefix| {
            TagPattern::literal_prefixes(&filter.arg).any(|own| own.starts_with(prefix) || prefix.starts_with(own))
        })
    };
    let mut outputs = Vec::new();
    for &rule in later.iter().filter(|rule| rule.name == "match" && may_overlap(rule)) {
        outputs.push(rule);
        if (rule.arg == filter.arg || matches!(&*rule.arg, "" | "**")) && !rule.has("message_matcher") {
            break;
        }
    }
    outputs
}

/// What all these outputs have in common. `None` also if one routes its events again.
fn writes_raw_text(outputs: &[&Section], plugins: &HashMap<String, PluginFacts>) -> Option<bool> {
    let answers = outputs.iter().map(|output| {
        let stores = Vec::from_iter(output.children.iter().filter(|child| child.name == "store"));
        let description = &plugins.get(&output.place.to_string())?.description;
        match description.tags {
            _ if !stores.is_empty() => writes_raw_text(&stores, plugins),
            None => Some(description.writes_raw_text),
            Some(_) => None,
        }
    });
    answers.reduce(|first, second| first.filter(|_| first == second)).flatten()
}
