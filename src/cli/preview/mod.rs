//! `tailfwd try`: shows what becomes of sample lines at each step, and sends and stores nothing.

mod against;

use std::collections::HashSet;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use parking_lot::Mutex;

use super::config_flags::ConfigFlags;
use super::console::{Failure, refusal, say};
use super::log::Style;
use super::ruby_uses::RubyUse;
use crate::config;
use crate::event::{Compression, Events, json};
use crate::metrics::{self, Meter};
use crate::pipeline::Candidate;
use crate::pipeline::system::{Level, Log};
use crate::pipeline::watch::{Step, Watcher};
use crate::plugin::Purpose;
use crate::text::{Encoding, Strftime, Zone};

const MAX_BYTES: u64 = 16 << 20;
/// How many lines are read from the source's own log if no sample is given.
const DEFAULT_SAMPLE_LINES: usize = 10;

#[derive(Args)]
pub struct Try {
    #[command(flatten)]
    source: ConfigFlags,
    /// A file of sample lines. The default is standard input or, if that is empty, the first ten lines of the source's
    /// file
    sample: Option<PathBuf>,
    /// The source that reads the lines: its @id, or its number from 1. The default is the one that tails SAMPLE, or the
    /// first
    #[arg(short = 's', long = "source", value_name = "SOURCE")]
    chosen: Option<String>,
    /// The tag of the events
    #[arg(short, long)]
    tag: Option<String>,
    /// Also run the lines through this Fluentd, such as /usr/sbin/td-agent, and show only the events that differ
    #[arg(long, value_name = "FLUENTD")]
    against: Option<String>,
}

impl Try {
    pub fn run(&self) -> Result<(), Failure> {
        let root = self.source.load(&mut config::run_command).map_err(|error| refusal(vec![error]))?;
        let mut pipeline = self.source.build(&root, Purpose::Preview).map_err(refusal)?;
        pipeline.warnings.iter().for_each(|warning| say(&format!("warning: {}", warning.one_line())));
        let in_ruby = RubyUse::all(&root, &pipeline.plugins).into_iter();
        let unstarted =
            in_ruby.filter(|ruby| ["input", "output"].contains(&&*ruby.kind)).map(|ruby| ruby.place).collect();
        let printer = Arc::new(StepPrinter { heading: Mutex::default(), unstarted });
        if self.against.is_none() {
            pipeline.watchers.add(Arc::<StepPrinter>::downgrade(&printer));
        }
        let mut style = Style::new(Level::Info, &Log::default());
        let listener = printer.clone();
        style.divert = Some(Box::new(move |message| listener.note(message)));
        style.apply();
        metrics::show_all_warnings();
        let runtime = tokio::runtime::Runtime::new()?;
        let _entered = runtime.enter();
        let path = self.sample.as_deref().filter(|path| path.as_os_str() != "-");
        let Candidate { about, meter, mut reader, .. } = self.choose(runtime.block_on(pipeline.begin_preview(path)))?;
        let mut sample = match path {
            Some(path) => read(path)?,
            None if io::stdin().is_terminal() && self.sample.is_none() => Vec::new(),
            None => bounded(io::stdin())?,
        };
        if sample.is_empty() && self.sample.is_none() {
            let log = reader.file().ok_or("there are no lines to try; name a file of them")?;
            if log.exists() && !log.is_file() {
                return Err(format!("{} is not a regular file; name a file of lines", log.display()).into());
            }
            sample = read(log)?;
            let end =
                Encoding::marked(&sample).unwrap_or(Encoding::UTF_8).line_ends(&sample).nth(DEFAULT_SAMPLE_LINES - 1);
            sample.truncate(end.unwrap_or(sample.len()));
        }
        let tag = self.tag.clone().or(reader.tag()).ok_or("this source's senders name the tag; give one with --tag")?;
        say(&about.title());
        if printer.unstarted.contains(&about.place) {
            say("it runs in Ruby and is not started, so the lines only pass its parser");
        }
        if let Some(fluentd) = &self.against {
            // The comparison runs in processes of its own.
            runtime.block_on(pipeline.end_preview());
            let parents = root.untracked().children_named("worker").chain([root.untracked()]);
            let mut sources = parents.flat_map(|parent| parent.children_named("source"));
            let source =
                sources.find(|source| source.place.to_string() == about.place).ok_or("the source is gone")?.raw;
            let plugins = &self.source.plugins;
            let plugin_folders = self.source.registry().script_folders().to_vec();
            return against::Comparison { root: &root, source, tag, plugins, plugin_folders: &plugin_folders }
                .run(fluentd, &sample);
        }
        let mut number = 0;
        let entered = meter.enter();
        reader.run(&sample, tag.into(), &mut |line| {
            number += 1;
            say("");
            say(&format!("line {number}: {}", String::from_utf8_lossy(line).trim_end_matches(['\r', '\n'])));
        })?;
        drop(entered);
        *printer.heading.lock() = Some("at shutdown:");
        runtime.block_on(pipeline.end_preview());
        Ok(())
    }

    fn choose(&self, mut candidates: Vec<Candidate>) -> Result<Candidate, Failure> {
        let real = |path: &Path| path.canonicalize().ok();
        let tails_sample = |candidate: &Candidate| {
            self.sample
                .as_deref()
                .and_then(real)
                .is_some_and(|sample| candidate.reader.file().and_then(real) == Some(sample))
        };
        let place = match &self.chosen {
            Some(name) => (1..)
                .zip(&candidates)
                .position(|(number, candidate)| candidate.about.id == *name || name.parse() == Ok(number)),
            None => (candidates.iter().position(tails_sample))
                .or_else(|| candidates.iter().position(|candidate| candidate.reads_files))
                .or((!candidates.is_empty()).then_some(0)),
        };
        let list =
            (1..).zip(&candidates).map(|(number, candidate)| format!("\n  {number}: {}", candidate.about.title()));
        let place = place.ok_or_else(|| format!("the configuration has no such source{}", String::from_iter(list)))?;
        Ok(candidates.swap_remove(place))
    }
}

fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    let decompressed = |file| {
        if path.extension().is_some_and(|ending| ending == "gz") {
            bounded(Compression::Gzip.reader(io::BufReader::new(file)))
        } else {
            bounded(file)
        }
    };
    crate::disk::open_stream(path)
        .and_then(decompressed)
        .map_err(|error| format!("cannot read {}: {error}", path.display()).into())
}

fn bounded(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if reader.take(MAX_BYTES).read_to_end(&mut bytes)? as u64 == MAX_BYTES {
        bytes.truncate(memchr::memrchr(b'\n', &bytes).unwrap_or(0));
    }
    Ok(bytes)
}

struct StepPrinter {
    /// Printed before the next step, if there is one.
    heading: Mutex<Option<&'static str>>,
    /// The places of the Ruby inputs and outputs.
    unstarted: HashSet<String>,
}

impl StepPrinter {
    fn print_heading(&self) {
        self.heading.lock().take().into_iter().flat_map(|heading| ["", heading]).for_each(say);
    }

    fn note(&self, message: &str) {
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
            Step::Chunked { bytes, is_formatted: false } => each_event("    ", bytes),
            Step::Chunked { bytes, .. } => {
                String::from_utf8_lossy(bytes).lines().for_each(|line| say(&format!("    {line}")))
            }
        }
    }
}
