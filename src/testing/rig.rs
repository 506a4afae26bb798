//! A host for one plugin, whose every route ends in a recorder.

use std::path::Path;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::Value as Json;
use tempfile::TempDir;

use super::records::{chunk, entries, records, to_json};
use super::{NOW, Recorder, TAG};
use crate::config::{self, SectionReader, Usage};
use crate::disk::{Modes, RealDisk};
use crate::event::{Entries, EventTime, Guarantee, Receipt, Text};
use crate::metrics::report::About;
use crate::metrics::{Counters, Meter};
use crate::plugin::{
    Chunk, Chunking, Description, Destination, Emitter, Environment, Filter, Filtered, Formatter, Handover, Host, Kind,
    Output, ParseError, Parsed, Parser, Profile, Purpose, Registry, Service, Setup, WriteError,
};

/// Builds and drives plugins. Each `body` is the text inside a plugin's section, with its `@type`, in which `{DIR}` stands
/// for the rig's folder. Records are spelt as JSON, where text that is not UTF-8 reads `{"hex": …}`.
pub struct Rig {
    /// What the plugins have emitted.
    pub events: Arc<Recorder>,
    /// What they have sent to `@ERROR`.
    pub rejects: Arc<Recorder>,
    pub(crate) dead_letters: Arc<Recorder>,
    pub(crate) handover: Handover,
    pub(crate) folder: TempDir,
    pub(crate) environment: Environment,
    pub(crate) usage: Usage,
    pub(crate) services: Mutex<Vec<Arc<dyn Service>>>,
    pub(crate) meter: Arc<Meter>,
    description: Mutex<Description>,
    registry: Registry,
}

impl Default for Rig {
    fn default() -> Self {
        Self::new()
    }
}

impl Rig {
    /// With the built-in plugins.
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    /// Also with those that `add_plugins` registers, as for [`main_with`](crate::main_with).
    pub fn with(add_plugins: fn(&mut Registry)) -> Self {
        let (folder, mut registry) = (tempfile::tempdir().expect("cannot make a folder"), crate::builtin::registry());
        add_plugins(&mut registry);
        let state_folder = folder.path().join("state");
        let environment = Environment {
            purpose: Purpose::Run,
            disk: Arc::new(RealDisk),
            modes: Modes::default(),
            private_modes: Modes::PRIVATE,
            state_folder,
            resources: Default::default(),
        };
        let (events, rejects, dead_letters, handover, usage, services, description) = Default::default();
        let meter = Meter::new(About::internal("test"), None, Counters::default());
        Self {
            events,
            rejects,
            dead_letters,
            handover,
            folder,
            environment,
            usage,
            services,
            meter,
            description,
            registry,
        }
    }

    /// A folder that goes with the rig. The plugins' stored state is in it too.
    pub fn dir(&self) -> &Path {
        self.folder.path()
    }

    /// The counters of the plugins that the rig has built.
    pub fn counters(&self) -> Counters {
        self.meter.counters.clone()
    }

    /// The warnings that the plugins have given about their sections.
    pub fn warnings(&self) -> Vec<String> {
        self.usage.warnings().iter().map(ToString::to_string).collect()
    }

    /// The services that the plugins have registered. The rig does not start them.
    pub fn services(&self) -> Vec<Arc<dyn Service>> {
        self.services.lock().clone()
    }

    /// Calls [`Service::emit_held`] on each service, and returns whether any of them held events.
    pub async fn emit_held(&self) -> bool {
        join_all(self.services().iter().map(|service| service.emit_held())).await.contains(&true)
    }

    /// Builds a plugin. This is the driver for an input: start it, and wait for [`Self::events`].
    pub fn build<K: Kind>(&self, body: &str) -> Result<K, config::Error> {
        let body = body.replace("{DIR}", &self.dir().to_string_lossy());
        let root = config::parse(&format!("<plugin>\n{body}\n</plugin>\n"), "test.conf")?;
        let section = root.children[0].tracked(&self.usage);
        self.registry.find::<K>(section, None)?.build(&Setup::new(section, self))
    }

    /// The message with which a section is refused.
    #[track_caller]
    pub fn refusal<K: Kind>(&self, body: &str) -> String {
        self.build::<K>(body).err().expect("the section was accepted").to_string()
    }

    /// The events that a parser makes of a text, under whatever tag.
    #[track_caller]
    pub fn parse(&self, body: &str, text: impl AsRef<[u8]>) -> Result<Vec<(EventTime, Json)>, ParseError> {
        let (mut parsed, mut events) = (Parsed::new(TAG.into(), NOW), Vec::new());
        self.build::<Box<dyn Parser>>(body).unwrap().parse(Text::new(text.as_ref()), &mut parsed)?;
        parsed.drain(|_, event| events.push((event.time, to_json(event.record))));
        Ok(events)
    }

    /// The records that a filter passes on, and those that it sends to `@ERROR`, given one batch and then a stop. What it
    /// emits is in [`Self::events`].
    #[track_caller]
    pub fn filter(&self, body: &str, input: &[Json]) -> (Vec<Json>, Vec<Json>) {
        let mut filter = self.build::<Box<dyn Filter>>(body).unwrap();
        let (mut passed, mut rejected) = (Vec::new(), Vec::new());
        for is_stop in [false, true] {
            let mut out = Filtered::new(Receipt::issue(Guarantee::Durable).0, 0);
            if is_stop {
                filter.finish(&mut out)
            } else {
                filter.filter(&TAG.into(), &entries(input), &mut out)
            }
            for (emitter, batch) in out.released {
                match emitter {
                    Some(emitter) => drop(emitter.emit(batch)),
                    None => passed.extend(records(&batch.entries)),
                }
            }
            let untagged_or_passed = if is_stop { &mut rejected } else { &mut passed };
            untagged_or_passed.extend(records(&out.entries));
            rejected.extend(out.rejected.iter().flat_map(|(entries, _)| records(entries)));
        }
        (passed, rejected)
    }

    /// What a formatter makes of some records.
    #[track_caller]
    pub fn format(&self, body: &str, input: &[Json]) -> Result<Vec<u8>, String> {
        formatted(&mut self.build(body).unwrap(), &entries(input))
    }

    /// Starts an output, has it write one chunk of these records, and stops it.
    pub async fn write(&self, body: &str, input: &[Json]) -> Result<(), WriteError> {
        self.write_with_retries(body, input, 0).await
    }

    /// As [`Self::write`], but retries a failed write at once, up to `retries` times, and returns the last result. The
    /// events that the output rejects are in the field `rejects`.
    pub async fn write_with_retries(&self, body: &str, input: &[Json], retries: usize) -> Result<(), WriteError> {
        let Destination::Buffered(mut profile, output) = self.build(body).unwrap() else {
            panic!("the output takes no chunks")
        };
        let entries = entries(input);
        let bytes =
            profile.formatter.as_mut().map_or(Ok(entries.bytes().into()), |formatter| formatted(formatter, &entries));
        output.start().await.unwrap();
        let chunk = chunk(&bytes.unwrap(), input.len());
        let mut result = self.attempt(&*output, &chunk).await;
        for _ in 0..retries {
            if matches!(result, Ok(()) | Err(WriteError::Rejected(_))) {
                break;
            }
            result = self.attempt(&*output, &chunk).await;
        }
        output.stop().await;
        result
    }

    /// One write, as a buffer makes it.
    pub(crate) async fn attempt(&self, output: &dyn Output, chunk: &Chunk) -> Result<(), WriteError> {
        let result = output.write(chunk).await;
        result.and(chunk.emit_rejected(&(self.rejects.clone() as Emitter)).await)
    }

    #[cfg(test)]
    pub(crate) fn writer(&self, body: &str) -> Box<dyn Output> {
        let Destination::Buffered(_, output) = self.build(body).unwrap() else { panic!("the output takes no chunks") };
        output
    }
}

pub(super) fn formatted(formatter: &mut Box<dyn Formatter>, entries: &Entries) -> Result<Vec<u8>, String> {
    let mut out = Vec::new();
    formatter.begin_batch();
    entries.iter().try_for_each(|event| formatter.format(TAG, event, &mut out)).map(|()| out)
}

impl Host for Rig {
    fn registry(&self) -> &Registry {
        &self.registry
    }

    fn environment(&self) -> &Environment {
        &self.environment
    }

    fn identity(&self) -> &str {
        "test"
    }

    fn meter(&self) -> Arc<Meter> {
        self.meter.clone()
    }

    fn description(&self) -> &Mutex<Description> {
        &self.description
    }

    fn router(&self, _: Option<&str>) -> Option<Emitter> {
        Some(self.events.clone())
    }

    fn rejects(&self) -> Emitter {
        self.rejects.clone()
    }

    fn has_error_label(&self) -> bool {
        true
    }

    fn dead_letters(&self, _: &'static str) -> Emitter {
        self.dead_letters.clone()
    }

    fn handover(&self) -> &Handover {
        &self.handover
    }

    fn output(&self, _: SectionReader<'_>) -> Result<Emitter, config::Error> {
        Ok(self.events.clone())
    }

    fn add_service(&self, service: Arc<dyn Service>) {
        self.services.lock().push(service);
    }

    fn chunking(&self, section: SectionReader<'_>, profile: &Profile) -> Result<Chunking, config::Error> {
        crate::pipeline::buffer::BufferSection::read(section)?.chunking(profile)
    }
}
