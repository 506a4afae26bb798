//! `tailfwd buffer dead-letters` and `purge`, and a `replay` that the running agent carries out.

use std::collections::BTreeMap;
use std::io::{self, Write};

use indicatif::{HumanBytes, HumanCount};

use super::selection::DeadLetterSelection;
use crate::cli::console::{ExitStatus, Failure, say};
use crate::cli::control::Request;
use crate::cli::log::{printable, printable_json};
use crate::metrics::dead_letters::DeadLetterReport;
use crate::metrics::report::span;
use crate::pipeline::dead_letters::{DeadLetterIndex, Group, NAME, Outcome};

/// The dead letters of a stopped agent, with those that its buffer was still collecting.
fn index(source: &DeadLetterSelection) -> Result<DeadLetterIndex, Failure> {
    let folders = source.folders(source.pipeline()?.as_ref())?;
    Ok(DeadLetterIndex::new(folders.parts(&["aside", "rejected", &format!("spill/{NAME}")]), folders.outputs))
}

pub fn list(source: &DeadLetterSelection, as_json: bool, out: &mut dyn Write) -> Result<(), Failure> {
    let selection = source.selection();
    let mut totals = match source.has_agent()? {
        true => source.agent().ask_for(&Request::DeadLetters)?,
        false => index(source)?.totals(Vec::new())?,
    };
    totals.retain(|total| {
        selection.includes(&Group { reason: total.reason, origin: total.origin.clone(), output: None })
    });
    if as_json {
        return totals
            .iter()
            .try_for_each(|total| Ok(writeln!(out, "{}", printable_json(&serde_json::to_string(total)?))?));
    }
    if totals.is_empty() {
        return Ok(writeln!(out, "there are no dead letters")?);
    }
    writeln!(out, "{:14}  {:>11}  {:>10}  {:>6}  ORIGIN", "REASON", "EVENTS", "SIZE", "OLDEST")?;
    for DeadLetterReport { reason, origin, events, bytes, age_seconds, .. } in totals {
        let [events, bytes] = [HumanCount(events).to_string(), HumanBytes(bytes).to_string()];
        writeln!(
            out,
            "{:14}  {events:>11}  {bytes:>10}  {:>6}  {}",
            reason.name(),
            span(age_seconds),
            printable(&origin)
        )?;
    }
    Ok(())
}

pub fn purge(source: &DeadLetterSelection) -> Result<(), Failure> {
    let selection = source.selection();
    let Outcome { events, kept, error, .. } = if source.has_agent()? {
        source.agent().ask_for(&Request::Purge(selection))?
    } else {
        let (events, kept) = index(source)?.purge(|group| selection.includes(group))?;
        Outcome { events, kept, ..Outcome::default() }
    };
    say(&format!("purged {}", counted(events)));
    let busy = (kept > 0).then(|| format!("did not purge {} that a replay is sending", counted(kept)));
    error.or(busy).map_or(Ok(()), |error| Err(error.into()))
}

fn counted(events: u64) -> String {
    format!("{} dead letter{}", HumanCount(events), if events == 1 { "" } else { "s" })
}

/// Prints one line for each reason, origin and result.
pub fn replay_in_agent(source: &DeadLetterSelection) -> Result<(), Failure> {
    let mut lines = source.agent().ask(&Request::Replay(source.selection()), None)?;
    let mut totals = BTreeMap::<_, (u64, u64)>::new();
    let mut receive = || -> Result<(), Failure> {
        while let Some(outcome) = serde_json::from_str::<Result<Option<Outcome>, String>>(
            &lines.next().ok_or("the agent has stopped; start it, and run the command again")??,
        )?? {
            let (events, kept_again) = totals.entry((outcome.reason, outcome.origin, outcome.error)).or_default();
            *events += outcome.events;
            *kept_again += outcome.kept;
        }
        Ok(())
    };
    let ending = receive();
    if totals.is_empty() && ending.is_ok() {
        return Ok(writeln!(io::stdout(), "there is no dead letter to replay")?);
    }
    let mut are_left = false;
    for ((reason, origin, error), (events, kept_again)) in totals {
        are_left |= error.is_some() || kept_again > 0;
        let result = match (error, kept_again) {
            (Some(error), _) => format!("did not replay {}: {error}", counted(events)),
            (None, 0) => format!("replayed {}", counted(events)),
            (None, _) => {
                format!("tried {}; failed again and kept: {}", counted(events), HumanCount(kept_again))
            }
        };
        let origin = if origin.is_empty() { origin } else { format!(", {origin}") };
        say(&format!("{}{origin}: {result}", reason.map_or("", |reason| reason.name())));
    }
    ending.and(if are_left { Err(ExitStatus(1).into()) } else { Ok(()) })
}
