//! The parameters that both Kafka inputs take.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::config::{Seconds, Size};

/// How the Kafka inputs turn a message into events. These parameters go into the plugin's own section, as does a
/// `<parse>` or a `format`: `json`, which is the default, `text`, `ltsv`, `msgpack` or any other parser.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// The field for a message under `format text`.
    #[default("message")]
    pub message_key: String,
    /// Where the tag comes from.
    #[default(TagSource::Topic)]
    pub tag_source: TagSource,
    /// The field that holds the tag, under `tag_source record`.
    #[default("tag")]
    pub record_tag_key: String,
    /// A prefix for the tag. A dot separates the two.
    pub add_prefix: Option<String>,
    /// A suffix for the tag. A dot separates the two.
    pub add_suffix: Option<String>,
    /// Where the event's time comes from. The default is `now`, or the time that a `<parse>` section finds.
    pub time_source: Option<TimeSource>,
    /// The old spelling of `time_source record`.
    pub use_record_time: bool,
    /// The field that holds the time, under `time_source record`.
    #[default("time")]
    pub record_time_key: String,
    /// The format of the field `record_time_key`. Without a format the field holds seconds since 1970.
    pub time_format: Option<String>,
    /// The field for the message's key.
    pub kafka_message_key: Option<String>,
    /// Adds each of the message's headers as a field.
    pub add_headers: bool,
    /// Adds the fields `kafka_topic`, `kafka_partition` and `kafka_offset`.
    pub add_offset_in_record: bool,
    /// The maximum size that one request fetches from a partition. A single larger message is still fetched.
    #[default(Size::mib(1))]
    pub max_bytes: Size,
    /// How much data a broker waits for before it answers a fetch.
    pub min_bytes: Option<Size>,
    /// How long a broker waits for `min_bytes`.
    pub max_wait_time: Option<Seconds>,
    /// Reading pauses while the messages that are read, but neither delivered nor synced to disk, reach this size.
    #[default(Size::mib(64))]
    pub max_pending_size: Size,
}

#[derive(PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TagSource {
    Topic,
    Record,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TimeSource {
    Now,
    Kafka,
    Record,
}
