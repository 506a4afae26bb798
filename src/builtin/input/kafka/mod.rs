//! The `kafka_group` and `kafka` inputs, which differ only in who assigns their partitions and keeps their offsets.

mod decoder;
pub mod fixed;
pub mod group;
mod params;
mod partitions;
mod reader;
mod runner;
#[cfg(test)]
mod tests;

use super::thread::ThreadInput;
use crate::config;
use crate::net::kafka::Properties;
use crate::plugin::{Input, Setup};
use decoder::MessageDecoder;
pub use params::Params;
use reader::MessageReader;
use runner::{Assignment, KafkaSource};

/// Parameters of fluent-plugin-kafka for mechanisms that these inputs do not have.
const IGNORED: [&str; 9] = [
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

/// Returns the consumer's properties. `set_own` adds the properties that are specific to one input.
fn properties(setup: &Setup<'_>, set_own: impl FnOnce(&mut Properties)) -> Result<Properties, config::Error> {
    let params: Params = setup.section().parse()?;
    let mut properties = Properties::read(setup.section(), "kafka", |properties| {
        properties.set("max.partition.fetch.bytes", params.max_bytes.0);
        properties.set_if("fetch.min.bytes", params.min_bytes.map(|size| size.0));
        properties.set_millis("fetch.wait.max.ms", params.max_wait_time);
        // A small queue that is refilled promptly is as fast as the default queue, which uses 64 MiB or more.
        properties.set("queued.max.messages.kbytes", (setup.memory_limit() / 16).clamp(1 << 20, 4 << 20) >> 10);
        properties.set("queued.min.messages", 20_000);
        properties.set("fetch.queue.backoff.ms", 5);
        properties.set("reconnect.backoff.max.ms", 2000);
        set_own(properties);
    })?;
    // Whatever the user configures, only the offsets of settled messages are committed.
    properties.set("enable.auto.offset.store", false);
    properties.set("enable.partition.eof", false);
    Ok(properties)
}

fn input(
    setup: &Setup<'_>,
    properties: Properties,
    assignment: impl Assignment + 'static,
) -> Result<Box<dyn Input>, config::Error> {
    setup.section().ignore(&IGNORED);
    let params: Params = setup.section().parse()?;
    let max_pending = params.max_pending_size.0 as usize;
    let reader = MessageReader::new(MessageDecoder::new(params, setup)?, setup, max_pending)?;
    let meter = setup.meter();
    let open = move || KafkaSource::open(&properties, reader, Box::new(assignment), &meter);
    Ok(Box::new(ThreadInput::new("kafka", open)))
}
