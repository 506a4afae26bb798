//! `tailfwd status --since`: what was read, delivered, kept and lost in a period, across restarts.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use indicatif::{HumanBytes, HumanCount};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::dead_letters;
use super::page::{Line, Page, PageSection};
use crate::cli::console::{Failure, counted, say};
use crate::cli::control::client::AgentSelector;
use crate::cli::control::request::Request;
use crate::cli::log::printable_json;
use crate::metrics::dead_letters::DeadLetterReport;
use crate::metrics::report::{Category, Report};
use crate::metrics::{Count, Gap, MeterRegistry, spawn_blocking};
use crate::pipeline::history::{Figure, History};

const GAPS_SHOWN: usize = 20;

/// Returns whether anything was lost in the period, or is in the way now. `present` is the plain status.
pub fn show(target: &AgentSelector, period: Duration, present: &Page, as_json: bool) -> Result<bool, Failure> {
    let mut summary: Summary = target.ask_for(&Request::Since { seconds: period.as_secs() })?;
    let named = |(section, text): (&PageSection, &str)| match section.plugin_id {
        Some(_) => format!("{}: {text}", section.name),
        None => text.into(),
    };
    summary.problems = present.problems().map(named).collect();
    let findings = summary.findings();
    if as_json {
        let _ = writeln!(io::stdout(), "{}", printable_json(&serde_json::to_string(&summary)?));
    } else {
        summary.table().into_iter().chain(findings.iter().map(Line::text)).for_each(|line| say(line.trim_end()));
    }
    Ok(findings.iter().any(|line| line.problem().is_some()))
}

/// `--json` prints this, so a field may be added but never changed.
#[derive(Deserialize, Serialize)]
pub struct Summary {
    /// In seconds since 1970. It can differ from what was asked for, as in `History::since`.
    since: i64,
    starts: u64,
    crashes: u64,
    read: u64,
    filtered: u64,
    delivered: BTreeMap<String, i64>,
    dropped: BTreeMap<Count, i64>,
    new_dead_letters: u64,
    replayed: u64,
    purged: u64,
    gap_count: u64,
    gaps_of_unknown_size: u64,
    lost_bytes: u64,
    gaps: Vec<Gap>,
    /// The rest is the present state, whatever the period is.
    buffered: u64,
    unread_bytes: u64,
    dead_letters: Vec<DeadLetterReport>,
    /// The other problems of the plain status, which the client adds.
    problems: Vec<String>,
}

impl Summary {
    pub async fn gather(seconds: u64, history: &Arc<History>, meters: &Arc<MeterRegistry>) -> Result<Self, String> {
        let since = Timestamp::now().as_second().saturating_sub_unsigned(seconds);
        let history = history.clone();
        let read = spawn_blocking(move || history.since(since)).await.map_err(io::Error::other).flatten();
        let sum = read.map_err(|error| format!("the history cannot be read: {error}"))?;
        let reports = meters.gather().await;
        let is_output = |report: &&Report| report.about.category == Category::Output;
        Ok(Self {
            since: sum.begin(),
            starts: sum.figure(Figure::Starts),
            crashes: sum.figure(Figure::Crashes),
            read: sum.figure(Figure::Read),
            filtered: sum.figure(Figure::Filtered),
            new_dead_letters: sum.figure(Figure::DeadLetters),
            replayed: sum.figure(Figure::Replayed),
            purged: sum.figure(Figure::Purged),
            gap_count: sum.figure(Figure::Gaps),
            gaps_of_unknown_size: sum.figure(Figure::GapsOfUnknownSize),
            lost_bytes: sum.figure(Figure::LostBytes),
            delivered: sum.delivered,
            dropped: sum.dropped,
            gaps: sum.gaps,
            problems: Vec::new(),
            buffered: reports.iter().filter(is_output).map(|report| report.get(Count::Buffered)).sum(),
            unread_bytes: reports.iter().flat_map(|report| &report.files).map(|file| file.unread_bytes).sum(),
            dead_letters: reports.into_iter().flat_map(|report| report.dead_letters).collect(),
        })
    }

    fn table(&self) -> Vec<String> {
        let row =
            |name: &str, count: u64, more: String| format!("{name:15}{:>13}  {more}", HumanCount(count).to_string());
        let mut heading = format!("since {}, with {}", local_time(self.since), counted(self.starts as usize, "start"));
        heading.extend((self.crashes > 0).then(|| format!(", {} of them after a crash", self.crashes)));
        let unread =
            (self.unread_bytes > 0).then(|| format!("{} of the logs is unread", HumanBytes(self.unread_bytes)));
        let mut lines = vec![heading, row("read", self.read, unread.unwrap_or_default())];
        lines.extend(
            (self.filtered > 0).then(|| row("filtered", self.filtered, "dropped, joined or held by filters".into())),
        );
        lines.extend(self.delivered.is_empty().then(|| row("delivered", 0, String::new())));
        lines.extend(
            self.delivered.iter().map(|(output, &events)| row("delivered", events as u64, format!("by {output}"))),
        );
        lines.push(row("still buffered", self.buffered, String::new()));
        let changes = [(self.new_dead_letters, "new"), (self.replayed, "replayed"), (self.purged, "purged")];
        let changes = changes
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|&(count, what)| format!("{} {what}", HumanCount(count)));
        let changes = Some(Vec::from_iter(changes).join(", ")).filter(|changes| !changes.is_empty());
        let kept = self.dead_letters.iter().map(|total| total.events).sum();
        lines.push(row(
            "dead letters",
            kept,
            changes.map(|changes| format!("in this period {changes}")).unwrap_or_default(),
        ));
        lines.push(row("gaps", self.gap_count, self.size_of_gaps()));
        lines
    }

    fn findings(&self) -> Vec<Line> {
        let dropped = self.dropped.iter().map(|(&reason, &events)| {
            let outlook = if reason == Count::Unsaved { "; tailed lines among them are read again" } else { "" };
            format!("dropped: {} ({}){outlook}", HumanCount(events as u64), reason.name())
        });
        let shown = &self.gaps[self.gaps.len().saturating_sub(GAPS_SHOWN)..];
        let hidden = self.gap_count.saturating_sub(shown.len() as u64);
        let hidden = (hidden > 0).then(|| format!("{} not shown; --json lists more", counted(hidden as usize, "gap")));
        let losses = dropped.chain(hidden).chain(shown.iter().map(describe_gap));
        let present = self.problems.iter().map(|problem| format!("now: {problem}"));
        losses.chain(present).map(Line::Problem).chain(dead_letters::lines(&self.dead_letters)).collect()
    }

    fn size_of_gaps(&self) -> String {
        let known = (self.lost_bytes > 0).then(|| format!("at least {}", HumanBytes(self.lost_bytes)));
        let unknown = (self.gaps_of_unknown_size > 0).then(|| format!("{} of unknown size", self.gaps_of_unknown_size));
        Vec::from_iter(known.into_iter().chain(unknown)).join(", ")
    }
}

fn describe_gap(Gap { time, path, offset, bytes, cause }: &Gap) -> String {
    let size = bytes.map_or("size unknown".into(), |bytes| format!("at least {}", HumanBytes(bytes)));
    let offset = offset.map(|offset| format!(" from byte {offset}")).unwrap_or_default();
    format!("gap at {}: {path}{offset}, {size}: {cause}", local_time(*time))
}

fn local_time(seconds: i64) -> String {
    TimeZone::system()
        .to_datetime(Timestamp::from_second(seconds).unwrap_or_default())
        .strftime("%Y-%m-%d %H:%M:%S")
        .to_string()
}
