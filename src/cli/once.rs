//! `--once`: reads the files to their ends, delivers the events, and reports any that were not delivered.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::console::Failure;
use crate::metrics::report::{Category, Report};
use crate::metrics::{Count, MeterRegistry};
use crate::pipeline::Running;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub async fn finish(
    mut running: Running,
    meters: &Arc<MeterRegistry>,
    timeout: Duration,
    interrupted: impl Future<Output = ()>,
    shows_progress: bool,
) -> Result<(), Failure> {
    let bar = if shows_progress { ProgressBar::new(0) } else { ProgressBar::hidden() };
    bar.set_style(ProgressStyle::with_template(
        "{wide_bar} {binary_bytes} of {binary_total_bytes}, {eta} left  {msg}",
    )?);
    let mut problems = Vec::new();
    let mut last_reports = Vec::new();
    tokio::select! {
        () = interrupted => problems.push("it was interrupted".into()),
        () = follow(&mut running, meters, timeout, &bar, &mut last_reports) => {}
    }
    running.stop().await;
    bar.finish_and_clear();

    for report in &last_reports {
        let unreadable =
            report.files.iter().filter_map(|file| Some(format!("cannot read {}: {}", file.path, file.error.as_ref()?)));
        problems.extend(
            unreadable.chain(report.troubles.clone()).map(|problem| format!("{}: {problem}", report.about.title())),
        );
        problems.extend(report.is_behind.then(|| format!("{} has not read all of its input", report.about.title())));
        let buffered =
            Some(report.get(Count::Buffered)).filter(|&events| events > 0 && report.about.category == Category::Output);
        problems.extend(buffered.map(|events| format!("{} still held {events} events", report.about.title())));
    }
    let end = meters.gather().await;
    for report in &end {
        let set_aside = report.get(if report.about.id == "rejected" { Count::Received } else { Count::SetAside });
        let others =
            [("stored as dead letters".into(), set_aside), ("lost bytes".into(), report.get(Count::LostBytes))];
        let losses = report.dropped.iter().map(|(why, &events)| (why.name(), events)).chain(others);
        problems.extend(
            losses
                .filter(|&(_, count)| count > 0)
                .map(|(what, count)| format!("{}: {count} {what}", report.about.title())),
        );
    }
    let sum = |category, what| {
        end.iter().filter(|report| report.about.category == category).map(|report| report.get(what)).sum::<u64>()
    };
    if !end.iter().any(|report| report.about.category == Category::Input) {
        problems.push("the configuration has no tail source".into());
    }
    let summary = format!(
        "{} events read, {} delivered",
        sum(Category::Input, Count::Received),
        sum(Category::Output, Count::Delivered)
    );
    if !problems.is_empty() {
        return Err(format!("{summary}, but:\n  {}", problems.join("\n  ")).into());
    }
    let _ = writeln!(std::io::stderr(), "{summary}");
    Ok(())
}

/// Returns once everything is read and delivered, or an output has been stuck for too long.
async fn follow(
    running: &mut Running,
    meters: &Arc<MeterRegistry>,
    timeout: Duration,
    bar: &ProgressBar,
    reports: &mut Vec<Report>,
) {
    let mut is_read = false;
    let mut is_quiet = false;
    loop {
        let fresh = meters.gather().await;
        let was_quiet = is_quiet;
        *reports = fresh;
        let unread = reports.iter().flat_map(|report| &report.files).map(|file| file.unread_bytes).sum::<u64>();
        let outputs = || reports.iter().filter(|report| report.about.category == Category::Output);
        let buffered = outputs().map(|report| report.get(Count::Buffered)).sum::<u64>();
        bar.set_length(bar.length().unwrap_or(0).max(unread));
        bar.set_position(bar.length().unwrap_or(0) - unread);
        bar.set_message(format!("{buffered} events buffered"));
        let is_stuck = |report: &Report| {
            report.buffer.as_ref().is_some_and(|buffer| buffer.stuck_seconds >= timeout.as_secs().max(1))
        };
        // The buffers must be empty in two polls, since they are polled one after another and events may move between
        // them.
        is_quiet = is_read && buffered == 0;
        if outputs().any(is_stuck) || (was_quiet && is_quiet) {
            return;
        }
        is_read = !reports.iter().any(|report| report.is_behind);
        if is_read {
            running.hurry().await;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
