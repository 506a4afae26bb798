//! Sends the pending events of a chunk, and decides what becomes of each message that fails.
//!
//! A broker refuses a whole batch for one bad message. The messages of that batch are suspects, and are sent again in
//! ever smaller windows until each has been accepted or has failed alone. To keep their order, no later message is sent
//! before that, and none follows a message of its topic that is left to the buffer's retry.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseRecord, Producer as _};

use super::failing::FailingTopics;
use super::message::{Composer, Message};
use super::partition::Hash;
use super::producer::{Context, DeliveryReports, Failure, Producer, code_of};
use super::window::{Limits, Window};
use crate::event::{Entries, Event, Raw, Value};
use crate::metrics::{excerpt, warn_throttled};
use crate::net::kafka::{self, Properties};
use crate::plugin::{Chunk, ChunkProgress, ChunkReadError, Template, WriteError};
use crate::ruby;
use crate::text::Regex;

const METADATA_TIMEOUT: Duration = Duration::from_secs(3);
/// How many runs of a chunk's entries are held for further passes. They make about one window.
const RUNS_AT_ONCE: usize = 4;
/// librdkafka forgets a topic's partitions if no broker has confirmed them for some time longer than this.
const KNOWN_TOPICS_LIFETIME: Duration = Duration::from_secs(30);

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
    limits: Limits,
    reports: Arc<DeliveryReports>,
    composer: Composer,
    policy: Policy,
    producer: Option<Producer>,
    /// The topics whose partitions librdkafka knows. It assigns the messages of any other topic to their partitions
    /// during the flush, which can split a batch, so the first message of such a topic ends its window.
    known_topics: HashSet<String>,
    known_since: Instant,
    failing_topics: FailingTopics,
}

impl Writer {
    pub fn new(
        properties: Properties,
        limits: Limits,
        reports: Arc<DeliveryReports>,
        composer: Composer,
        policy: Policy,
    ) -> Self {
        let known_topics = HashSet::default();
        Self {
            properties,
            limits,
            reports,
            composer,
            policy,
            producer: None,
            known_topics,
            known_since: Instant::now(),
            failing_topics: FailingTopics::default(),
        }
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
        if self.known_since.elapsed() > KNOWN_TOPICS_LIFETIME {
            self.known_topics.clear();
            self.known_since = Instant::now();
        }
        let Self { limits, reports, composer, policy, known_topics, failing_topics, .. } = self;
        let tag = chunk.key.tag.as_deref().unwrap_or_default();
        let topic = policy.topic_of(chunk);
        let mut attempt = WriteAttempt {
            producer,
            reports,
            policy,
            progress: chunk.progress(),
            window: Window::new(*limits),
            timeout: limits.timeout,
            known_topics,
            partition_counts: HashMap::default(),
            redirected: HashSet::default(),
            failed_topics: HashSet::default(),
            failure: None,
            has_suspects: false,
            has_redirected: false,
        };
        composer.begin_chunk();
        attempt.send_chunk(chunk, composer, tag, &topic).map_err(ChunkReadError)?;
        let is_lasting =
            failing_topics.note(attempt.known_topics, std::mem::take(&mut attempt.failed_topics), Instant::now());
        let Some(code) = attempt.failure else { return Ok(()) };
        attempt.known_topics.clear();
        Err(attempt.error(code, is_lasting))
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
    window: Window,
    timeout: Duration,
    known_topics: &'a mut HashSet<String>,
    partition_counts: HashMap<String, Result<u32, Code>>,
    /// The events that go to `default_topic` since their own topic or partition is unknown.
    redirected: HashSet<usize>,
    /// The topics with a message that is left to the buffer's retry.
    failed_topics: HashSet<String>,
    /// The error that fails the write, so that the buffer retries it.
    failure: Option<Code>,
    /// This pass has found suspects, and ends so that the next can begin with them.
    has_suspects: bool,
    /// This pass has added to `redirected`.
    has_redirected: bool,
}

fn is_outage(code: Code) -> bool {
    use Code::*;
    matches!(code, MessageTimedOut | OperationTimedOut | RequestTimedOut | BrokerTransportFailure | AllBrokersDown)
        || matches!(code, Fatal | QueueFull)
}

/// Whether a batch can get this error for one of its messages.
fn is_about_content(code: Code) -> bool {
    use Code::*;
    matches!(code, MessageSizeTooLarge | MessageBatchTooLarge)
        || matches!(code, InvalidRecord | InvalidDifferentRecord | InvalidTimestamp | InvalidMessage)
}

impl WriteAttempt<'_> {
    /// Afterwards no event is pending, or `failure` is set.
    fn send_chunk(&mut self, chunk: &Chunk, composer: &mut Composer, tag: &str, topic: &[u8]) -> io::Result<()> {
        let mut unread = chunk.entries();
        let mut first_index = 0;
        loop {
            let runs = unread.by_ref().take(RUNS_AT_ONCE).collect::<io::Result<Vec<_>>>()?;
            if runs.is_empty() {
                return Ok(());
            }
            loop {
                self.send_pending(&runs, first_index, composer, tag, topic);
                self.flush();
                if self.has_given_up() {
                    return Ok(());
                }
                if !(std::mem::take(&mut self.has_suspects) | std::mem::take(&mut self.has_redirected)) {
                    break;
                }
            }
            first_index += runs.iter().map(Entries::count).sum::<usize>();
        }
    }

    fn send_pending(
        &mut self,
        runs: &[Entries],
        mut first_index: usize,
        composer: &mut Composer,
        tag: &str,
        topic: &[u8],
    ) {
        let progress = self.progress;
        for entries in runs {
            let pending = (first_index..).zip(entries.iter()).filter(|&(index, _)| progress.is_pending(index));
            composer.announce(tag, pending.clone().map(|(_, event)| event));
            for (event_index, event) in pending {
                if self.reports.is_aborted() {
                    self.failure = Some(Code::AllBrokersDown);
                }
                if self.has_suspects || self.has_given_up() {
                    return;
                }
                match composer.compose(tag, event) {
                    Ok(message) => self.send(event_index, event, message, topic),
                    Err(reason) => progress.reject(event_index, reason),
                }
            }
            first_index += entries.count();
        }
    }

    /// The trouble of one topic does not stop the chunk's events for other topics.
    fn has_given_up(&self) -> bool {
        self.failure.is_some_and(|code| is_outage(code) || !matches!(self.policy.topics, Topics::Field))
    }

    /// After `Failed` the buffer may let later chunks go first. That is only for a topic that a record has named, and that
    /// would otherwise hold up the rest of its tag for days.
    fn error(&self, code: Code, is_lasting: bool) -> WriteError {
        match self.reports.error_log.latest() {
            Some(why) if self.reports.is_aborted() => WriteError::Unreachable(format!("cannot reach Kafka: {why}")),
            Some(why) if is_outage(code) => WriteError::Blocked(format!("Kafka has not answered: {why}")),
            _ if is_lasting && !self.has_given_up() => {
                WriteError::Failed(format!("Kafka keeps refusing a topic: {code}"))
            }
            _ => WriteError::Blocked(format!("Kafka has not taken every message: {code}")),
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
                Err(code) => return self.fail(event_index, topic, code),
            },
            (Some(named), _) if self.partition_count(topic).is_ok_and(|count| named as u32 >= count) => {
                return self.fail(event_index, topic, Code::UnknownPartition);
            }
            (partition, _) => partition,
        };
        if !self.window.has_room(message.bytes) {
            self.flush();
        }
        if self.has_suspects || self.failure.is_some() && (self.has_given_up() || self.failed_topics.contains(topic)) {
            return;
        }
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
                // The limit of `rdkafka_message_max_bytes`.
                code @ Code::MessageSizeTooLarge => return self.progress.reject(event_index, code),
                // librdkafka answers from what it last heard of the topic, so each write asks the brokers once.
                _ if !self.partition_counts.contains_key(topic) && self.partition_count(topic).is_ok() => {}
                code => return self.fail(event_index, topic, code),
            }
            record = returned;
        }
        self.window.add(message.bytes);
        if !self.known_topics.contains(topic) {
            self.flush();
            if !self.progress.is_pending(event_index) {
                self.known_topics.insert(topic.into());
            }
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

    /// Sends the window, and records the answers.
    fn flush(&mut self) {
        if self.window.is_empty() {
            return;
        }
        let answers = self.reports.flush(self.producer, self.timeout);
        answers.delivered.into_iter().for_each(|event_index| self.progress.mark_delivered(event_index));
        let suspects = answers.failed.iter().filter(|failure| is_about_content(failure.code)).count();
        self.window.advance(suspects);
        self.has_suspects |= suspects > 1;
        for Failure { event_index, topic, code } in answers.failed {
            if suspects == 1 || !is_about_content(code) {
                self.fail(event_index, &topic, code);
            }
        }
    }

    #[cold]
    fn fail(&mut self, event_index: usize, topic: &str, code: Code) {
        use Code::*;
        let may_redirect = match code {
            UnknownTopic | UnknownTopicOrPartition => self.policy.replaces_unknown_topic,
            UnknownPartition => self.policy.replaces_unknown_partition,
            _ => false,
        };
        if may_redirect && self.redirected.insert(event_index) {
            warn_throttled!(&self.policy.default_topic; %code, "messages go to the `default_topic`");
            self.has_redirected = true;
        } else if is_about_content(code)
            || matches!(code, UnknownPartition | InvalidTopic)
            || !is_outage(code) && self.policy.discards(code)
        {
            self.progress.reject(event_index, format_args!("Kafka refuses the message: {code}"));
        } else {
            self.failed_topics.insert(topic.into());
            self.failure = self.failure.filter(|&earlier| is_outage(earlier)).or(Some(code));
        }
    }
}
