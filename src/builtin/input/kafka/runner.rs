//! The loop of a Kafka input, which runs on a thread of its own.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;

use super::partitions::{Consumer, PartitionStates};
use super::reader::MessageReader;
use crate::builtin::input::thread::BlockingSource;
use crate::event::thread_waker;
use crate::metrics::Meter;
use crate::net::kafka::Properties;
use crate::plugin::StartError;

/// How often receipts, paused partitions and the request to shut down are checked.
const PERIOD: Duration = Duration::from_millis(100);

/// Assigns partitions to a consumer, and saves their offsets. All calls may block briefly.
pub trait Assignment: Send {
    fn begin(&mut self, consumer: &Consumer) -> Result<(), StartError>;

    /// Called at each step, with whether any position has moved, and at shutdown with `is_final`.
    fn maintain(&mut self, consumer: &Consumer, has_moved: bool, is_final: bool);
}

pub struct KafkaSource {
    consumer: Arc<Consumer>,
    reader: MessageReader,
    assignment: Box<dyn Assignment>,
    waker: Waker,
}

impl KafkaSource {
    pub fn open(
        properties: &Properties,
        reader: MessageReader,
        mut assignment: Box<dyn Assignment>,
        meter: &Meter,
    ) -> Result<Self, StartError> {
        let starts_at_end =
            properties.0.get("auto.offset.reset").is_some_and(|reset| ["latest", "largest", "end"].contains(&reset));
        let mut config = properties.0.clone();
        if starts_at_end {
            // With `latest`, librdkafka would also jump to the end from an expired offset, and skip messages.
            config.set("auto.offset.reset", "earliest");
        }
        let consumer = config.create_with_context(PartitionStates::new(starts_at_end));
        let consumer: Consumer = consumer.map_err(|error| StartError::cannot("set up Kafka's client", error))?;
        let consumer = Arc::new(consumer);
        assignment.begin(&consumer)?;
        let probed = Arc::downgrade(&consumer);
        meter.add_probe(move |report| {
            if let Some(consumer) = probed.upgrade() {
                report.partitions = consumer.context().report(&consumer);
                report.troubles.extend(consumer.context().error_log.latest());
            }
        });
        Ok(Self { consumer, reader, assignment, waker: thread_waker() })
    }
}

impl BlockingSource for KafkaSource {
    fn step(&mut self) {
        let Self { consumer, reader, assignment, waker } = self;
        assignment.maintain(consumer, consumer.context().collect(consumer), false);
        if reader.can_read(consumer) {
            consumer.context().resume_due_partitions(consumer, waker);
        }
        reader.read(consumer, Instant::now() + PERIOD, waker);
    }

    /// Dropping the consumer commits its offsets and leaves the group.
    fn close(mut self) {
        self.assignment.maintain(&self.consumer, self.consumer.context().collect(&self.consumer), true);
    }
}
