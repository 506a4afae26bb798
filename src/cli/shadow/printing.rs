//! Prints a report for people. The verdict is the last line.

use super::improvements::Improvement;
use super::protocol::Side;
use super::report::{ExampleKind, OutputReport, Report, Verdict};
use crate::cli::console::{counted, say};
use crate::metrics::report::span;

pub fn print(report: &Report) {
    report.outputs.iter().for_each(print_output);
    let improvements = report.improvements.iter();
    let improvements = improvements.map(|row| format!("{}: {} ({})", row.subject, row.tailfwd, events(row.events)));
    print_list("improvements, as listed in docs/compatibility.md:", improvements);
    let unparsed = &report.unparsed_lines;
    print_list(&format!("{} that neither agent parsed:", lines(unparsed.both)), unparsed.examples.iter().cloned());
    for (side, count) in Side::BOTH.into_iter().zip([unparsed.only_fluentd, unparsed.only_tailfwd]) {
        if count > 0 {
            say(&format!("{} that only {} reported as not parsed", lines(count), side.name()));
        }
    }
    let not_compared = report.not_compared.iter().map(|note| format!("{}: {}", note.section, note.reason));
    print_list("could not be compared:", not_compared);
    let usage = Side::BOTH.into_iter().zip([&report.fluentd, &report.tailfwd]).filter_map(|(side, agent)| {
        let usage = agent.usage?;
        let mebibytes = usage.peak_memory_bytes as f64 / f64::from(1 << 20);
        let name = format!("{} {}", side.name(), agent.version.as_ref()?);
        Some(format!("{name}: {:.1} s of CPU, {mebibytes:.0} MiB of memory at the peak", usage.cpu_seconds))
    });
    print_list(&format!("used in {}:", span(report.seconds)), usage);
    print_list("the agent's last output:", report.agent_output.iter().cloned());
    if !report.outputs.is_empty() {
        say("");
    }
    let problem = report.problem.as_deref().unwrap_or_default();
    match report.verdict {
        Verdict::Same => say(&format!("{} the same{}", events_are(report.same_events()), reservations(report))),
        Verdict::Inconclusive => format!("no verdict: {problem}").lines().for_each(say),
        Verdict::Different => {
            report.problem.iter().for_each(|problem| say(&format!("the comparison is incomplete: {problem}")));
            say(&format!("{} not the same", events_are(report.differing_events())));
        }
    }
}

/// What a pass says nothing about.
fn reservations(report: &Report) -> String {
    let dead_letters = report.improvements.iter().find(|row| row.subject == Improvement::DeadLetter.row().0);
    let untested = report.outputs.iter().filter(|output| !output.has_events()).count();
    let parts = [
        (report.unparsed_lines.both as usize, "line", "did not parse"),
        (dead_letters.map_or(0, |row| row.events as usize), "event", "reached no output"),
        (untested, "output", "got no event"),
        (report.not_compared.len(), "part", "could not be compared"),
    ];
    let parts = parts.into_iter().filter(|(count, ..)| *count > 0);
    let parts = Vec::from_iter(parts.map(|(count, noun, what)| format!("{} {what}", counted(count, noun))));
    if parts.is_empty() { String::new() } else { format!(", but {}", parts.join(", ")) }
}

fn print_output(output: &OutputReport) {
    let OutputReport { section, equal, improved, missing, extra, different, .. } = output;
    say(&output.format.as_ref().map_or_else(|| section.clone(), |format| format!("{section}, format {format}")));
    if !output.has_events() {
        return say("  no events");
    }
    let improved = if *improved > 0 { format!(", {improved} improved") } else { String::new() };
    say(&format!("  {equal} equal{improved}, {missing} missing, {extra} extra, {different} different"));
    output.fields.iter().for_each(|(field, count)| say(&format!("  ! {field} differs in {}", events(*count))));
    for example in &output.examples {
        let kind = match example.kind {
            ExampleKind::Missing => "only Fluentd",
            ExampleKind::Extra => "only tailfwd",
            ExampleKind::Different => "different",
        };
        say(&format!("  {kind}: {}", example.event));
        for field in &example.fields {
            say(&format!("    {}", field.field));
            say(&format!("      Fluentd: {}", field.fluentd));
            say(&format!("      tailfwd: {}", field.tailfwd));
        }
    }
}

/// Prints nothing for an empty list.
fn print_list(heading: &str, items: impl Iterator<Item = String>) {
    for (index, item) in items.enumerate() {
        if index == 0 {
            ["", heading].into_iter().for_each(say);
        }
        say(&format!("  {item}"));
    }
}

fn events(count: u64) -> String {
    counted(count as usize, "event")
}

fn events_are(count: u64) -> String {
    format!("{} {}", events(count), if count == 1 { "is" } else { "are" })
}

fn lines(count: u64) -> String {
    counted(count as usize, "line")
}
