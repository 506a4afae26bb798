//! Prints what each plugin does with the events of a sample line.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::Read;

use parking_lot::Mutex;

use crate::cli::console::say;
use crate::event::{Compression, Events, json};
use crate::metrics::Meter;
use crate::pipeline::watch::{Step, Watcher};
use crate::text::{Strftime, Zone};

pub struct StepPrinter {
    /// Printed before the next step, if there is one.
    heading: Mutex<Option<&'static str>>,
    /// The places of the Ruby inputs and outputs.
    unstarted: HashSet<String>,
}

impl StepPrinter {
    pub fn new(unstarted: HashSet<String>) -> Self {
        Self { heading: Mutex::default(), unstarted }
    }

    pub fn begin_shutdown(&self) {
        *self.heading.lock() = Some("at shutdown:");
    }

    fn print_heading(&self) {
        self.heading.lock().take().into_iter().flat_map(|heading| ["", heading]).for_each(say);
    }

    pub fn note(&self, message: &str) {
        self.print_heading();
        // `Step::Unmatched` says the same.
        if !message.starts_with("no patterns matched") {
            say(&format!("  ! {message}"));
        }
    }
}

impl Watcher for StepPrinter {
    fn see(&self, plugin: &Meter, tag: &str, step: Step<'_>) {
        self.print_heading();
        let about = plugin.about.lock().clone();
        let each_event = |indent: &str, bytes: &[u8]| {
            for event in Events::new(bytes) {
                let mut text = Vec::new();
                Strftime::new("%Y-%m-%d %H:%M:%S.%N %z ").write(event.time, &Zone::local(), &mut text);
                text.extend(format!("{tag} ").bytes());
                json::write(event.record.raw(), &mut text);
                say(&format!("{indent}{}", String::from_utf8_lossy(&text)));
            }
        };
        match step {
            Step::Read(entries) => each_event("  event: ", entries.bytes()),
            Step::SourceRejected(entries) => each_event("  rejected: ", entries.bytes()),
            Step::Filtered(entries) if entries.is_empty() => say(&format!("  {} passes nothing on", about.title())),
            Step::Filtered(entries) => {
                say(&format!("  {} passes on", about.title()));
                each_event("    ", entries.bytes());
            }
            Step::Taken { .. } if about.id == "rejected" => {
                say("  there is no <label @ERROR> to take it, so it becomes this dead letter")
            }
            Step::Taken { .. } if self.unstarted.contains(&about.place) => say(&format!(
                "  {} gets it; it runs in Ruby and is not started, so what it would emit is not shown",
                about.title()
            )),
            Step::Taken { .. } => say(&format!("  {} gets it", about.title())),
            Step::Unmatched(_) => say(&format!("  ! no <match> takes the tag {tag}, so it becomes a dead letter")),
            Step::Chunked { bytes, is_formatted: false } => each_event("    ", &decompressed(bytes)),
            Step::Chunked { bytes, .. } => {
                String::from_utf8_lossy(&decompressed(bytes)).lines().for_each(|line| say(&format!("    {line}")))
            }
            // The plugin's warning or an earlier step has shown them.
            Step::DeadLetters { .. } => {}
        }
    }
}

/// The content of a chunk, whose buffer may compress it.
pub fn decompressed(bytes: &[u8]) -> Cow<'_, [u8]> {
    let mut content = Vec::new();
    match Compression::detect(bytes) {
        Compression::Text => bytes.into(),
        compression => compression.reader(bytes).read_to_end(&mut content).map_or(bytes.into(), |_| content.into()),
    }
}
