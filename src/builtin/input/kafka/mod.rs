//! The `kafka_group` and `kafka` inputs, which differ only in who assigns their partitions and keeps their offsets.

mod decoder;
pub mod fixed;
pub mod group;
mod lanes;
mod reader;
mod runner;
#[cfg(test)]
mod tests;

use rdkafka::consumer::BaseConsumer;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::{self, Seconds, Size};
use crate::net::kafka::Properties;
use crate::plugin::{Input, Setup, StartError};
use decoder::Decoder;
use lanes::Lanes;
use reader::Reader;
use runner::Runner;

type Consumer = BaseConsumer<Lanes>;

/// The gem's parameters for mechanisms that these inputs do without.
const NEEDLESS: [&str; 9] = [
    "retry_emit_limit",
    "retry_wait_seconds",
    "retry_limit",
    "disable_retry_limit",
    "offset_commit_threshold",
    "fetcher_max_queue_size",
    "max_wait_time_ms",
    "max_batch_size",
    "interval",
];

/// What Kafka's inputs make of a message. These go into the plugin's own section, as does a `<parse>` or a `format`:
/// `json`, which is the default, `text`, `ltsv`, `msgpack` or any other parser.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Params {
    /// The field for a message under `format text`.
    message_key: String,
    /// Where the tag comes from.
    tag_source: TagSource,
    /// The field that holds the tag, under `tag_source record`.
    record_tag_key: String,
    /// Goes before the tag, with a dot.
    add_prefix: Option<String>,
    /// Goes after the tag, with a dot.
    add_suffix: Option<String>,
    /// Where the event's time comes from. The default is `now`, or the time that a `<parse>` section finds.
    time_source: Option<TimeSource>,
    /// The old spelling of `time_source record`.
    use_record_time: bool,
    /// The field that holds the time, under `time_source record`.
    record_time_key: String,
    /// The format of that field. Without one it holds seconds since 1970.
    time_format: Option<String>,
    /// The field for the message's key.
    kafka_message_key: Option<String>,
    /// Add each of the message's headers as a field.
    add_headers: bool,
    /// Add `kafka_topic`, `kafka_partition` and `kafka_offset`.
    add_offset_in_record: bool,
    /// The most that one request fetches from a partition. A larger message comes all the same.
    max_bytes: Size,
    /// The least for which a broker waits before it answers.
    min_bytes: Option<Size>,
    /// How long it waits for that.
    max_wait_time: Option<Seconds>,
    /// Reading pauses while this much is in buffers and not safe yet.
    max_pending_size: Size,
}

#[derive(PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum TagSource {
    Topic,
    Record,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum TimeSource {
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

/// Gives a consumer its partitions, and keeps their offsets. All calls may block for a moment.
trait Membership: Send {
    fn begin(&mut self, consumer: &Consumer) -> Result<(), StartError>;

    /// Called often, with whether any position has moved, and a last time with `is_final`.
    fn tend(&mut self, consumer: &Consumer, has_moved: bool, is_final: bool);
}

/// The properties of a consumer, with those that `set_own` adds.
fn properties(setup: &Setup<'_>, set_own: impl FnOnce(&mut Properties)) -> Result<Properties, config::Error> {
    let params: Params = setup.section.parse()?;
    let mut properties = Properties::read(setup.section, "kafka", |properties| {
        properties.set("max.partition.fetch.bytes", params.max_bytes.0);
        properties.set_if("fetch.min.bytes", params.min_bytes.map(|size| size.0));
        properties.set_millis("fetch.wait.max.ms", params.max_wait_time);
        // A small queue that is soon refilled is as fast as the default, which takes 64 MiB and more.
        properties.set("queued.max.messages.kbytes", 4 << 10);
        properties.set("queued.min.messages", 20_000);
        properties.set("fetch.queue.backoff.ms", 5);
        properties.set("reconnect.backoff.max.ms", 2000);
        set_own(properties);
    })?;
    // Whatever the user asks for, only what is safe is committed.
    properties.set("enable.auto.offset.store", false);
    properties.set("enable.partition.eof", false);
    Ok(properties)
}

fn input(
    setup: &Setup<'_>,
    properties: Properties,
    membership: impl Membership + 'static,
) -> Result<Box<dyn Input>, config::Error> {
    setup.section.pass_over(&NEEDLESS);
    let params: Params = setup.section.parse()?;
    let most_pending = params.max_pending_size.0 as usize;
    let reader = Reader::new(Decoder::new(params, setup)?, setup, most_pending)?;
    Ok(Box::new(Runner::new(properties, reader, Box::new(membership))))
}
