//! The parameters that both Kafka inputs take.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::{Seconds, Size};

/// What Kafka's inputs make of a message. These go into the plugin's own section, as does a `<parse>` or a `format`:
/// `json`, which is the default, `text`, `ltsv`, `msgpack` or any other parser.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Params {
    /// The field for a message under `format text`.
    pub message_key: String,
    /// Where the tag comes from.
    pub tag_source: TagSource,
    /// The field that holds the tag, under `tag_source record`.
    pub record_tag_key: String,
    /// Goes before the tag, with a dot.
    pub add_prefix: Option<String>,
    /// Goes after the tag, with a dot.
    pub add_suffix: Option<String>,
    /// Where the event's time comes from. The default is `now`, or the time that a `<parse>` section finds.
    pub time_source: Option<TimeSource>,
    /// The old spelling of `time_source record`.
    pub use_record_time: bool,
    /// The field that holds the time, under `time_source record`.
    pub record_time_key: String,
    /// The format of that field. Without one it holds seconds since 1970.
    pub time_format: Option<String>,
    /// The field for the message's key.
    pub kafka_message_key: Option<String>,
    /// Add each of the message's headers as a field.
    pub add_headers: bool,
    /// Add `kafka_topic`, `kafka_partition` and `kafka_offset`.
    pub add_offset_in_record: bool,
    /// The most that one request fetches from a partition. A larger message comes all the same.
    pub max_bytes: Size,
    /// The least for which a broker waits before it answers.
    pub min_bytes: Option<Size>,
    /// How long it waits for that.
    pub max_wait_time: Option<Seconds>,
    /// Reading pauses while this much is in buffers and not safe yet.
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

impl Default for Params {
    fn default() -> Self {
        Self {
            message_key: "message".into(),
            tag_source: TagSource::Topic,
            record_tag_key: "tag".into(),
            add_prefix: None,
            add_suffix: None,
            time_source: None,
            use_record_time: false,
            record_time_key: "time".into(),
            time_format: None,
            kafka_message_key: None,
            add_headers: false,
            add_offset_in_record: false,
            max_bytes: Size::mib(1),
            min_bytes: None,
            max_wait_time: None,
            max_pending_size: Size::mib(64),
        }
    }
}
