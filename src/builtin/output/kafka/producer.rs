//! librdkafka's producer, and the brokers' answers for the messages of one write.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Condvar, Mutex};
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, Producer as _, ProducerContext, PurgeConfig, ThreadedProducer};

use crate::net::kafka::ErrorLog;

pub type Producer = ThreadedProducer<Context>;

pub struct Context(pub Arc<DeliveryReports>);

/// The index of a message's event in its chunk, and why it failed if it did.
pub type Answer = (usize, Option<Code>);

pub struct DeliveryReports {
    pub error_log: ErrorLog,
    inbox: Mutex<Inbox>,
    arrival: Condvar,
    /// No broker can be reached, or the agent is shutting down. The write need not wait for its messages to time out.
    is_aborted: AtomicBool,
    is_cancelled: AtomicBool,
}

#[derive(Default)]
struct Inbox {
    answers: Vec<Answer>,
    /// The number of answers that the writer waits for.
    wanted: usize,
}

impl DeliveryReports {
    pub fn new() -> Self {
        Self {
            error_log: ErrorLog::new(),
            inbox: Mutex::default(),
            arrival: Condvar::new(),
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
        let _inbox = self.inbox.lock();
        self.is_aborted.store(true, Ordering::Relaxed);
        self.arrival.notify_all();
    }

    pub fn is_aborted(&self) -> bool {
        self.is_aborted.load(Ordering::Relaxed)
    }

    /// Waits for at least `count` answers. That many messages must be unanswered. Each message gets an answer, at the
    /// latest when it times out. Blocks.
    pub fn wait_for(&self, count: usize, producer: &Producer) -> Vec<Answer> {
        let mut inbox = self.inbox.lock();
        inbox.wanted = count;
        while inbox.answers.len() < count {
            if self.is_aborted() {
                let unsent = PurgeConfig::default().queue().non_blocking();
                producer.purge(if self.is_cancelled.load(Ordering::Relaxed) { unsent.inflight() } else { unsent });
            }
            self.arrival.wait(&mut inbox);
        }
        std::mem::take(&mut inbox.answers)
    }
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
        let mut inbox = self.0.inbox.lock();
        inbox.answers.push((event_index, result.as_ref().err().map(|(error, _)| code_of(error))));
        if inbox.answers.len() == inbox.wanted {
            self.0.arrival.notify_all();
        }
    }
}

pub fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}
