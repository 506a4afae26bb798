//! `--once`: reads the files to their ends, delivers, and says whether that was all.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::console::Failure;
use crate::metrics::report::{Category, Report};
use crate::metrics::{Count, MeterRegistry};
use crate::pipeline::Running;

const LOOK_PERIOD: Duration = Duration::from_millis(50);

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
    let mut faults = Vec::new();
    let mut last_look = Vec::new();
    tokio::select! {
        () = interrupted => faults.push("it was interrupted".into()),
        () = follow(&mut running, meters, timeout, &bar, &mut last_look) => {}
    }
    running.stop().await;
    bar.finish_and_clear();

    for report in &last_look {
        let unreadable =
            report.files.iter().filter_map(|file| Some(format!("cannot read {}: {}", file.path, file.error.as_ref()?)));
        faults.extend(
            unreadable.chain(report.troubles.clone()).map(|fault| format!("{}: {fault}", report.about.title())),
        );
        faults.extend(report.is_behind.then(|| format!("{} has not read all", report.about.title())));
        let buffered =
            Some(report.get(Count::Buffered)).filter(|&events| events > 0 && report.about.category == Category::Output);
        faults.extend(buffered.map(|events| format!("{} still held {events} events", report.about.title())));
    }
    let end = meters.gather().await;
    for report in &end {
        let set_aside = report.get(if report.about.id == "rejected" { Count::Received } else { Count::SetAside });
        let others = [("set aside".into(), set_aside), ("lost bytes".into(), report.get(Count::LostBytes))];
        let losses = report.dropped.iter().map(|(why, &events)| (why.name(), events)).chain(others);
        faults.extend(
            losses
                .filter(|&(_, count)| count > 0)
                .map(|(what, count)| format!("{}: {count} {what}", report.about.title())),
        );
    }
    let sum = |category, what| {
        end.iter().filter(|report| report.about.category == category).map(|report| report.get(what)).sum::<u64>()
    };
    if !end.iter().any(|report| report.about.category == Category::Input) {
        faults.push("the configuration has no tail source".into());
    }
    let summary = format!(
        "{} events read, {} delivered",
        sum(Category::Input, Count::Received),
        sum(Category::Output, Count::Delivered)
    );
    if !faults.is_empty() {
        return Err(format!("{summary}, but:\n  {}", faults.join("\n  ")).into());
    }
    let _ = writeln!(std::io::stderr(), "{summary}");
    Ok(())
}

/// Returns once all is read and delivered, or an output has been stuck for too long.
async fn follow(
    running: &mut Running,
    meters: &Arc<MeterRegistry>,
    timeout: Duration,
    bar: &ProgressBar,
    look: &mut Vec<Report>,
) {
    let (mut is_read, mut is_quiet) = (false, false);
    loop {
        let fresh = meters.gather().await;
        let was_quiet = is_quiet;
        *look = fresh;
        let unread = look.iter().flat_map(|report| &report.files).map(|file| file.unread_bytes).sum::<u64>();
        let outputs = || look.iter().filter(|report| report.about.category == Category::Output);
        let buffered = outputs().map(|report| report.get(Count::Buffered)).sum::<u64>();
        bar.set_length(bar.length().unwrap_or(0).max(unread));
        bar.set_position(bar.length().unwrap_or(0) - unread);
        bar.set_message(format!("{buffered} events buffered"));
        let is_stuck = |report: &Report| {
            report.buffer.as_ref().is_some_and(|buffer| buffer.stuck_seconds >= timeout.as_secs().max(1))
        };
        // Twice, since the buffers are looked at one after another, and events may pass from one to the next.
        is_quiet = is_read && buffered == 0;
        if outputs().any(is_stuck) || (was_quiet && is_quiet) {
            return;
        }
        is_read = !look.iter().any(|report| report.is_behind);
        if is_read {
            running.hurry().await;
        }
        tokio::time::sleep(LOOK_PERIOD).await;
    }
}
