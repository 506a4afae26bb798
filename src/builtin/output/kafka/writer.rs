//! Sends the pending events of a chunk, and decides what becomes of each message that fails.
//!
//! A broker refuses a whole batch for one bad message. The messages of that batch are suspects, and are sent again in
//! ever smaller groups until each has been accepted or has failed alone.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseRecord, Producer as _};

use super::message::{Composer, Message};
use super::partition::Hash;
use super::producer::{Context, DeliveryReports, Producer, code_of};
use crate::event::{Event, Raw, Value};
use crate::metrics::{excerpt, warn_throttled};
use crate::net::kafka::{self, Properties};
use crate::plugin::{Chunk, ChunkProgress, ChunkReadError, Template, WriteError};
use crate::ruby;
use crate::text::Regex;

const METADATA_TIMEOUT: Duration = Duration::from_secs(3);
/// The factor by which the groups of suspects shrink in each pass.
const GROUP_SHRINK_FACTOR: usize = 8;

/// Where an event's topic comes from. The fallbacks are `default_topic` and then the tag.
pub enum Topics {
    Template(Template),
    ChunkKey(String),
    Field,
    Default,
}

pub struct Policy {
    pub topics: Topics,
    pub default_topic: Option<String>,
    pub replaces_unknown_topic: bool,
    pub replaces_unknown_partition: bool,
    pub hash: Hash,
    pub uses_event_time: bool,
    pub max_bytes: usize,
    pub discards_all: bool,
    pub discards: Option<Regex>,
}

pub struct Writer {
    properties: Properties,
    reports: Arc<DeliveryReports>,
    composer: Composer,
    policy: Policy,
    producer: Option<Producer>,
}

impl Writer {
    pub fn new(properties: Properties, reports: Arc<DeliveryReports>, composer: Composer, policy: Policy) -> Self {
        Self { properties, reports, composer, policy, producer: None }
    }

    pub fn connect(&mut self) -> KafkaResult<Producer> {
        // An idempotent producer that has had a fatal error accepts no more messages, so it is replaced.
        let usable = self.producer.take().filter(|producer| producer.client().fatal_error().is_none());
        let producer =
            usable.map_or_else(|| self.properties.0.create_with_context(Context(self.reports.clone())), Ok)?;
        Ok(self.producer.insert(producer).clone())
    }

    pub fn disconnect(&mut self) {
        self.producer = None;
    }

    /// Blocks.
    pub fn write(&mut self, chunk: &Chunk) -> Result<(), WriteError> {
        let producer = &self.connect().map_err(|error| WriteError::Unreachable(error.to_string()))?;
        let Self { reports, composer, policy, .. } = self;
        let tag = chunk.key.tag.as_deref().unwrap_or_default();
        let topic = policy.topic_of(chunk);
        let mut attempt = WriteAttempt {
            producer,
            reports,
            policy,
            progress: chunk.progress(),
            partition_counts: HashMap::new(),
            redirected: HashSet::new(),
            failure: None,
            group: usize::MAX,
            unanswered: 0,
            suspects: 0,
            is_unfinished: false,
        };
        composer.begin_chunk();
        loop {
            let read = attempt.send_pending(chunk, composer, tag, &topic);
            attempt.wait_for(attempt.unanswered);
            read.map_err(ChunkReadError)?;
            if let Some(code) = attempt.failure {
                return Err(attempt.error(code));
            }
            if !attempt.prepare_next_pass() {
                return Ok(());
            }
        }
    }
}

impl Policy {
    /// The topic for the events that name none themselves.
    fn topic_of(&self, chunk: &Chunk) -> Vec<u8> {
        let named = match &self.topics {
            Topics::Template(template) => {
                Some(template.render_with(&chunk.key, chunk.id, |value, out| out.extend_from_slice(value)))
            }
            Topics::ChunkKey(name) => {
                let value =
                    chunk.key.variables.iter().find(|(key, _)| key == name).map(|(_, value)| Raw::new(value).value());
                let value = value.filter(|value| !matches!(value, Value::Nil | Value::Bool(false)));
                value.map(|value| ruby::to_s(value, &mut Vec::new()).to_vec())
            }
            Topics::Field | Topics::Default => None,
        };
        named.unwrap_or_else(|| self.default_topic.as_deref().or(chunk.key.tag.as_deref()).unwrap_or_default().into())
    }

    fn discards(&self, code: Code) -> bool {
        let matches = |pattern: &Regex| pattern.matcher().is_match(code.to_string().as_bytes()) == Ok(true);
        self.discards_all || self.discards.as_ref().is_some_and(matches)
    }
}

/// The passes of one write over its chunk.
struct WriteAttempt<'a> {
    producer: &'a Producer,
    reports: &'a DeliveryReports,
    policy: &'a Policy,
    progress: &'a ChunkProgress,
    partition_counts: HashMap<String, Result<u32, Code>>,
    /// The events that go to `default_topic` since their own topic or partition is unknown.
    redirected: HashSet<usize>,
    /// The error that fails the write, so that the buffer retries it.
    failure: Option<Code>,
    /// How many messages may be unanswered at once.
    group: usize,
    unanswered: usize,
    /// The number of suspects that this pass has found.
    suspects: usize,
    /// This pass has left events for the next.
    is_unfinished: bool,
}

fn is_outage(code: Code) -> bool {
    use Code::*;
    matches!(code, MessageTimedOut | OperationTimedOut | RequestTimedOut | BrokerTransportFailure | AllBrokersDown)
        || matches!(code, PurgeQueue | PurgeInflight | Fatal | QueueFull)
}

impl WriteAttempt<'_> {
    fn send_pending(&mut self, chunk: &Chunk, composer: &mut Composer, tag: &str, topic: &[u8]) -> io::Result<()> {
        let progress = self.progress;
        let mut first_index = 0;
        for entries in chunk.entries() {
            let entries = entries?;
            let pending = (first_index..).zip(entries.iter()).filter(|&(index, _)| progress.is_pending(index));
            composer.announce(tag, pending.clone().map(|(_, event)| event));
            for (event_index, event) in pending {
                if self.is_in_outage() {
                    self.failure.get_or_insert(Code::AllBrokersDown);
                    return Ok(());
                }
                match composer.compose(tag, event) {
                    Ok(message) => self.send(event_index, event, message, topic),
                    Err(reason) => progress.reject(event_index, reason),
                }
            }
            first_index += entries.count();
        }
        Ok(())
    }

    fn is_in_outage(&self) -> bool {
        self.reports.is_aborted() || self.failure.is_some_and(is_outage)
    }

    /// Returns whether another pass is needed.
    fn prepare_next_pass(&mut self) -> bool {
        if self.suspects > 0 {
            self.group = (self.group.min(std::mem::take(&mut self.suspects)) / GROUP_SHRINK_FACTOR).max(1);
        }
        std::mem::take(&mut self.is_unfinished)
    }

    fn error(&self, code: Code) -> WriteError {
        match self.reports.error_log.latest() {
            Some(why) if self.reports.is_aborted() => WriteError::Unreachable(format!("cannot reach Kafka: {why}")),
            Some(why) if is_outage(code) => WriteError::Failed(format!("Kafka has not answered: {why}")),
            _ => WriteError::Failed(format!("Kafka has not taken every message: {code}")),
        }
    }

    #[inline]
    fn send(&mut self, event_index: usize, event: Event<'_>, message: Message<'_>, chunk_topic: &[u8]) {
        let policy = self.policy;
        let topic = match (&policy.default_topic, message.topic) {
            (Some(default), _) if !self.redirected.is_empty() && self.redirected.contains(&event_index) => {
                default.as_bytes()
            }
            (_, Some(own)) if matches!(policy.topics, Topics::Field) => own,
            _ => chunk_topic,
        };
        let Some(topic) = str::from_utf8(topic).ok().filter(|_| kafka::is_topic_name(topic)) else {
            return self.progress.reject(
                event_index,
                format_args!("{:?} is not a valid topic: {}", excerpt(topic), kafka::TOPIC_NAMES),
            );
        };
        if message.payload.len() > policy.max_bytes {
            return self.progress.reject(event_index, "the message is larger than `max_send_limit_bytes`");
        }
        let partition = match (message.partition, message.partition_key) {
            (None, Some(key)) => match self.partition_count(topic) {
                Ok(count) => Some(policy.hash.partition(key, count)),
                Err(code) => return self.fail(event_index, code),
            },
            (partition, _) => partition,
        };
        let millis =
            || event.time.seconds().saturating_mul(1000).saturating_add((event.time.nanos() / 1_000_000).into());
        let mut record = BaseRecord::<[u8], [u8], usize> {
            topic,
            partition,
            payload: Some(message.payload),
            key: message.key,
            // Zero means the current time, and Kafka has no earlier times.
            timestamp: policy.uses_event_time.then(|| millis().max(1)),
            headers: message.headers,
            delivery_opaque: event_index,
        };
        while let Err((error, returned)) = self.producer.send(record) {
            match code_of(&error) {
                Code::QueueFull if self.unanswered > 0 => self.wait_for(self.unanswered.div_ceil(2)),
                code @ Code::MessageSizeTooLarge => return self.progress.reject(event_index, code),
                code => return self.fail(event_index, code),
            }
            record = returned;
        }
        self.unanswered += 1;
        if self.unanswered >= self.group {
            self.wait_for(self.unanswered);
        }
    }

    fn partition_count(&mut self, topic: &str) -> Result<u32, Code> {
        if let Some(&known) = self.partition_counts.get(topic) {
            return known;
        }
        let metadata = self.producer.client().fetch_metadata(Some(topic), METADATA_TIMEOUT);
        let count = metadata.map_err(|error| code_of(&error)).and_then(|metadata| {
            let topic = metadata.topics().first().ok_or(Code::UnknownTopic)?;
            let count = Some(topic.partitions().len() as u32).filter(|&count| count > 0);
            count.ok_or(topic.error().map_or(Code::UnknownTopic, Code::from))
        });
        *self.partition_counts.entry(topic.into()).or_insert(count)
    }

    fn wait_for(&mut self, count: usize) {
        for (event_index, error) in self.reports.wait_for(count, self.producer) {
            self.unanswered -= 1;
            match error {
                None => self.progress.mark_delivered(event_index),
                Some(code) => self.fail(event_index, code),
            }
        }
    }

    #[cold]
    fn fail(&mut self, event_index: usize, code: Code) {
        use Code::*;
        let may_redirect = match code {
            UnknownTopic | UnknownTopicOrPartition => self.policy.replaces_unknown_topic,
            UnknownPartition => self.policy.replaces_unknown_partition,
            _ => false,
        };
        let is_suspect = matches!(
            code,
            MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord | InvalidTimestamp | InvalidMessage
        );
        if may_redirect && self.redirected.insert(event_index) {
            warn_throttled!(&self.policy.default_topic; %code, "messages go to the `default_topic`");
            self.is_unfinished = true;
        } else if is_suspect && self.group > 1 {
            self.suspects += 1;
            self.is_unfinished = true;
        } else if is_suspect
            || matches!(code, UnknownPartition | InvalidTopic)
            || !is_outage(code) && self.policy.discards(code)
        {
            self.progress.reject(event_index, format_args!("Kafka refuses the message: {code}"));
        } else if !self.failure.is_some_and(is_outage) {
            self.failure = Some(code);
        }
    }
}
