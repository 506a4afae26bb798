//! `tailfwd try`: shows what becomes of sample lines at each step, and sends and stores nothing.

mod differences;
mod expected;
mod outputs;
mod results;
mod steps;
mod summary;

use std::collections::HashSet;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;

use self::expected::ExpectedFile;
use self::outputs::Outputs;
use self::results::Recorder;
use self::steps::StepPrinter;
use self::summary::Summary;
use super::config_flags::ConfigFlags;
use super::console::{Failure, refusal, say};
use super::log::Style;
use super::ruby_uses::RubyUse;
use super::shadow::{self, Sample};
use crate::config;
use crate::event::Compression;
use crate::metrics;
use crate::pipeline::system::{Level, Log};
use crate::pipeline::{Candidate, Pipeline};
use crate::plugin::{Clock, Handover, Purpose};
use crate::text::Encoding;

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
    /// Compare what the outputs would get with the results stored in this file, and fail if they differ
    #[arg(long, value_name = "FILE", conflicts_with = "against")]
    expect: Option<PathBuf>,
    /// Write the file of --expect, instead of comparing with it
    #[arg(long, requires = "expect")]
    update: bool,
}

impl Try {
    pub fn run(&self) -> Result<(), Failure> {
        let flags = self.source.against(self.against.as_deref())?;
        let root = flags.load(&mut config::run_command).map_err(|error| refusal(vec![error]))?;
        let clock = if self.expect.is_some() { Clock::Fixed(results::FIXED_TIME) } else { Clock::System };
        let mut pipeline = Self::build(&flags, &root, clock).map_err(refusal)?;
        pipeline.warnings.iter().for_each(|warning| say(&format!("warning: {}", warning.one_line())));
        let in_ruby = RubyUse::all(&root, &pipeline.plugins).into_iter();
        let unstarted: HashSet<String> =
            in_ruby.filter(|ruby| ["input", "output"].contains(&&*ruby.kind)).map(|ruby| ruby.place).collect();
        let printer = Arc::new(StepPrinter::new(unstarted.clone()));
        let outputs = Arc::new(Outputs::of(&root, &pipeline.plugins, &unstarted));
        let summary = Arc::new(Summary::new(outputs.clone()));
        let recorder = Arc::new(Recorder::new(outputs));
        let shows_steps = self.expect.is_none();
        if self.against.is_none() {
            pipeline.watchers.add(Arc::<Summary>::downgrade(&summary));
            if shows_steps {
                pipeline.watchers.add(Arc::<StepPrinter>::downgrade(&printer));
            } else {
                pipeline.watchers.add(Arc::<Recorder>::downgrade(&recorder));
            }
        }
        let mut style = Style::new(Level::Info, &Log::default());
        let listener = printer.clone();
        style.divert = Some(Box::new(move |message| {
            if shows_steps {
                listener.note(message);
            }
        }));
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
        if self.expect.is_some() {
            if let Some(file) = results::assumed_file(reader.patterns(), path, &self.source.config) {
                reader.set_file(file);
            }
        } else if sample.is_empty() && self.sample.is_none() {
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
        if unstarted.contains(&about.place) {
            say("it runs in Ruby and is not started, so the lines only pass its parser");
        }
        if let Some(fluentd) = &self.against {
            // The comparison runs in processes of its own.
            runtime.block_on(pipeline.end_preview());
            let parents = root.untracked().children_named("worker").chain([root.untracked()]);
            let mut sources = parents.flat_map(|parent| parent.children_named("source"));
            let source =
                sources.find(|source| source.place.to_string() == about.place).ok_or("the source is gone")?.raw;
            return shadow::compare_sample(&root, &flags, fluentd, Sample { source, tag: &tag, lines: &sample });
        }
        let entered = meter.enter();
        reader.run(&sample, tag.into(), clock, &mut |line| {
            let number = summary.count_line(line);
            if shows_steps {
                say("");
                say(&format!("line {number}: {}", String::from_utf8_lossy(line).trim_end_matches(['\r', '\n'])));
            }
        })?;
        drop(entered);
        printer.begin_shutdown();
        runtime.block_on(pipeline.end_preview());
        summary.print();
        summary.verdict()?;
        let Some(expected) = self.expect.as_deref().map(ExpectedFile) else { return Ok(()) };
        say("");
        if self.update {
            expected.write(&recorder.events(), path.into_iter().chain([&*self.source.config]))
        } else {
            expected.compare(&recorder.events())
        }
    }

    fn build(flags: &ConfigFlags, root: &config::Section, clock: Clock) -> Result<Pipeline, Vec<config::Error>> {
        let handover = Handover::default();
        handover.share("", || Arc::new(clock));
        let plugins = (flags.registry(), flags.fluentd());
        Pipeline::build(root, &flags.config, plugins, Purpose::Preview, handover)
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
            None => (candidates.iter().position(tails_sample).filter(|_| self.expect.is_none()))
                .or_else(|| candidates.iter().position(|candidate| candidate.reads_files))
                .or((!candidates.is_empty()).then_some(0)),
        };
        let list =
            (1..).zip(&candidates).map(|(number, candidate)| format!("\n  {number}: {}", candidate.about.title()));
        // Which of them tails the sample depends on where the sample is.
        let is_ambiguous = candidates.iter().filter(|candidate| candidate.reads_files).count() > 1;
        if is_ambiguous && self.expect.is_some() && self.chosen.is_none() {
            return Err(format!("--expect needs --source to name one of these{}", String::from_iter(list)).into());
        }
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
