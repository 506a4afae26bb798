//! The `kafka` input: the configuration names the partitions, and the state folder keeps their offsets.

use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::lanes::Consumer;
use super::runner::Membership;
use crate::config;
use crate::metrics::warn_throttled;
use crate::net::kafka;
use crate::plugin::{Input, Plugin, Setup, StartError, StoredState};

/// Between two saves, and between two tries to reach a broker.
const INTERVAL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(2);
const END: i64 = -1;
const BEGINNING: i64 = -2;

/// Reads fixed partitions, without a group. Takes the parameters of `kafka_client` and `kafka_source`. After a restart it
/// goes on where it was, unless its `offset` or its cluster has been changed.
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
#[derive(Default, Deserialize, Serialize)]
struct Saved {
    version: u32,
    /// The id of the cluster, in which alone the offsets mean anything.
    cluster: Option<String>,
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
        let fixed = Fixed {
            waiting: starts.clone(),
            starts,
            state: setup.stored_state("offsets"),
            saved: Saved::default(),
            is_dirty: false,
            next_turn: Instant::now(),
        };
        super::input(setup, properties, fixed)
    }
}

struct Fixed {
    starts: Vec<Start>,
    /// Those that are not being read yet.
    waiting: Vec<Start>,
    state: StoredState,
    saved: Saved,
    is_dirty: bool,
    next_turn: Instant,
}

impl Fixed {
    fn assign_waiting(&mut self, consumer: &Consumer) -> KafkaResult<()> {
        consumer.fetch_metadata(Some(&self.waiting[0].topic), PATIENCE)?;
        let cluster = consumer.client().fetch_cluster_id(PATIENCE);
        if cluster.is_some()
            && self.saved.cluster != cluster
            && std::mem::replace(&mut self.saved.cluster, cluster).is_some()
        {
            tracing::warn!("the saved offsets are those of another cluster, so reading starts at the configured ones");
            self.saved.positions.clear();
        }
        while let Some(start) = self.waiting.last() {
            let (position, partition, mut list) =
                (self.position(start, consumer)?, start.partition.into(), TopicPartitionList::new());
            list.add_partition_offset(&start.topic, partition, position.map_or(Offset::Beginning, Offset::Offset))?;
            consumer.context().open(&start.topic, partition, position);
            consumer.incremental_assign(&list)?;
            self.waiting.pop();
        }
        Ok(())
    }

    /// `None` is the beginning. The end is looked up and saved, or what comes during a restart would be passed over.
    fn position(&self, start: &Start, consumer: &Consumer) -> KafkaResult<Option<i64>> {
        use RDKafkaErrorCode::{UnknownPartition, UnknownTopic, UnknownTopicOrPartition};
        match (self.saved_position(start), start.offset) {
            (Some(saved), _) => Ok(Some(saved)),
            (None, BEGINNING) => Ok(None),
            (None, END) => match consumer.fetch_watermarks(&start.topic, start.partition.into(), PATIENCE) {
                Err(error)
                    if matches!(
                        error.rdkafka_error_code(),
                        Some(UnknownPartition | UnknownTopic | UnknownTopicOrPartition)
                    ) =>
                {
                    Ok(Some(0))
                }
                ends => ends.map(|(_, end)| Some(end)),
            },
            (None, offset) => Ok(Some(offset)),
        }
    }

    fn saved_position(&self, start: &Start) -> Option<i64> {
        self.saved.positions.iter().find(|(known, _)| known == start).map(|&(_, position)| position)
    }

    fn save(&self, consumer: &Consumer) -> std::io::Result<()> {
        let position = |start: &Start| {
            consumer.context().position(&start.topic, start.partition.into()).or(self.saved_position(start))
        };
        let positions = self.starts.iter().filter_map(|start| Some((start.clone(), position(start)?))).collect();
        self.state.save(&serde_json::to_vec(&Saved { version: 1, cluster: self.saved.cluster.clone(), positions })?)
    }
}

impl Membership for Fixed {
    fn begin(&mut self, _: &Consumer) -> Result<(), StartError> {
        let saved =
            self.state.load().and_then(|bytes| Ok(bytes.map(|bytes| serde_json::from_slice(&bytes)).transpose()?));
        self.saved = saved.map_err(|error| StartError::cannot("read the saved offsets", error))?.unwrap_or_default();
        Ok(())
    }

    fn tend(&mut self, consumer: &Consumer, has_moved: bool, is_final: bool) {
        self.is_dirty |= has_moved;
        if !is_final && Instant::now() < self.next_turn {
            return;
        }
        if self.is_dirty {
            let saved = self.save(consumer);
            self.is_dirty = saved.is_err();
            if let Err(error) = saved {
                warn_throttled!((); %error, "cannot save Kafka's offsets, so a restart may repeat or pass over messages");
            }
        }
        if !is_final
            && !self.waiting.is_empty()
            && let Err(error) = self.assign_waiting(consumer)
        {
            consumer.context().complaints.note(&error, &format!("cannot find the partitions: {error}"));
        }
        self.next_turn = Instant::now() + INTERVAL;
    }
}
