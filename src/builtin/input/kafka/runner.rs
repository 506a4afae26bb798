//! Runs a consumer on a thread of its own.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use rdkafka::consumer::Consumer as _;

use super::lanes::{Consumer, Lanes};
use super::reader::Reader;
use crate::builtin::input::worker::{Work, Worker, thread_waker};
use crate::metrics::Meter;
use crate::net::kafka::Properties;
use crate::plugin::{Input, StartError};

/// How often receipts, paused partitions and orders are looked at.
const PERIOD: Duration = Duration::from_millis(100);
/// The last commit waits for a broker that may be down.
const CLOSE_PATIENCE: Duration = Duration::from_secs(5);

/// Gives a consumer its partitions, and keeps their offsets. All calls may block for a moment.
pub trait Membership: Send {
    fn begin(&mut self, consumer: &Consumer) -> Result<(), StartError>;

    /// Called often, with whether any position has moved, and a last time with `is_final`.
    fn tend(&mut self, consumer: &Consumer, has_moved: bool, is_final: bool);
}

pub struct Runner {
    /// Until the start.
    parts: Option<(Properties, Reader, Box<dyn Membership>)>,
    worker: Worker,
}

impl Runner {
    pub fn new(properties: Properties, reader: Reader, membership: Box<dyn Membership>) -> Self {
        Self { parts: Some((properties, reader, membership)), worker: Worker::default() }
    }
}

#[async_trait]
impl Input for Runner {
    async fn start(&mut self) -> Result<(), StartError> {
        let Some((properties, reader, membership)) = self.parts.take() else { return Ok(()) };
        self.worker.start("kafka", move || Session::begin(&properties, reader, membership)).await
    }

    async fn stop(&mut self) {
        self.worker.stop().await;
    }

    async fn close(&mut self) {
        self.worker.close(CLOSE_PATIENCE).await;
    }
}

struct Session {
    consumer: Arc<Consumer>,
    reader: Reader,
    membership: Box<dyn Membership>,
    waker: Waker,
}

impl Session {
    fn begin(properties: &Properties, reader: Reader, mut membership: Box<dyn Membership>) -> Result<Self, StartError> {
        let starts_at_end =
            properties.0.get("auto.offset.reset").is_some_and(|reset| ["latest", "largest", "end"].contains(&reset));
        let mut config = properties.0.clone();
        if starts_at_end {
            // librdkafka would also jump to the end from an offset that has expired, over all that is still there.
            config.set("auto.offset.reset", "earliest");
        }
        let consumer = config.create_with_context(Lanes::new(starts_at_end));
        let consumer: Arc<Consumer> =
            Arc::new(consumer.map_err(|error| StartError::cannot("set up Kafka's client", error))?);
        membership.begin(&consumer)?;
        let probed = Arc::downgrade(&consumer);
        Meter::current().add_probe(move |report| {
            if let Some(consumer) = probed.upgrade() {
                report.partitions = consumer.context().report(&consumer);
                report.troubles.extend(consumer.context().complaints.latest());
            }
        });
        Ok(Self { consumer, reader, membership, waker: thread_waker() })
    }
}

impl Work for Session {
    fn step(&mut self) {
        let Self { consumer, reader, membership, waker } = self;
        membership.tend(consumer, consumer.context().collect(consumer), false);
        if reader.can_read(consumer) {
            consumer.context().resume_those_due(consumer, waker);
        }
        reader.read(consumer, Instant::now() + PERIOD, waker);
    }

    /// Dropping the consumer commits its offsets and leaves the group.
    fn close(mut self) {
        self.membership.tend(&self.consumer, self.consumer.context().collect(&self.consumer), true);
    }
}
