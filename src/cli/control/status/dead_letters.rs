//! The lines of `tailfwd status` about dead letters: what is kept, and what to do about it.

use indicatif::{HumanBytes, HumanCount};

use super::page::Line;
use crate::metrics::dead_letters::{DeadLetterReason, DeadLetterReport};
use crate::metrics::report::span;

const ORIGINS_SHOWN: usize = 3;

/// `totals` are sorted by their reasons.
pub fn lines(totals: &[DeadLetterReport]) -> Vec<Line> {
    totals.chunk_by(|a, b| a.reason == b.reason).flat_map(lines_of_reason).collect()
}

fn lines_of_reason(totals: &[DeadLetterReport]) -> Vec<Line> {
    let reason = totals[0].reason;
    let events = HumanCount(totals.iter().map(|total| total.events).sum());
    let bytes = HumanBytes(totals.iter().map(|total| total.bytes).sum());
    let age = span(totals.iter().map(|total| total.age_seconds).max().unwrap_or(0));
    let heading = format!("dead letters: {events} {}{}, {bytes}, the oldest {age} old", reason.name(), origins(totals));
    let heading = if reason.is_undelivered() { Line::Problem(heading) } else { Line::Plain(heading) };
    let cause = |total: &DeadLetterReport| Some(format!("{}: {}", total.origin, total.cause.as_ref()?));
    let details = totals.iter().take(ORIGINS_SHOWN).filter_map(cause).chain([advice(reason)]);
    std::iter::once(heading).chain(details.map(|detail| Line::Plain(format!("  {detail}")))).collect()
}

fn origins(totals: &[DeadLetterReport]) -> String {
    let names = Vec::from_iter(totals.iter().map(|total| &*total.origin).filter(|origin| !origin.is_empty()));
    match names.len() {
        0 => String::new(),
        1..=ORIGINS_SHOWN => format!(" ({})", names.join(", ")),
        count => format!(" ({} and {} more)", names[..ORIGINS_SHOWN].join(", "), count - ORIGINS_SHOWN),
    }
}

fn advice(reason: DeadLetterReason) -> String {
    let command = |verb: &str| format!("`tailfwd buffer {verb} --reason {}`", reason.name());
    let [replay, purge, print] = ["replay", "purge", "cat"].map(command);
    match reason {
        DeadLetterReason::OutOfRetries => {
            format!("they are sent after the output's next delivery, or at once by {replay}")
        }
        DeadLetterReason::Refused => format!("correct the cause, which the agent's log has too, then run {replay}"),
        DeadLetterReason::Removed => {
            format!("restore their section and reload, then run {replay}; or give that command --to or --output")
        }
        DeadLetterReason::Damaged => {
            format!("they are files in the state folder's `aside`; look at them, then run {purge}")
        }
        DeadLetterReason::Overflow => format!("once their buffer has room, run {replay}"),
        DeadLetterReason::Unmatched => format!("add a route for them and reload, then run {replay}"),
        DeadLetterReason::Rejected => format!("correct the filter that failed and reload, then run {replay}"),
        DeadLetterReason::Unparsed => format!("correct the parser and reload, then run {replay}"),
        DeadLetterReason::TooLong | DeadLetterReason::Invalid => {
            format!("{print} shows them, and {purge} deletes them")
        }
    }
}
