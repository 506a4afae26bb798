//! `with_source_only`: the sources' events wait in a file buffer until the agent gets WINCH.
//!
//! The buffer also exists after a restart without that setting, if it still has chunks. New events go through it until
//! it has emitted all older ones, so that none overtakes another.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::buffer::{Buffer, BufferSection, ChunkStore, Intake, Layout, Places, Style, Writers};
use super::metered::{MeteredOutput, SentBy};
use super::outline::ROOT;
use super::router::{Router, Workers};
use super::system::System;
use super::takeover::Takeover;
use super::watch::Watchers;
use crate::config::{self, Place, Section, SectionReader};
use crate::disk::Modes;
use crate::event::{Batch, Tag, encode};
use crate::metrics::report::{About, Category};
use crate::metrics::{Counters, Meter};
use crate::plugin::{
    Chunk, Emitter, Handover, Output, Pressure, Profile, Purpose, REEMITTED_CHUNK_SIZE, RouteProbe, SendOrder, Sink,
    WriteError,
};

pub const NAME: &str = "source-only";
/// The chunk keys that say where a source had sent the events.
const LABEL_KEY: &str = "@label";
const WORKER_KEY: &str = "@worker";
/// The parameters of `<source_only_buffer>` that mean the same in a `<buffer>`.
const BUFFER_KEYS: [&str; 5] = ["path", "overflow_action", "chunk_limit_size", "total_limit_size", "compress"];

/// Whether WINCH has come. It is kept across reloads.
#[derive(Default)]
struct Released(AtomicBool);

pub struct SourceOnly {
    pub buffer: Arc<Buffer>,
    pub meter: Arc<Meter>,
    is_configured: bool,
    released: Arc<Released>,
    output: Arc<Reemitter>,
    watchers: Arc<Watchers>,
    /// Once set, batches no longer go through the buffer.
    has_caught_up: AtomicBool,
    /// Held from the look at `has_caught_up` until a batch is appended.
    appending: Mutex<()>,
}

/// The parts of a pipeline that the buffer is connected to.
pub struct Surroundings<'a> {
    pub takeover: &'a Takeover,
    pub handover: &'a Handover,
    pub routers: &'a HashMap<String, Arc<Router>>,
    pub rejects: Emitter,
    pub watchers: &'a Arc<Watchers>,
}

impl SourceOnly {
    /// Returns `None` unless events are to be held, or may have been.
    pub fn new(
        root: SectionReader<'_>,
        system: &System,
        Surroundings { takeover, handover, routers, rejects, watchers }: Surroundings<'_>,
    ) -> Result<Option<Arc<Self>>, config::Error> {
        let state = &takeover.state;
        let environment = &state.environment;
        let output = output_section(root);
        let profile =
            Profile { chunk_limit_size: Some(REEMITTED_CHUNK_SIZE), emits_events: true, ..Profile::default() };
        let modes = match &system.source_only_buffer.path {
            Some(_) => Modes { file: environment.private_modes.file, ..environment.modes },
            None => environment.private_modes,
        };
        let mut settings = BufferSection::read(output.untracked())?.settings(output.untracked(), &profile, modes)?;
        settings.identity = NAME.into();
        let former = state.spill_layouts(NAME);
        let of_path = |path| Layout::of_path(path, &settings.path_suffix, Style::WithMeta, &*environment.disk);
        let layout = settings.path.as_deref().map_or_else(|| former[0].clone(), of_path);

        if system.with_source_only && environment.purpose == Purpose::Once {
            return Err(root
                .error("`--once` delivers events, and `with_source_only` holds them back")
                .with_help("leave one out"));
        }
        let is_configured = system.with_source_only && environment.purpose == Purpose::Run;
        let has_chunks = || {
            let mut layouts = former.iter().chain([&layout]).chain(takeover.earlier_layouts_of(NAME));
            layouts.any(|layout| !layout.chunk_files().is_empty())
        };
        let is_needed = is_configured || handover.peek::<Released>("").is_some() || has_chunks();
        if !is_needed || environment.purpose == Purpose::Preview {
            return Ok(None);
        }

        let about = About { category: Category::Output, ..About::internal(NAME) };
        let meter = Meter::new(about, None, Counters::clone(&handover.share(NAME, Arc::default)));
        let places = Places {
            own: ChunkStore { disk: environment.disk.clone(), layout, modes: settings.modes },
            former,
            undeliverable: state.undeliverable.clone(),
            leftover: handover.share(NAME, Arc::default),
            memory: environment.resources.memory.clone(),
        };
        let labels = routers.iter().map(|(label, router)| (label.clone(), router.emitter())).collect();
        let output = Arc::new(Reemitter { labels, meter: meter.clone(), has_emitted: AtomicBool::new(false) });
        let writers = Writers { primary: output.clone(), secondary: None };
        let buffer = Buffer::new(NAME.into(), meter.clone(), settings, places, Intake::default(), writers, rejects);
        Ok(Some(Arc::new(Self {
            buffer: Arc::new(buffer),
            meter,
            is_configured,
            released: handover.share("", Arc::default),
            output,
            watchers: watchers.clone(),
            has_caught_up: AtomicBool::new(false),
            appending: Mutex::default(),
        })))
    }

    pub fn is_holding(&self) -> bool {
        self.is_configured && !self.released.0.load(SeqCst)
    }

    pub fn release(&self) {
        self.released.0.store(true, SeqCst);
    }

    /// The emitter that a source in these `workers` gets in place of `router`, which is that of `label`.
    pub fn in_front_of(self: &Arc<Self>, router: Emitter, label: &str, workers: &Workers) -> Emitter {
        let label = (label != ROOT).then(|| (LABEL_KEY, label.to_owned()));
        let keys = label.into_iter().chain(workers.first().map(|worker| (WORKER_KEY, worker.to_string())));
        let keys = keys.map(|(key, value)| (key.into(), encode::encoded_str(&value))).collect();
        let buffered = MeteredOutput {
            output: self.buffer.with_keys(keys),
            gates: Vec::new(),
            meter: self.meter.clone(),
            watchers: self.watchers.clone(),
            is_last_match: false,
        };
        Arc::new(Switch { source_only: self.clone(), buffered, router })
    }

    /// Whether every event in the buffer has been emitted. The last chunk may still wait for them to be safe.
    fn has_emitted_all(&self) -> bool {
        let in_flight = self.buffer.only_in_flight().filter(|_| !self.is_holding());
        in_flight.is_some_and(|chunks| chunks == 0 || self.output.has_emitted.load(SeqCst))
    }
}

/// A `<match>` with the `<buffer>` that `<source_only_buffer>` describes.
fn output_section(root: SectionReader<'_>) -> Section {
    let mut buffer = Section::new("buffer", "tag", Place::default());
    // A chunk that cannot be written yet still takes events, so `immediate` makes no small chunks.
    for (key, value) in
        [("@type", "file"), ("flush_mode", "immediate"), ("retry_forever", "true"), ("retry_max_interval", "1m")]
    {
        buffer.set(key, value);
    }
    if let Some(written) = root.child("system").and_then(|system| system.child("source_only_buffer")) {
        buffer.params.extend(BUFFER_KEYS.iter().filter_map(|key| written.param(key)).cloned());
    }
    let mut output = Section::new("match", "**", Place::default());
    output.children.push(buffer);
    output
}

/// Sends a source's batches to the buffer, and to their router once the buffer has caught up.
struct Switch {
    source_only: Arc<SourceOnly>,
    buffered: MeteredOutput,
    router: Emitter,
}

impl Sink for Switch {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        let SourceOnly { has_caught_up, appending, .. } = &*self.source_only;
        if !has_caught_up.load(SeqCst) {
            pressure.route.wait_for_earlier_batches();
            let _appending = appending.lock();
            if !has_caught_up.load(SeqCst) && !self.source_only.has_emitted_all() {
                return self.buffered.take(batch, pressure);
            }
            has_caught_up.store(true, SeqCst);
        }
        self.router.take(batch, pressure);
    }

    fn probe(&self, tag: &Tag, route: &mut RouteProbe) {
        if self.source_only.has_caught_up.load(SeqCst) {
            return self.router.probe(tag, route);
        }
        route.is_unpredictable = true;
        self.buffered.probe(tag, route);
    }
}

/// The output of the buffer. It writes one chunk at a time.
struct Reemitter {
    labels: HashMap<String, Emitter>,
    meter: Arc<Meter>,
    /// The chunk in flight has emitted all its events.
    has_emitted: AtomicBool,
}

#[async_trait]
impl Output for Reemitter {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let label = chunk.key.text(LABEL_KEY).unwrap_or_else(|| ROOT.into());
        let is_gone = || WriteError::Rejected(format!("there is no <label {label}> any more"));
        let router = self.labels.get(&label).ok_or_else(is_gone)?.clone();
        let workers = chunk.key.text(WORKER_KEY).and_then(|worker| Workers::parse(&worker)).unwrap_or_default();
        let emitter: Emitter = Arc::new(SentBy(self.meter.clone(), workers.mark(router)));
        let mut emitted = chunk.reemit(&emitter).await?;
        self.has_emitted.store(true, SeqCst);
        let result = emitted.wait_until_safe().await;
        self.has_emitted.store(false, SeqCst);
        result
    }

    fn send_order(&self) -> SendOrder {
        SendOrder::Sequential
    }
}
