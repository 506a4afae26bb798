//! `tailfwd status`: what each source, filter and output is doing, and what is blocking it.

use std::collections::{HashMap, VecDeque};
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::{HumanBytes, HumanCount};
use serde::{Deserialize, Serialize};

use super::client::AgentSelector;
use super::dead_letters;
use super::request::Request;
use super::since::Since;
use crate::cli::console::{Failure, counted};
use crate::cli::log::{printable, printable_json};
use crate::metrics::Count;
use crate::metrics::report::{
    BufferReport, Category, FileReport, MemoryTotal, PartitionReport, Report, RubyReport, ServerReport, span,
};

const TIMEOUT: Duration = Duration::from_secs(60);
const PERIOD: Duration = Duration::from_secs(1);
const FILES_SHOWN: usize = 10;
const RATES_KEPT: usize = 24;

#[derive(Deserialize, Serialize)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    pub config: String,
    pub uptime_seconds: u64,
    #[serde(flatten)]
    pub memory: MemoryTotal,
    pub plugins: Vec<Report>,
}

impl Status {
    pub fn of(pid: u32) -> Result<Self, Failure> {
        Ok(serde_json::from_str(&ask(&AgentSelector { config: None, pid: Some(pid) })?)?)
    }
}

fn ask(target: &AgentSelector) -> Result<String, Failure> {
    Ok(target.ask(&Request::Status, Some(TIMEOUT))?.next().ok_or("the agent has stopped")??)
}

#[derive(Args)]
pub struct StatusCommand {
    /// Redraw each second, with rates
    #[arg(short, long)]
    watch: bool,
    /// Print one JSON object, for scripts
    #[arg(long)]
    json: bool,
    /// List every file and partition, and not only the ten with errors or the most lag
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    since: Since,
    #[command(flatten)]
    target: AgentSelector,
}

/// The time and event count of the last poll of a plugin, and its recent rates.
struct History(Instant, u64, VecDeque<f64>);

impl StatusCommand {
    pub fn run(&self) -> Result<(), Failure> {
        if let Some(result) = self.since.run(&self.target, self.json) {
            return result;
        }
        let mut histories = HashMap::new();
        loop {
            let answer = ask(&self.target)?;
            let text = if self.json {
                printable_json(&answer)
            } else {
                self.render(&serde_json::from_str(&answer)?, &mut histories)
            };
            let clear = if self.watch && !self.json && io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "" };
            writeln!(io::stdout(), "{clear}{text}")?;
            if !self.watch {
                return Ok(());
            }
            std::thread::sleep(PERIOD);
        }
    }

    fn render(&self, status: &Status, histories: &mut HashMap<String, History>) -> String {
        let Status { version, pid, config, uptime_seconds, memory, plugins } = status;
        let mut lines = vec![format!("tailfwd {version}, pid {pid}, up {}, on {config}", span(*uptime_seconds))];
        lines.extend(memory_total(memory));
        lines.extend(plugins.iter().find_map(|report| report.ruby.as_ref()).map(ruby_process));
        lines.extend(dead_letters::lines(plugins, config));
        for report in plugins {
            let counters = counters(report);
            if report.about.category == Category::Internal && counters.is_empty() && report.warnings.is_empty() {
                continue;
            }
            lines.extend([String::new(), report.about.title()]);
            let mut details = Vec::from_iter((!counters.is_empty()).then_some(counters));
            details.extend(self.watch.then(|| rate(report, histories)).flatten());
            details.extend(
                report.ruby_plugins.iter().map(|ruby| format!("the {} `{}` runs in Ruby", ruby.kind, ruby.name)),
            );
            let limit = if self.all { usize::MAX } else { FILES_SHOWN };
            details.extend(files(&report.files, limit));
            details.extend(partitions(&report.partitions, limit));
            details.extend(report.buffer.iter().flat_map(buffer));
            details.extend(memory_held(report));
            details.extend(report.servers.iter().map(server));
            details.extend(report.troubles.iter().map(|trouble| format!("! {trouble}")));
            let warnings = report.warnings.iter().filter(|_| report.troubles.is_empty());
            details.extend(warnings.map(|warning| format!("{} ago: {}", span(warning.seconds_ago), warning.text)));
            lines.extend(details.iter().map(|detail| format!("  {detail}")));
        }
        Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n")
    }
}

/// An agent of an earlier release reports no limit.
fn memory_total(&MemoryTotal { memory_bytes: bytes, memory_limit_bytes: limit }: &MemoryTotal) -> Option<String> {
    let percent = (100 * bytes).checked_div(limit)?;
    Some(format!("events in memory: {} of {} ({percent}%)", HumanBytes(bytes), HumanBytes(limit)))
}

fn ruby_process(RubyReport { pid, fluentd_version, ruby_version, restarts, memory_bytes }: &RubyReport) -> String {
    let name = format!("Fluentd {fluentd_version} on Ruby {ruby_version}");
    let restarts = counted(*restarts as usize, "restart");
    match pid {
        Some(pid) => format!("Ruby plugins: {name}, pid {pid}, {} of memory, {restarts}", HumanBytes(*memory_bytes)),
        None => format!("! Ruby plugins: {name} is down, {restarts}"),
    }
}

fn memory_held(report: &Report) -> Option<String> {
    let figures = [(report.memory_bytes, "of events"), (report.script_memory_bytes, "in Lua")];
    let shown =
        |(bytes, what): (Option<u64>, _)| Some(format!("{} {what}", HumanBytes(bytes.filter(|&bytes| bytes > 0)?)));
    let figures = Vec::from_iter(figures.into_iter().filter_map(shown));
    (!figures.is_empty()).then(|| format!("memory: {}", figures.join(", ")))
}

fn counters(report: &Report) -> String {
    let name = |what: Count| match (what, report.about.category) {
        (Count::Received, Category::Input) => "read".into(),
        (Count::Delivered, Category::Internal) | (Count::SetAside, _) => "stored as dead letters".into(),
        _ => what.name().replace('_', " "),
    };
    let is_shown = |&(&what, &count): &(&Count, &u64)| {
        count > 0 || (what == Count::Received && report.about.category != Category::Internal)
    };
    let events =
        report.events.iter().filter(is_shown).map(|(&what, &count)| format!("{} {}", HumanCount(count), name(what)));
    let dropped = report.dropped.iter().filter(is_shown).map(|(&why, &count)| match why {
        Count::Unparsed | Count::TooLong | Count::Invalid | Count::Unmatched => {
            format!("{} {} (see dead letters)", HumanCount(count), name(why))
        }
        _ => format!("{} dropped ({})", HumanCount(count), name(why)),
    });
    Vec::from_iter(events.chain(dropped)).join(", ")
}

fn rate(report: &Report, histories: &mut HashMap<String, History>) -> Option<String> {
    let now = Instant::now();
    let total = report.get(if report.buffer.is_some() { Count::Delivered } else { Count::Received });
    let earlier = histories.insert(report.about.id.clone(), History(now, total, VecDeque::new()));
    let History(then, before, mut rates) = earlier?;
    rates.push_back(total.saturating_sub(before) as f64 / (now - then).as_secs_f64());
    rates.drain(..rates.len().saturating_sub(RATES_KEPT));
    let line = format!("{} {} a second", sparkline(rates.make_contiguous()), HumanCount(*rates.back()? as u64));
    histories.get_mut(&report.about.id)?.2 = rates;
    Some(line)
}

fn sparkline(values: &[f64]) -> String {
    let highest = values.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    values
        .iter()
        .map(|value| ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][(value / highest * 7.0).ceil() as usize])
        .collect()
}

fn files(files: &[FileReport], limit: usize) -> Vec<String> {
    let mut sorted = Vec::from_iter(files);
    sorted.sort_by_key(|file| std::cmp::Reverse((file.error.is_some(), file.lost_bytes, file.lag_bytes)));
    let line = |file: &&FileReport| {
        let figures = [
            (file.lag_bytes, "behind"),
            (file.unread_bytes, "unread"),
            (file.deleted_bytes, "held in deleted files"),
            (file.lost_bytes, "lost"),
        ];
        let figures = figures
            .iter()
            .filter(|(bytes, _)| *bytes > 0)
            .map(|&(bytes, what)| format!("{} {what}", HumanBytes(bytes)));
        match (&file.error, Vec::from_iter(figures).join(", ")) {
            (Some(error), _) => format!("! {} cannot be read: {error}", file.path),
            (None, figures) if figures.is_empty() => format!("{}: up to date", file.path),
            (None, figures) => format!("{}: {figures}", file.path),
        }
    };
    let rest = (files.len() > limit).then(|| format!("and {} more files; --all lists them", files.len() - limit));
    sorted.iter().take(limit).map(line).chain(rest).collect()
}

fn partitions(partitions: &[PartitionReport], limit: usize) -> Vec<String> {
    let mut sorted = Vec::from_iter(partitions);
    sorted.sort_by_key(|partition| std::cmp::Reverse(partition.lag));
    let line = |PartitionReport { topic, partition, lag, is_paused, .. }: &PartitionReport| {
        let lag = match *lag {
            None => "its end is not known".into(),
            Some(0) => "up to date".into(),
            Some(lag) => format!("{} messages behind", HumanCount(lag)),
        };
        format!("{topic}/{partition}: {lag}{}", if *is_paused { ", paused" } else { "" })
    };
    let rest =
        (sorted.len() > limit).then(|| format!("and {} more partitions; --all lists them", sorted.len() - limit));
    sorted.into_iter().take(limit).map(line).chain(rest).collect()
}

fn buffer(buffer: &BufferReport) -> Vec<String> {
    let &BufferReport { is_on_disk, bytes, limit_bytes, age_seconds, stuck_seconds, .. } = buffer;
    let kind = if is_on_disk { "file" } else { "memory" };
    let percent = 100 * bytes / limit_bytes.max(1);
    let mut fill = format!("{kind} buffer: {} of {} ({percent}%)", HumanBytes(bytes), HumanBytes(limit_bytes));
    fill.extend((bytes > 0).then(|| format!(", the oldest chunk is {} old", span(age_seconds))));
    let state = if stuck_seconds > 0 { format!("blocked for {}", span(stuck_seconds)) } else { "waiting".into() };
    [fill].into_iter().chain(buffer.waiting.as_ref().map(|why| format!("{state}: {why}"))).collect()
}

fn server(server: &ServerReport) -> String {
    let name = format!("{} {}", if server.is_standby { "standby" } else { "server" }, server.name);
    match (&server.error, server.is_up) {
        (Some(error), _) => format!("! {name} is down: {error}"),
        (None, Some(_)) => format!("{name} is up"),
        (None, None) => format!("{name} has not been tried yet"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_ruby_process_is_shown_once_and_each_of_its_plugins_is_marked() {
        let render = |pid: Option<u32>| {
            let filter = |name: &str| {
                json!({
                    "id": name, "category": "filter", "type": name, "section": "<filter>", "place": "a:1", "label": "",
                    "events": {}, "dropped": {}, "work": {}, "files": [], "servers": [], "troubles": [], "warnings": [],
                    "ruby": {"pid": pid, "fluentd_version": "1.16", "ruby_version": "3.1", "restarts": 1, "memory_bytes": 2048},
                    "ruby_plugins": [{"kind": "filter", "type": name, "is_up": true}],
                })
            };
            let plugins = ["a", "b"].map(|name| serde_json::from_value(filter(name)).unwrap()).into();
            let memory = MemoryTotal { memory_bytes: 0, memory_limit_bytes: 0 };
            let status = Status { version: "1".into(), pid: 1, config: "a".into(), uptime_seconds: 1, memory, plugins };
            let target = AgentSelector { config: None, pid: None };
            StatusCommand { watch: false, json: false, all: false, since: Since::default(), target }
                .render(&status, &mut HashMap::new())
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
    fn a_sparkline_tells_little_from_nothing() {
        assert_eq!([super::sparkline(&[0.0, 1.0, 50.0, 100.0]), super::sparkline(&[0.0])], ["▁▂▅█", "▁"]);
    }
}
