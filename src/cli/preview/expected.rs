//! The file of `try --expect`: JSON Lines, with one `StoredEvent` on each line.

use std::io;
use std::path::Path;

use super::differences::{self, Numbered};
use super::results::StoredEvent;
use crate::cli::console::{Failure, counted, say};
use crate::disk::{self, Access, Modes};

const MAX_SHOWN_EVENTS: usize = 20;

pub struct ExpectedFile<'a>(pub &'a Path);

impl ExpectedFile<'_> {
    /// Refuses to overwrite one of the `inputs`.
    pub fn write<'a>(&self, events: &[StoredEvent], mut inputs: impl Iterator<Item = &'a Path>) -> Result<(), Failure> {
        let name = self.0.display();
        if self.0.canonicalize().is_ok_and(|own| inputs.any(|input| input.canonicalize().is_ok_and(|path| path == own)))
        {
            return Err(format!("{name} is the sample or the configuration; give --expect a file of its own").into());
        }
        disk::write(self.0, Access::Create(Modes::default().file), render(events)?.as_bytes())
            .map_err(|error| format!("cannot write {name}: {error}"))?;
        say(&format!("wrote {} to {name}", counted(events.len(), "event")));
        Ok(())
    }

    pub fn compare(&self, events: &[StoredEvent]) -> Result<(), Failure> {
        let name = self.0.display();
        let bytes = disk::read(self.0).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => format!("{name} does not exist; add --update to write it"),
            _ => format!("cannot read {name}: {error}"),
        })?;
        let expected = parse(&encoding_rs::UTF_8.decode(&bytes).0).map_err(|why| format!("{name}:{why}"))?;
        // Reading may round a float, so both sides are read.
        let actual = parse(&render(events)?)?;
        let differences = differences::between(&expected, &actual, &name.to_string());
        differences.iter().take(MAX_SHOWN_EVENTS).flatten().for_each(|line| say(line));
        match differences.len() {
            0 => say(&format!("as expected: {}", counted(expected.len(), "event"))),
            count => {
                if count > MAX_SHOWN_EVENTS {
                    say(&format!("and {} more", count - MAX_SHOWN_EVENTS));
                }
                let events = counted(count, "event");
                return Err(format!("not as expected: {events}; if that is intended, --update rewrites {name}").into());
            }
        }
        Ok(())
    }
}

fn render(events: &[StoredEvent]) -> serde_json::Result<String> {
    events.iter().map(|event| Ok(serde_json::to_string(event)? + "\n")).collect()
}

/// An error starts with the number of its line.
fn parse(text: &str) -> Result<Vec<Numbered>, String> {
    let lines = (1..).zip(text.lines()).filter(|(_, text)| !text.trim().is_empty());
    let read = |(line, text)| match serde_json::from_str::<StoredEvent>(text) {
        Ok(mut event) => {
            // A time that was typed with an offset is the same time.
            event.time = event.time.parse::<jiff::Timestamp>().map_or(event.time, |time| time.to_string());
            Ok(Numbered { line, event })
        }
        Err(error) => {
            let why = error.to_string().replace(" at line 1 column ", " at column ");
            Err(format!("{line}: this line is not a stored event: {why}; mend it, or add --update to rewrite the file"))
        }
    };
    lines.map(read).collect()
}
