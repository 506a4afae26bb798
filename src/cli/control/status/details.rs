//! The lines about the parts of one plugin: its counters, files, senders, buffer and servers.

use std::cmp::Reverse;

use indicatif::{HumanBytes, HumanCount};

use super::page::Line;
use crate::cli::console::counted;
use crate::metrics::Count;
use crate::metrics::report::{
    BufferReport, Category, FileReport, HeldRecordReport, PartitionReport, Report, SenderReport, ServerReport, span,
};

/// A write that has not failed counts as blocked after this many seconds. A slow write that succeeds is no problem.
const BLOCKED_AFTER_SECONDS: u64 = 10;

pub fn memory(report: &Report) -> Option<String> {
    let figures = [(report.memory_bytes, "of events"), (report.script_memory_bytes, "in Lua")];
    let shown =
        |(bytes, what): (Option<u64>, _)| Some(format!("{} {what}", HumanBytes(bytes.filter(|&bytes| bytes > 0)?)));
    let figures = Vec::from_iter(figures.into_iter().filter_map(shown));
    (!figures.is_empty()).then(|| format!("memory: {}", figures.join(", ")))
}

pub fn counters(report: &Report) -> Option<String> {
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
    let figures = Vec::from_iter(events.chain(dropped));
    (!figures.is_empty()).then(|| figures.join(", "))
}

/// The lines of the first `limit` items, and one that counts the rest.
fn listed<T>(items: Vec<T>, limit: usize, noun: &str, line: impl Fn(T) -> Line) -> Vec<Line> {
    let rest = items.len().saturating_sub(limit);
    let rest = (rest > 0).then(|| format!("and {}; --all lists them", counted(rest, &format!("more {noun}"))));
    items.into_iter().take(limit).map(line).chain(rest.map(Line::Plain)).collect()
}

pub fn files(files: &[FileReport], limit: usize) -> Vec<Line> {
    let mut sorted = Vec::from_iter(files);
    // Errors come first, so that the limit cannot hide them all.
    sorted.sort_by_key(|file| Reverse((file.error.is_some(), file.lost_bytes, file.lag_bytes)));
    listed(sorted, limit, "file", |file| {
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
            (Some(error), _) => Line::Problem(format!("{} cannot be read: {error}", file.path)),
            (None, figures) if figures.is_empty() => Line::Plain(format!("{}: up to date", file.path)),
            (None, figures) => Line::Plain(format!("{}: {figures}", file.path)),
        }
    })
}

pub fn held_records(records: &[HeldRecordReport], limit: usize) -> Vec<Line> {
    let mut sorted = Vec::from_iter(records);
    sorted.sort_by_key(|&record| (Reverse(record.idle_seconds), &record.origin));
    listed(sorted, limit, "held record", |HeldRecordReport { origin, lines, bytes, idle_seconds, until }| {
        let size = format!("{}, {}", counted(*lines as usize, "line"), HumanBytes(*bytes));
        Line::Plain(format!("{origin}: a multiline record ({size}) is held for {}, until {until}", span(*idle_seconds)))
    })
}

pub fn partitions(partitions: &[PartitionReport], limit: usize) -> Vec<Line> {
    let mut sorted = Vec::from_iter(partitions);
    sorted.sort_by_key(|partition| Reverse(partition.lag));
    listed(sorted, limit, "partition", |PartitionReport { topic, partition, lag, is_paused, .. }| {
        let lag = match *lag {
            None => "its end is not known".into(),
            Some(0) => "up to date".into(),
            Some(lag) => format!("{} messages behind", HumanCount(lag)),
        };
        Line::Plain(format!("{topic}/{partition}: {lag}{}", if *is_paused { ", paused" } else { "" }))
    })
}

/// The agent sends them with the longest silent first. The sum of the senders beyond its limit is always shown.
pub fn senders(senders: &[SenderReport], limit: usize) -> Vec<Line> {
    let line = |sender: &SenderReport| {
        let name = match (sender.address, &sender.hostname) {
            (Some(address), Some(hostname)) => format!("sender {address} ({hostname})"),
            (Some(address), None) => format!("sender {address}"),
            (None, _) => "senders beyond the limit".into(),
        };
        let silence = span(sender.silent_seconds);
        let rate = per_second(sender.events_per_second);
        Line::Plain(format!("{name}: last heard {silence} ago, {rate} a second, {} in all", HumanCount(sender.events)))
    };
    let (known, others): (Vec<_>, Vec<_>) = senders.iter().partition(|sender| sender.address.is_some());
    listed(known, limit, "sender", line).into_iter().chain(others.into_iter().map(line)).collect()
}

fn per_second(rate: f64) -> String {
    match rate {
        _ if rate > 0.0 && rate < 0.1 => "under 0.1".into(),
        _ if rate > 0.0 && rate < 10.0 => format!("{rate:.1}"),
        _ => HumanCount(rate.round() as u64).to_string(),
    }
}

pub fn buffer(buffer: &BufferReport) -> Vec<Line> {
    let &BufferReport { is_on_disk, bytes, limit_bytes, age_seconds, stuck_seconds, .. } = buffer;
    let kind = if is_on_disk { "file" } else { "memory" };
    let percent = 100 * bytes / limit_bytes.max(1);
    let mut fill = format!("{kind} buffer: {} of {} ({percent}%)", HumanBytes(bytes), HumanBytes(limit_bytes));
    fill.extend((bytes > 0).then(|| format!(", the oldest chunk is {} old", span(age_seconds))));
    let is_blocked = stuck_seconds >= BLOCKED_AFTER_SECONDS || (stuck_seconds > 0 && buffer.retry.is_some());
    let state = buffer.waiting.as_ref().map(|why| match is_blocked {
        true => Line::Problem(format!("blocked for {}: {why}", span(stuck_seconds))),
        false => Line::Plain(format!("waiting: {why}")),
    });
    [Line::Plain(fill)].into_iter().chain(state).collect()
}

pub fn server(server: &ServerReport) -> Line {
    let name = format!("{} {}", if server.is_standby { "standby" } else { "server" }, server.name);
    match (&server.error, server.is_up) {
        (Some(error), _) => Line::Problem(format!("{name} is down: {error}")),
        (None, Some(_)) => Line::Plain(format!("{name} is up")),
        (None, None) => Line::Plain(format!("{name} has not been tried yet")),
    }
}
