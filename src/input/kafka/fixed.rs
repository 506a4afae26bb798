//! The `kafka` input: the configuration names the partitions, and the state folder keeps their offsets.

use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::{Offset, TopicPartitionList};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Consumer, Membership};
use crate::config;
use crate::kafka;
use crate::metrics::warn_throttled;
use crate::plugin::{Input, Plugin, Setup, StartError, StoredState};

const SAVE_INTERVAL: Duration = Duration::from_secs(1);
const END: i64 = -1;
const BEGINNING: i64 = -2;

/// Reads fixed partitions, without a group. Takes the parameters of `kafka_client` and `kafka_source`. After a restart it
/// goes on where it was, unless its `offset` has been changed.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// Topics, of each of which `partition` is read.
    #[serde(default)]
    topics: Vec<String>,
    /// The partition of those topics.
    #[serde(default)]
    partition: u16,
    /// Where to start in them: an offset, -1 for the end or -2 for the beginning.
    #[serde(default = "end")]
    offset: i64,
    /// In place of `topics`, one section for each partition.
    #[serde(default)]
    topic: Vec<Start>,
    /// In place of `brokers`, the one broker's host.
    host: Option<String>,
    /// In place of `brokers`, the one broker's port.
    port: Option<u16>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
struct Start {
    /// The topic's name.
    topic: String,
    /// The partition's number.
    #[serde(default)]
    partition: u16,
    /// Where to start in it.
    #[serde(default = "end")]
    offset: i64,
}

fn end() -> i64 {
    END
}

/// The file `plugins/IDENTITY.offsets` in the state folder, as JSON.
#[derive(Deserialize, Serialize)]
struct Saved {
    version: u32,
    /// Each partition as it was configured, and its first message that is not safe.
    positions: Vec<(Start, i64)>,
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "kafka";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let Self { topics, partition, offset, topic: sections, host, port } = self;
        let listed = Vec::from_iter(topics.into_iter().map(|topic| Start { topic, partition, offset }));
        let mut starts = if listed.is_empty() { sections } else { listed };
        starts.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        starts.dedup_by(|a, b| (&a.topic, a.partition) == (&b.topic, b.partition));
        if starts.is_empty() {
            return Err(setup.section.error("this input needs `topics` or a <topic> section"));
        }
        if let Some(Start { topic, .. }) = starts.iter().find(|start| !kafka::is_topic_name(start.topic.as_bytes())) {
            return Err(setup.section.error_at("topics", format!("`{topic}` is no topic: {}", kafka::TOPIC_NAMES)));
        }
        if starts.iter().any(|start| start.offset < BEGINNING) {
            return Err(setup.section.error_at("offset", "an `offset` is -2, -1, or that of a message"));
        }
        let mut properties = super::properties(setup, |properties| {
            if host.is_some() || port.is_some() {
                let broker = format!("{}:{}", host.as_deref().unwrap_or("localhost"), port.unwrap_or(9092));
                properties.set("bootstrap.servers", broker);
            }
            // librdkafka assigns nothing without the name of a group, though it neither joins that nor commits to it.
            properties.set("group.id", "tailfwd");
            properties.set("auto.offset.reset", "earliest");
        })?;
        properties.set("enable.auto.commit", false);
        let fixed = Fixed { starts, state: setup.stored_state("offsets"), is_dirty: false, next_save: Instant::now() };
        super::input(setup, properties, fixed)
    }
}

struct Fixed {
    starts: Vec<Start>,
    state: StoredState,
    is_dirty: bool,
    next_save: Instant,
}

impl Fixed {
    fn load(&self) -> std::io::Result<Vec<(Start, i64)>> {
        let saved = self.state.load()?.map(|bytes| serde_json::from_slice::<Saved>(&bytes)).transpose()?;
        Ok(saved.map(|saved| saved.positions).unwrap_or_default())
    }

    fn save(&self, consumer: &Consumer) -> std::io::Result<()> {
        let position = |start: &Start| consumer.context().position(&start.topic, start.partition.into());
        let positions = self.starts.iter().filter_map(|start| Some((start.clone(), position(start)?))).collect();
        self.state.save(&serde_json::to_vec(&Saved { version: 1, positions })?)
    }
}

impl Membership for Fixed {
    fn begin(&mut self, consumer: &Consumer) -> Result<(), StartError> {
        let saved = self.load().map_err(|error| StartError::cannot("read the saved offsets", error))?;
        let mut partitions = TopicPartitionList::new();
        let assigned = self.starts.iter().try_for_each(|start| {
            let position = saved.iter().find(|(known, _)| known == start).map(|&(_, position)| position);
            consumer.context().open(&start.topic, start.partition.into(), position);
            let offset = Offset::from_raw(position.unwrap_or(start.offset));
            partitions.add_partition_offset(&start.topic, start.partition.into(), offset)
        });
        assigned
            .and_then(|()| consumer.assign(&partitions))
            .map_err(|error| StartError::cannot("read the partitions", error))
    }

    fn tend(&mut self, consumer: &Consumer, has_moved: bool, is_final: bool) {
        self.is_dirty |= has_moved;
        if self.is_dirty && (is_final || Instant::now() >= self.next_save) {
            let saved = self.save(consumer);
            (self.is_dirty, self.next_save) = (saved.is_err(), Instant::now() + SAVE_INTERVAL);
            if let Err(error) = saved {
                warn_throttled!((); %error, "cannot save Kafka's offsets, so a restart may repeat or pass over messages");
            }
        }
    }
}
