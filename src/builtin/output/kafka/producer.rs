//! librdkafka's producer, and the brokers' answers for the messages of one write.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, Producer as _, ProducerContext, PurgeConfig, ThreadedProducer};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Message as _};

use crate::net::kafka::ErrorLog;

pub type Producer = ThreadedProducer<Context>;

pub struct Context(pub Arc<DeliveryReports>);

/// How often a flush looks whether it should give up.
const FLUSH_STEP_MILLIS: i32 = 50;

#[derive(Default)]
pub struct Answers {
    /// The indexes of the acknowledged events in their chunk.
    pub delivered: Vec<usize>,
    pub failed: Vec<Failure>,
}

pub struct Failure {
    pub event_index: usize,
    pub topic: String,
    pub code: Code,
}

pub struct DeliveryReports {
    pub error_log: ErrorLog,
    answers: Mutex<Answers>,
    /// No broker can be reached, or the agent is shutting down. The write need not wait for its messages to time out.
    is_aborted: AtomicBool,
    is_cancelled: AtomicBool,
}

impl DeliveryReports {
    pub fn new() -> Self {
        Self {
            error_log: ErrorLog::new(),
            answers: Mutex::default(),
            is_aborted: false.into(),
            is_cancelled: false.into(),
        }
    }

    /// Must be called before each write.
    pub fn reset(&self) {
        self.is_aborted.store(false, Ordering::Relaxed);
        self.is_cancelled.store(false, Ordering::Relaxed);
    }

    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
        self.abort();
    }

    fn abort(&self) {
        self.is_aborted.store(true, Ordering::Relaxed);
    }

    pub fn is_aborted(&self) -> bool {
        self.is_aborted.load(Ordering::Relaxed)
    }

    /// Sends all that the producer holds, and waits for an answer to each message. After `timeout` the messages that
    /// are not in a request fail, and a request has its own timeout. Blocks.
    pub fn flush(&self, producer: &Producer, timeout: Duration) -> Answers {
        let start = Instant::now();
        while !flush_step(producer) {
            if self.is_aborted() || start.elapsed() >= timeout {
                let unsent = PurgeConfig::default().queue().non_blocking();
                producer.purge(if self.is_cancelled.load(Ordering::Relaxed) { unsent.inflight() } else { unsent });
            }
        }
        std::mem::take(&mut self.answers.lock())
    }
}

/// Returns whether every message has been through the delivery callback.
#[expect(unsafe_code, reason = "the crate's `flush` passes no timeout, so it ends before anything is sent")]
fn flush_step(producer: &Producer) -> bool {
    // SAFETY: the handle lives as long as `producer`, and librdkafka allows this call from any thread.
    let outcome = unsafe { rdkafka::bindings::rd_kafka_flush(producer.client().native_ptr(), FLUSH_STEP_MILLIS) };
    outcome == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.0.error_log.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error_log.record(&error, reason);
        if error.rdkafka_error_code() == Some(Code::AllBrokersDown) {
            self.0.abort();
        }
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, event_index: usize) {
        let mut answers = self.0.answers.lock();
        match result {
            Ok(_) => answers.delivered.push(event_index),
            Err((error, message)) => {
                answers.failed.push(Failure { event_index, topic: message.topic().into(), code: code_of(error) })
            }
        }
    }
}

pub fn code_of(error: &KafkaError) -> Code {
    match error.rdkafka_error_code().unwrap_or(Code::Fail) {
        // librdkafka also says this of every queued message when a topic disappears, if only for a moment.
        Code::UnknownPartition => Code::UnknownTopicOrPartition,
        Code::PurgeQueue | Code::PurgeInflight => Code::MessageTimedOut,
        code => code,
    }
}
