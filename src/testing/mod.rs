//! Drivers that build one plugin from the text of its section and run it without an engine.

pub mod fuzz;
#[cfg(feature = "kafka")]
pub mod kafka;
mod recorder;
mod simulation;
pub mod web;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value as Json;
use tempfile::TempDir;

pub use recorder::Recorder;

use crate::config::{self, Section};
use crate::disk::{Modes, RealDisk};
use crate::event::{Block, Entries, EventTime, Guarantee, Receipt, Record, Text};
use crate::plugin::{
    Chunk, ChunkId, ChunkKey, Chunking, Compression, Destination, Emitter, Environment, Filter, Filtered, Formatter,
    Host, Kind, Output, ParseError, Parsed, Parser, Profile, Registry, Service, Setup,
};

/// The tag and the present moment, as the drivers give them to a plugin.
pub const TAG: &str = "test.tag";
pub const NOW: EventTime = EventTime::new(1_750_000_000, 123_456_789);

/// A host whose every route ends in a recorder.
pub struct Rig {
    pub folder: TempDir,
    pub events: Arc<Recorder>,
    pub rejects: Arc<Recorder>,
    pub environment: Environment,
    pub warnings: Mutex<Vec<String>>,
    pub services: Mutex<Vec<Arc<dyn Service>>>,
    registry: Registry,
}

impl Rig {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let state_folder = folder.path().join("state");
        let environment = Environment {
            purpose: crate::plugin::Purpose::Run,
            disk: Arc::new(RealDisk),
            modes: Modes::default(),
            state_folder,
        };
        let registry = crate::engine::builtins::registry();
        Self {
            folder,
            events: Arc::default(),
            rejects: Arc::default(),
            environment,
            warnings: Mutex::default(),
            services: Mutex::default(),
            registry,
        }
    }

    /// Builds the plugin whose section has this body. `{DIR}` stands for the rig's folder.
    pub fn build<K: Kind>(&self, body: &str) -> Result<K, config::Error> {
        let body = body.replace("{DIR}", &self.folder.path().to_string_lossy());
        let root = config::parse(&format!("<plugin>\n{body}\n</plugin>\n"), "test.conf")?;
        let section = &root.children[0];
        self.registry.find::<K>(section, None)?.build(&Setup { section, host: self })
    }

    /// The message with which a section is refused.
    pub fn refusal<K: Kind>(&self, body: &str) -> String {
        self.build::<K>(body).err().expect("the section was accepted").to_string()
    }

    /// Builds an output that writes chunks.
    pub fn writer(&self, body: &str) -> Box<dyn Output> {
        match self.build(body).unwrap() {
            Destination::Buffered(_, output) => output,
            Destination::Direct(_) => panic!("the output takes no chunks"),
        }
    }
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

    fn router(&self, _: Option<&str>) -> Option<Emitter> {
        Some(self.events.clone())
    }

    fn rejects(&self) -> Emitter {
        self.rejects.clone()
    }

    fn set_aside(&self) -> Emitter {
        self.rejects.clone()
    }

    fn output(&self, _: &Section) -> Result<Emitter, config::Error> {
        Ok(self.events.clone())
    }

    fn add_service(&self, service: Arc<dyn Service>) {
        self.services.lock().push(service);
    }

    fn warn(&self, warning: config::Error) {
        self.warnings.lock().push(warning.to_string());
    }

    fn chunking(&self, section: &Section, profile: &Profile) -> Result<Chunking, config::Error> {
        Ok(crate::buffer::Settings::read(section, profile, Modes::default())?.chunking)
    }
}

/// Records as entries of the time `NOW`.
pub fn entries(records: &[Json]) -> Entries {
    let mut entries = Entries::default();
    for record in records {
        entries.push(NOW, |out| rmp_serde::encode::write(out, record).unwrap());
    }
    entries
}

/// A record as JSON. Bytes that are not UTF-8 read `{"hex": …}`.
pub fn to_json(record: Record<'_>) -> Json {
    fn convert(value: rmpv::Value) -> Json {
        let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        match value {
            rmpv::Value::Binary(bytes) => serde_json::json!({"hex": hex(&bytes)}),
            rmpv::Value::Array(items) => items.into_iter().map(convert).collect(),
            rmpv::Value::Map(fields) => {
                let name = |key: &rmpv::Value| key.as_str().map_or_else(|| key.to_string(), str::to_owned);
                fields.into_iter().map(|(key, value)| (name(&key), convert(value))).collect()
            }
            scalar => rmp_serde::from_slice(&encoded(&scalar)).unwrap(),
        }
    }
    fn encoded(value: &rmpv::Value) -> Vec<u8> {
        let mut bytes = Vec::new();
        rmpv::encode::write_value(&mut bytes, value).unwrap();
        bytes
    }
    convert(rmpv::decode::read_value(&mut record.raw().bytes()).unwrap())
}

/// The records of some entries as JSON.
pub fn records(entries: &Entries) -> Vec<Json> {
    entries.iter().map(|event| to_json(event.record)).collect()
}

/// The events that a `<parse>` section makes of a text.
pub fn parse(body: &str, text: impl AsRef<[u8]>) -> Result<Vec<(EventTime, Json)>, ParseError> {
    let mut parsed = Parsed::new(TAG.into(), NOW, 0);
    Rig::new().build::<Box<dyn Parser>>(body).unwrap().parse(Text::new(text.as_ref()), &mut parsed)?;
    Ok(parsed.entries.iter().map(|event| (event.time, to_json(event.record))).collect())
}

/// What a `<format>` section makes of some events.
pub fn format(body: &str, entries: &Entries) -> Result<Vec<u8>, String> {
    let (mut formatter, mut out) = (Rig::new().build::<Box<dyn Formatter>>(body).unwrap(), Vec::new());
    entries.iter().try_for_each(|event| formatter.format(TAG, event, &mut out))?;
    Ok(out)
}

/// The records that a `<filter>` section passes on, and those that it sends to `@ERROR`.
pub fn filter(body: &str, input: &[Json]) -> (Vec<Json>, Vec<Json>) {
    let mut out = Filtered::new(Receipt::issue(Guarantee::Durable).0, 0);
    Rig::new().build::<Box<dyn Filter>>(body).unwrap().filter(&TAG.into(), &entries(input), &mut out);
    (records(&out.entries), out.rejected.map(|(entries, _)| records(&entries)).unwrap_or_default())
}

/// A chunk of these records, as `chunk` makes one.
pub fn chunk_of(records: &[Json]) -> Chunk {
    chunk(entries(records).bytes(), records.len())
}

/// Waits for `condition`, and fails the test if it never comes true.
pub async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// A chunk in memory under the tag `TAG`, of `count` events.
pub fn chunk(bytes: &[u8], count: usize) -> Chunk {
    Chunk {
        id: ChunkId::new(std::time::SystemTime::now()),
        key: ChunkKey { tag: Some(TAG.into()), ..ChunkKey::default() },
        count,
        compression: Compression::Text,
        notebook: Arc::new(Mutex::new(None)),
        saved: None,
        unsaved: vec![Arc::new(Block::copy_of(bytes))],
    }
}
