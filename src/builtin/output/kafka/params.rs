//! The parameters of the `kafka2` output.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;
use tokio::sync::Mutex;

use super::Kafka;
use super::message::{Composer, Field};
use super::partition::Hash;
use super::producer::DeliveryReports;
use super::window::Limits;
use super::writer::{Policy, Topics, Writer};
use crate::config::{self, Pairs, Seconds, Secret, Section, Size, same_name};
use crate::event::Accessor;
use crate::net::kafka::{self, Properties};
use crate::plugin::{Destination, Formatter, Plugin, Profile, Setup};
use crate::text::Regex;

const DEFAULT_TIMEOUT: Seconds = Seconds::new(30);
/// The most that librdkafka takes. The broker's own limit is on the compressed batch, so only the broker can apply it.
const MAX_MESSAGE_BYTES: u64 = 1_000_000_000;
/// The gem's parameters for mechanisms that this output does not have.
const IGNORED: [&str; 10] = [
    "rdkafka_buffering_max_ms",
    "share_producer",
    "max_enqueue_retries",
    "enqueue_retry_backoff",
    "ignore_exceptions",
    "exception_backup",
    "unrecoverable_error_codes",
    "kafka_agg_max_bytes",
    "kafka_agg_max_messages",
    "max_buffer_size",
];

/// Sends each event to Kafka as a message. Takes the parameters of `kafka_client`, an `<inject>`, and a `<format>`, by
/// default `json`. The default chunk keys are `topic` and `tag`. `docs/kafka.md` is the guide.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// The topic, with placeholders for the chunk keys. Without it, the topic is the field `topic_key` if that is a
    /// chunk key, or else `default_topic`, or else the tag.
    pub(super) topic: Option<String>,
    /// The field that names the topic.
    #[default("topic")]
    topic_key: String,
    /// The topic for events that do not specify one.
    default_topic: Option<String>,
    /// Send to `default_topic` if a topic does not exist.
    use_default_for_unknown_topic: bool,
    /// Send to `default_topic` if a partition does not exist. Otherwise the event goes to `@ERROR`.
    use_default_for_unknown_partition_error: bool,
    /// The field that holds the message's key.
    #[default("message_key")]
    message_key_key: String,
    /// The key of a message without that field.
    default_message_key: Option<String>,
    /// The field whose hash chooses the partition, instead of the message key. `rdkafka2` has none by default.
    #[default("partition_key")]
    partition_key_key: String,
    /// What is hashed for an event without that field.
    default_partition_key: Option<String>,
    /// The field that holds the partition's number.
    #[default("partition")]
    partition_key: String,
    /// The partition of an event without that field.
    default_partition: Option<i32>,
    /// The hash that chooses a partition. Java's clients use `murmur2`.
    #[default(Hash::Crc32)]
    partitioner_hash_function: Hash,
    /// Leave the topic's field out of the message.
    exclude_topic_key: bool,
    /// Leave the key's field out.
    exclude_message_key: bool,
    /// Leave the field of `partition_key_key` out.
    exclude_partition_key: bool,
    /// Leave the partition's field out.
    exclude_partition: bool,
    /// Further fields to leave out: names, or paths such as `$.user.password`.
    exclude_fields: Vec<Accessor>,
    /// Format only this part of the record.
    record_key: Option<Accessor>,
    /// Headers for every message.
    headers: Option<Secret<Pairs<String>>>,
    /// Headers, each with the path of the field that holds its value.
    headers_from_record: Pairs<Accessor>,
    /// Use the event's time as the message's timestamp, instead of the time of sending.
    use_event_time: bool,
    /// How batches of messages are compressed. An empty value means `none`.
    #[default(Codec::None)]
    compression_codec: Codec,
    /// How many replicas must have a message: -1 for all that are in sync. With 0 no broker answers, and messages can
    /// be lost.
    #[default(-1)]
    required_acks: i16,
    /// How long a broker waits for those replicas.
    ack_timeout: Option<Seconds>,
    /// How often a request is retried before the buffer's retry takes over.
    #[default(2)]
    max_send_retries: u32,
    /// Have the brokers discard the duplicates that such a retry would cause.
    idempotent: bool,
    /// An event whose message is larger goes to `@ERROR`. An empty value means no limit.
    max_send_limit_bytes: Option<Size>,
    /// An event that a broker refuses goes to `@ERROR` without a retry. Writes that fail in an outage are still
    /// retried.
    discard_kafka_delivery_failed: bool,
    /// Like `discard_kafka_delivery_failed`, but only for errors that match this regex.
    discard_kafka_delivery_failed_regex: Option<Regex>,
    /// How long a message may go unacknowledged before the write fails.
    #[default(DEFAULT_TIMEOUT)]
    rdkafka_delivery_handle_poll_timeout: Seconds,
    /// librdkafka's `queue.buffering.max.messages`.
    rdkafka_buffering_max_messages: Option<u32>,
    /// The largest message or batch, before compression. Without it, the broker decides whether a message is too large.
    rdkafka_message_max_bytes: Option<Size>,
    /// librdkafka's `batch.num.messages`.
    rdkafka_message_max_num: Option<u32>,
}

#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "kafka2";
    const ALIASES: &'static [&'static str] = &["rdkafka2"];
    const UNSET_IF_EMPTY: &'static [&'static str] =
        &["topic", "default_topic", "compression_codec", "ack_timeout", "max_send_limit_bytes"];

    fn build(mut self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let section = setup.section();
        let profile = Profile { chunk_keys: &["topic", "tag"], ..Profile::default() };
        let chunking = setup.chunking(&profile)?;
        let is_by_field = chunking.by_fields.iter().any(|field| field.source() == self.topic_key);
        let topics = match &self.topic {
            Some(topic) => Topics::Template(setup.template("topic", topic, &profile)?),
            None if is_by_field => Topics::ChunkKey(self.topic_key.clone()),
            None => Topics::Default,
        };
        if matches!(topics, Topics::Default) && self.default_topic.is_none() && !chunking.by_tag {
            return Err(section
                .error("nothing names a topic")
                .with_help("set `default_topic`, or make `tag` a chunk key"));
        }
        if kafka::is_rdkafka(section) && !section.has("partition_key_key") {
            // The gem's `rdkafka2` has no such field.
            self.partition_key_key.clear();
        }
        if matches!(topics, Topics::Default) && section.has("topic_key") {
            let warning = section.error_at("topic_key", "`topic_key` names no topic, since it is not a chunk key");
            setup.warn(warning.with_help(format!("write `<buffer {},tag>`", self.topic_key)));
        }
        self.destination(setup, profile, topics, setup.child_or_empty("format"), "fluentd")
    }
}

/// As in the gem, JSON and LTSV messages end without a newline. With `rdkafka` and `rdkafka2`, all formats do.
fn formatter(setup: &Setup<'_>, mut format: Section) -> Result<Box<dyn Formatter>, config::Error> {
    let is_named = |name| format.written_type().is_none_or(|written| same_name(written, name));
    if (is_named("json") || is_named("ltsv") || kafka::is_rdkafka(setup.section())) && !format.has("add_newline") {
        format.set("add_newline", "false");
    }
    setup.plugin_of(&format, Some("json"))
}

impl Params {
    pub(super) fn destination(
        self,
        setup: &Setup<'_>,
        profile: Profile,
        topics: Topics,
        format: Section,
        client_id: &str,
    ) -> Result<Destination, config::Error> {
        let section = setup.section();
        let is_json = format.written_type().is_none_or(|written| same_name(written, "json"));
        let formatter = formatter(setup, format)?;
        section.ignore(&IGNORED);
        for (key, name) in [("topic", &self.topic), ("default_topic", &self.default_topic)] {
            let has_placeholders = |name: &str| key == "topic" && name.contains(['$', '%']);
            if name.as_ref().is_some_and(|name| !has_placeholders(name) && !kafka::is_topic_name(name.as_bytes())) {
                return Err(section.error_at(key, kafka::TOPIC_NAMES));
            }
        }
        if (self.use_default_for_unknown_topic || self.use_default_for_unknown_partition_error)
            && self.default_topic.is_none()
        {
            return Err(section.error("`use_default_for_unknown_…` needs a `default_topic`"));
        }
        if self.idempotent && self.required_acks != -1 {
            return Err(section.error_at("idempotent", "`idempotent` needs `required_acks -1`"));
        }
        let mut properties = Properties::read(section, client_id, |properties| self.set_properties(properties))?;
        let limits = Limits::impose(&mut properties, DEFAULT_TIMEOUT.0);
        let composer = Composer::new(
            [
                Field::new(self.topic_key, self.exclude_topic_key, None),
                Field::new(self.message_key_key, self.exclude_message_key, self.default_message_key),
                Field::new(self.partition_key_key, self.exclude_partition_key, self.default_partition_key),
                Field::new(self.partition_key, self.exclude_partition, self.default_partition.map(|n| n.to_string())),
            ],
            (self.headers.map(|headers| headers.expose().0.clone()).unwrap_or_default(), self.headers_from_record.0),
            (self.exclude_fields, self.record_key),
            (formatter, is_json),
        );
        let policy = Policy {
            topics,
            default_topic: self.default_topic,
            replaces_unknown_topic: self.use_default_for_unknown_topic,
            replaces_unknown_partition: self.use_default_for_unknown_partition_error,
            hash: self.partitioner_hash_function,
            uses_event_time: self.use_event_time,
            max_bytes: self.max_send_limit_bytes.map_or(usize::MAX, |size| size.0 as usize),
            discards_all: self.discard_kafka_delivery_failed,
            discards: self.discard_kafka_delivery_failed_regex,
        };
        let reports = Arc::new(DeliveryReports::new());
        let writer = Arc::new(Mutex::new(Writer::new(properties, limits, reports.clone(), composer, policy)));
        let profile = Profile { is_a_stream: true, keeps_order: true, ..profile };
        Ok(Destination::Buffered(profile, Box::new(Kafka { writer, reports })))
    }

    fn set_properties(&self, properties: &mut Properties) {
        properties.set("compression.codec", ["none", "gzip", "snappy", "lz4", "zstd"][self.compression_codec as usize]);
        properties.set("partitioner", self.partitioner_hash_function.in_librdkafka());
        properties.set("request.required.acks", self.required_acks);
        properties.set("message.send.max.retries", self.max_send_retries.max(self.idempotent.into()));
        properties.set("enable.idempotence", self.idempotent);
        // The default follows `queue.buffering.max.ms`, and would keep messages without a key on one partition.
        properties.set("sticky.partitioning.linger.ms", 10);
        // Otherwise a topic that does not exist would look like a timeout, and a new topic go unnoticed for minutes.
        properties.set("topic.metadata.propagation.max.ms", 3000);
        properties.set("topic.metadata.refresh.interval.ms", 30_000);
        properties.set("reconnect.backoff.max.ms", 2000);
        properties.set_millis("message.timeout.ms", Some(self.rdkafka_delivery_handle_poll_timeout));
        properties.set_millis("request.timeout.ms", self.ack_timeout);
        properties.set_if("queue.buffering.max.messages", self.rdkafka_buffering_max_messages);
        properties.set("message.max.bytes", self.rdkafka_message_max_bytes.map_or(MAX_MESSAGE_BYTES, |size| size.0));
        properties.set_if("batch.num.messages", self.rdkafka_message_max_num);
    }
}
