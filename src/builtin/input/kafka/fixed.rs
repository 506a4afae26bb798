//! The `kafka` input: the configuration names the partitions, and the state folder keeps their offsets.

use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::partitions::Consumer;
use super::runner::Assignment;
use crate::config;
use crate::metrics::warn_throttled;
use crate::net::kafka;
use crate::plugin::{Input, Plugin, Setup, StartError, StoredState};

/// The time between two saves, and between two attempts to reach a broker.
const INTERVAL: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const END: i64 = -1;
const BEGINNING: i64 = -2;

/// Reads fixed partitions, without a consumer group. Takes the parameters of `kafka_client` and `kafka_source`. After a
/// restart it continues from its saved offsets, unless its `offset` or its cluster has changed.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The topics to read. From each, the partition `partition` is read.
    #[serde(default)]
    topics: Vec<String>,
    /// The partition of those topics.
    #[serde(default)]
    partition: u16,
    /// Where to start reading: an offset, -1 for the end or -2 for the beginning.
    #[serde(default = "end")]
    offset: i64,
    /// Instead of `topics`, one section for each partition.
    #[serde(default)]
    topic: Vec<Partition>,
    /// Instead of `brokers`, the one broker's host.
    host: Option<String>,
    /// Instead of `brokers`, the one broker's port.
    port: Option<u16>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
struct Partition {
    /// The topic's name.
    topic: String,
    /// The partition's number.
    #[serde(default)]
    partition: u16,
    /// Where to start reading: an offset, -1 for the end or -2 for the beginning.
    #[serde(default = "end")]
    offset: i64,
}

fn end() -> i64 {
    END
}

/// The file `plugins/IDENTITY.offsets` in the state folder, as JSON.
#[derive(Default, Deserialize, Serialize)]
struct OffsetsFile {
    version: u32,
    /// The id of the cluster that the offsets belong to.
    cluster: Option<String>,
    /// Each partition as it was configured, with the offset of its first unsettled message.
    positions: Vec<(Partition, i64)>,
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "kafka";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let Self { topics, partition, offset, topic: sections, host, port } = self;
        let listed = Vec::from_iter(topics.into_iter().map(|topic| Partition { topic, partition, offset }));
        let mut starts = if listed.is_empty() { sections } else { listed };
        starts.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        starts.dedup_by(|a, b| (&a.topic, a.partition) == (&b.topic, b.partition));
        if starts.is_empty() {
            return Err(setup.section().error("this input needs `topics` or a <topic> section"));
        }
        if let Some(start) = starts.iter().find(|start| !kafka::is_topic_name(start.topic.as_bytes())) {
            let message = format!("`{}` is not a valid topic: {}", start.topic, kafka::TOPIC_NAMES);
            return Err(setup.error_at("topics", message));
        }
        if starts.iter().any(|start| start.offset < BEGINNING) {
            return Err(setup.error_at("offset", "`offset` must be -2, -1 or a message's offset"));
        }
        let mut properties = super::properties(setup, |properties| {
            if host.is_some() || port.is_some() {
                let broker = format!("{}:{}", host.as_deref().unwrap_or("localhost"), port.unwrap_or(9092));
                properties.set("bootstrap.servers", broker);
            }
            // librdkafka needs a group name to assign partitions, though it neither joins that group nor commits.
            properties.set("group.id", "tailfwd");
            properties.set("auto.offset.reset", "earliest");
        })?;
        properties.set("enable.auto.commit", false);
        let fixed = Fixed {
            waiting: starts.clone(),
            starts,
            state: setup.stored_state("offsets"),
            saved: OffsetsFile::default(),
            is_dirty: false,
            next_attempt: Instant::now(),
        };
        super::input(setup, properties, fixed)
    }
}

struct Fixed {
    starts: Vec<Partition>,
    /// The partitions that are not assigned to the consumer yet.
    waiting: Vec<Partition>,
    state: StoredState,
    saved: OffsetsFile,
    is_dirty: bool,
    next_attempt: Instant,
}

impl Fixed {
    fn assign_waiting(&mut self, consumer: &Consumer) -> KafkaResult<()> {
        consumer.fetch_metadata(Some(&self.waiting[0].topic), REQUEST_TIMEOUT)?;
        let cluster = consumer.client().fetch_cluster_id(REQUEST_TIMEOUT);
        if cluster.is_some()
            && self.saved.cluster != cluster
            && std::mem::replace(&mut self.saved.cluster, cluster).is_some()
        {
            tracing::warn!("the saved offsets belong to another cluster, so reading starts at the configured offsets");
            self.saved.positions.clear();
        }
        while let Some(start) = self.waiting.last() {
            let position = self.position(start, consumer)?;
            let partition = start.partition.into();
            let mut list = TopicPartitionList::new();
            list.add_partition_offset(&start.topic, partition, position.map_or(Offset::Beginning, Offset::Offset))?;
            consumer.context().open(&start.topic, partition, position);
            consumer.incremental_assign(&list)?;
            self.waiting.pop();
        }
        Ok(())
    }

    /// Returns the offset to start at, or `None` for the beginning. The end is resolved to an offset and saved, so that
    /// a restart skips no messages.
    fn position(&self, start: &Partition, consumer: &Consumer) -> KafkaResult<Option<i64>> {
        use RDKafkaErrorCode::{UnknownPartition, UnknownTopic, UnknownTopicOrPartition};
        match (self.saved_position(start), start.offset) {
            (Some(saved), _) => Ok(Some(saved)),
            (None, BEGINNING) => Ok(None),
            (None, END) => match consumer.fetch_watermarks(&start.topic, start.partition.into(), REQUEST_TIMEOUT) {
                Ok((_, end)) => Ok(Some(end)),
                Err(error) => match error.rdkafka_error_code() {
                    Some(UnknownPartition | UnknownTopic | UnknownTopicOrPartition) => Ok(Some(0)),
                    _ => Err(error),
                },
            },
            (None, offset) => Ok(Some(offset)),
        }
    }

    fn saved_position(&self, start: &Partition) -> Option<i64> {
        self.saved.positions.iter().find(|(known, _)| known == start).map(|&(_, position)| position)
    }

    fn save(&self, consumer: &Consumer) -> std::io::Result<()> {
        let position = |start: &Partition| {
            consumer.context().position(&start.topic, start.partition.into()).or(self.saved_position(start))
        };
        let positions = self.starts.iter().filter_map(|start| Some((start.clone(), position(start)?))).collect();
        let file = OffsetsFile { version: 1, cluster: self.saved.cluster.clone(), positions };
        self.state.save(&serde_json::to_vec(&file)?)
    }
}

impl Assignment for Fixed {
    fn begin(&mut self, _: &Consumer) -> Result<(), StartError> {
        let saved =
            self.state.load().and_then(|bytes| Ok(bytes.map(|bytes| serde_json::from_slice(&bytes)).transpose()?));
        self.saved = saved.map_err(|error| StartError::cannot("read the saved offsets", error))?.unwrap_or_default();
        Ok(())
    }

    fn maintain(&mut self, consumer: &Consumer, has_moved: bool, is_final: bool) {
        self.is_dirty |= has_moved;
        if !is_final && Instant::now() < self.next_attempt {
            return;
        }
        if self.is_dirty {
            let saved = self.save(consumer);
            self.is_dirty = saved.is_err();
            if let Err(error) = saved {
                warn_throttled!((); %error, "cannot save Kafka's offsets, so a restart may duplicate or skip messages");
            }
        }
        if !is_final
            && !self.waiting.is_empty()
            && let Err(error) = self.assign_waiting(consumer)
        {
            consumer.context().error_log.record(&error, &format!("cannot find the partitions: {error}"));
        }
        self.next_attempt = Instant::now() + INTERVAL;
    }
}
