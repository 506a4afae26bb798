//! Turns an agent's answer into a page: a section for the whole agent, and one for each plugin.

use indicatif::HumanBytes;

use super::page::{Line, Page, PageSection};
use super::rates::Rates;
use super::snapshot::Status;
use super::{dead_letters, details};
use crate::cli::console::counted;
use crate::metrics::report::{Category, ConfigurationReport, MemoryTotal, Report, RubyReport, span};

const ITEMS_SHOWN: usize = 10;

pub struct Renderer {
    /// The most items of each list.
    limit: usize,
    rates: Rates,
}

impl Renderer {
    pub fn new(lists_all: bool) -> Self {
        Self { limit: if lists_all { usize::MAX } else { ITEMS_SHOWN }, rates: Rates::default() }
    }

    /// From the second call on, each plugin has a line with its rate.
    pub fn render(&mut self, status: &Status) -> Page {
        let plugins = status.plugins.iter().filter_map(|report| self.plugin(report));
        Page([summary(status)].into_iter().chain(plugins).collect())
    }

    /// `None` for an internal plugin that has nothing to report.
    fn plugin(&mut self, report: &Report) -> Option<PageSection> {
        let about = &report.about;
        let counters = details::counters(report);
        let is_idle = counters.is_none() && report.warnings.is_empty();
        let ruby = report.ruby_plugins.iter().map(|ruby| format!("the {} `{}` runs in Ruby", ruby.kind, ruby.name));
        let mut lines =
            Vec::from_iter(counters.into_iter().chain(self.rates.line(report)).chain(ruby).map(Line::Plain));
        lines.extend(details::files(&report.files, self.limit));
        lines.extend(details::held_records(&report.held_records, self.limit));
        lines.extend(details::partitions(&report.partitions, self.limit));
        lines.extend(details::senders(&report.senders, self.limit));
        lines.extend(report.buffer.iter().flat_map(details::buffer));
        lines.extend(details::memory(report).map(Line::Plain));
        lines.extend(report.servers.iter().map(details::server));
        lines.extend(report.troubles.iter().cloned().map(Line::Problem));
        let warnings = report.warnings.iter().filter(|_| report.troubles.is_empty());
        let warnings = warnings.map(|warning| format!("{} ago: {}", span(warning.seconds_ago), warning.text));
        lines.extend(warnings.map(Line::Plain));
        if about.category == Category::Internal && is_idle && lines.iter().all(|line| line.problem().is_none()) {
            return None;
        }
        let heading = about.heading();
        let name = if about.has_own_id { about.id.clone() } else { heading.clone() };
        Some(PageSection { plugin_id: Some(about.id.clone()), name, heading, lines })
    }
}

fn summary(status: &Status) -> PageSection {
    let Status { version, pid, config, uptime_seconds, memory, plugins } = status;
    let mut lines = Vec::from_iter(memory_total(memory).map(Line::Plain));
    lines.extend(status.configuration().into_iter().flat_map(configuration));
    lines.extend(plugins.iter().find_map(|report| report.ruby.as_ref()).map(ruby_process));
    lines.extend(plugins.iter().flat_map(|report| dead_letters::lines(&report.dead_letters)));
    let heading = format!("tailfwd {version}, pid {pid}, up {}, on {config}", span(*uptime_seconds));
    PageSection { plugin_id: None, name: heading.clone(), heading, lines }
}

/// An agent of an earlier release reports no limit.
fn memory_total(&MemoryTotal { memory_bytes: bytes, memory_limit_bytes: limit }: &MemoryTotal) -> Option<String> {
    let percent = (100 * bytes).checked_div(limit)?;
    Some(format!("events in memory: {} of {} ({percent}%)", HumanBytes(bytes), HumanBytes(limit)))
}

fn configuration(report: &ConfigurationReport) -> Vec<Line> {
    let mut lines =
        vec![Line::Plain(format!("configuration {}, loaded {} ago", report.hash, span(report.age_seconds)))];
    lines.extend(report.failed_reload.as_ref().map(|failure| {
        let age = span(failure.seconds_ago);
        Line::Problem(format!("a reload failed {age} ago, so the old configuration is in use: {}", failure.text))
    }));
    lines
}

fn ruby_process(RubyReport { pid, fluentd_version, ruby_version, restarts, memory_bytes }: &RubyReport) -> Line {
    let name = format!("Ruby plugins: Fluentd {fluentd_version} on Ruby {ruby_version}");
    let restarts = counted(*restarts as usize, "restart");
    match pid {
        Some(pid) => Line::Plain(format!("{name}, pid {pid}, {} of memory, {restarts}", HumanBytes(*memory_bytes))),
        None => Line::Problem(format!("{name} is down, {restarts}")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;

    /// The page of an agent of an earlier release, whose plugins have these further fields.
    fn page(plugins: &[Json]) -> Page {
        let complete = |more: &Json| {
            let mut plugin = json!({
                "id": "a", "category": "filter", "type": "grep", "section": "<filter>", "place": "a:1", "label": "",
                "events": {}, "dropped": {}, "work": {}, "files": [], "servers": [], "troubles": [], "warnings": [],
            });
            plugin.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            plugin
        };
        let plugins = Vec::from_iter(plugins.iter().map(complete));
        let status = json!({"version": "1", "pid": 1, "config": "a", "uptime_seconds": 1, "plugins": plugins});
        Renderer::new(false).render(&serde_json::from_value(status).unwrap())
    }

    #[test]
    fn the_ruby_process_is_shown_once_and_each_of_its_plugins_is_marked() {
        let render = |pid: Option<u32>| {
            let filter = |name: &str| {
                json!({
                    "id": name,
                    "ruby": {"pid": pid, "fluentd_version": "1.16", "ruby_version": "3.1", "restarts": 1, "memory_bytes": 2048},
                    "ruby_plugins": [{"kind": "filter", "type": name, "is_up": true}],
                })
            };
            page(&["a", "b"].map(filter)).text()
        };
        let text = render(Some(7));
        assert_eq!(
            text.matches("\nRuby plugins: Fluentd 1.16 on Ruby 3.1, pid 7, 2.00 KiB of memory, 1 restart\n").count(),
            1,
            "{text}"
        );
        assert!(text.ends_with("  the filter `b` runs in Ruby") && !text.contains('!'), "{text}");
        assert!(render(None).contains("\n! Ruby plugins: Fluentd 1.16 on Ruby 3.1 is down, 1 restart\n"));
    }

    #[test]
    fn a_write_is_a_problem_only_once_it_has_hung() {
        let is_problem = |stuck_seconds: u64| {
            let waiting = Some("a write is under way".into());
            let buffer = crate::metrics::report::BufferReport { stuck_seconds, waiting, ..Default::default() };
            page(&[json!({"buffer": buffer})]).has_problems()
        };
        assert_eq!([0, 9, 10].map(is_problem), [false, false, true]);
    }

    #[test]
    fn an_idle_internal_plugin_is_shown_if_it_has_a_problem() {
        assert_eq!(page(&[json!({"category": "internal"})]).0.len(), 1);
        assert!(page(&[json!({"category": "internal", "troubles": ["no space"]})]).text().ends_with("\n  ! no space"));
    }

    #[test]
    fn only_a_problem_has_the_mark() {
        let page = page(&[json!({"id": "! a\n! b", "has_own_id": true})]);
        assert!(!page.has_problems() && page.text().ends_with("\n\\! a\\n! b: <filter> grep (a:1)"), "{}", page.text());
    }
}
