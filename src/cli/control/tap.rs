//! `tailfwd tap`: live events. The agent copies a batch only while the viewer keeps up.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use clap::Args;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use super::client::AgentSelector;
use super::request::{EventSelection, Request};
use crate::cli::console::{Failure, refusal};
use crate::cli::log::{printable, printable_json};
use crate::config::TagPattern;
use crate::config::matcher::MessageMatcher;
use crate::config::{Place, Section};
use crate::event::{Entries, Event, Raw, encode, json};
use crate::metrics::Meter;
use crate::pipeline::watch::{Step, Watcher, Watchers};
use crate::text::{Strftime, Zone};

const WAITING_BATCHES: usize = 16;
/// The limit on the bytes that are shown of each batch.
const MAX_BYTES: usize = 512 << 10;

#[derive(Args)]
pub struct Tap {
    #[command(flatten)]
    selection: EventSelection,
    /// Exit after this many events
    #[arg(short = 'n', long)]
    count: Option<usize>,
    #[command(flatten)]
    target: AgentSelector,
}

impl EventSelection {
    fn compile(&self) -> Result<(TagPattern, Option<MessageMatcher>), Failure> {
        let mut section = Section::new("tap", "", Place::default());
        self.matcher.iter().for_each(|matcher| section.set("message_matcher", matcher));
        let matcher = MessageMatcher::read(section.untracked()).map_err(|error| refusal(vec![error]))?;
        Ok((TagPattern::new(&self.pattern).map_err(|error| error.to_string())?, matcher))
    }
}

impl Tap {
    pub fn run(&self) -> Result<(), Failure> {
        self.selection.compile()?;
        let mut lines = self.target.ask(&Request::Tap(self.selection.clone()), None)?;
        let mut left = self.count.unwrap_or(usize::MAX);
        while left > 0 {
            let line = lines.next().ok_or("the agent has stopped")??;
            match line.strip_prefix('#') {
                Some(notice) => writeln!(io::stderr(), "{notice}")?,
                None => writeln!(io::stdout(), "{}", printable_json(&line)).map(|()| left -= 1)?,
            }
        }
        Ok(())
    }
}

struct Viewer {
    pattern: TagPattern,
    is_unfiltered: bool,
    batches: mpsc::Sender<(String, Entries)>,
    missed: AtomicUsize,
}

impl Watcher for Viewer {
    fn see(&self, _: &Meter, tag: &str, step: Step<'_>) {
        let entries = match step {
            Step::Read(entries) | Step::SourceRejected(entries) if self.is_unfiltered => entries,
            Step::Unmatched(entries) if !self.is_unfiltered => entries,
            Step::Taken { entries, is_last_match: true } if !self.is_unfiltered => entries,
            _ => return,
        };
        if !self.pattern.matches(tag) {
            return;
        }
        let mut shown = 0;
        if let Ok(permit) = self.batches.try_reserve() {
            let mut copy = Entries::default();
            for event in entries.iter() {
                if copy.bytes().len() > MAX_BYTES {
                    break;
                }
                copy.push_event(event);
            }
            shown = copy.count();
            permit.send((tag.into(), copy));
        }
        self.missed.fetch_add(entries.count() - shown, Ordering::Relaxed);
    }
}

/// Streams events until the client disconnects. A line that starts with `#` is a message for its standard error.
pub async fn serve(mut client: UnixStream, selection: &EventSelection, watchers: &Watchers) -> io::Result<()> {
    let (pattern, mut matcher) = selection.compile().map_err(|error| io::Error::other(error.to_string()))?;
    let (batches, mut inbox) = mpsc::channel(WAITING_BATCHES);
    let viewer = Arc::new(Viewer { pattern, is_unfiltered: selection.unfiltered, batches, missed: 0.into() });
    watchers.add(Arc::downgrade(&viewer) as _);
    let format = Strftime::new("%Y-%m-%dT%H:%M:%S.%N%:z");
    let zone = Zone::local();
    let mut text = format!("#tapping {}\n", selection.pattern.escape_debug()).into_bytes();
    loop {
        client.write_all(&text).await?;
        text.clear();
        let (tag, entries) = tokio::select! {
            Some(batch) = inbox.recv() => batch,
            _ = client.read_u8() => return Ok(()),
        };
        for event in entries
            .iter()
            .filter(|&event| matcher.as_mut().is_none_or(|matcher| matcher.matches(&tag, event) != Ok(false)))
        {
            write_event(&tag, event, (&format, &zone), selection.json, &mut text)?;
        }
        if let missed @ 1.. = viewer.missed.swap(0, Ordering::Relaxed) {
            writeln!(text, "#{missed} events were missed, since they came faster than they could be shown")?;
        }
    }
}

fn write_event(
    tag: &str,
    event: Event<'_>,
    (format, zone): (&Strftime, &Zone),
    is_json: bool,
    out: &mut Vec<u8>,
) -> io::Result<()> {
    out.extend(if is_json { &b"{\"time\":\""[..] } else { b"" });
    format.write(event.time, zone, out);
    if is_json {
        out.extend(b"\",\"tag\":");
        json::write(Raw::new(&encode::encoded_str(tag)), out);
        out.extend(b",\"record\":");
    } else {
        write!(out, " {} ", printable(tag))?;
    }
    json::write(event.record.raw(), out);
    out.extend(if is_json { &b"}\n"[..] } else { b"\n" });
    Ok(())
}
