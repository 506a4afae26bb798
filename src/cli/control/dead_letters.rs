//! The lines of `tailfwd status` about dead letters: what is kept, and what to do about it.

use indicatif::{HumanBytes, HumanCount};

use crate::metrics::dead_letters::{DeadLetterReason, DeadLetterReport};
use crate::metrics::report::{Report, span};

const ORIGINS_SHOWN: usize = 3;

pub fn lines(plugins: &[Report], _config: &str) -> Vec<String> {
    describe(&Vec::from_iter(plugins.iter().flat_map(|report| report.dead_letters.clone())))
}

/// `totals` are sorted by their reasons.
pub fn describe(totals: &[DeadLetterReport]) -> Vec<String> {
    let describe_reason = |totals: &[DeadLetterReport]| {
        let reason = totals[0].reason;
        let mark = if reason.is_undelivered() { "! " } else { "" };
        let events = HumanCount(totals.iter().map(|total| total.events).sum());
        let bytes = HumanBytes(totals.iter().map(|total| total.bytes).sum());
        let age = span(totals.iter().map(|total| total.age_seconds).max().unwrap_or(0));
        let heading =
            format!("{mark}dead letters: {events} {}{}, {bytes}, the oldest {age} old", reason.name(), origins(totals));
        let causes = totals
            .iter()
            .take(ORIGINS_SHOWN)
            .filter_map(|total| Some(format!("  {}: {}", total.origin, total.cause.as_ref()?)));
        Vec::from_iter([heading].into_iter().chain(causes).chain([format!("  {}", advice(reason))]))
    };
    totals.chunk_by(|a, b| a.reason == b.reason).flat_map(describe_reason).collect()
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
        DeadLetterReason::Removed => format!("their section is gone; run {replay} with -c and --output, or {purge}"),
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
