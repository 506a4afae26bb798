//! The `kafka_group` input: the group assigns the partitions, and the brokers keep the offsets.

use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use schemars::JsonSchema;
use serde::Deserialize;

use super::partitions::Consumer;
use super::runner::Assignment;
use crate::config::{self, Seconds, SectionReader};
use crate::metrics::warn_throttled;
use crate::net::kafka;
use crate::plugin::{Input, Plugin, Setup, StartError};
use crate::text::{Flags, Matcher, Regex};

const LISTING_TIMEOUT: Duration = Duration::from_secs(2);
/// The most that librdkafka takes.
const MAX_SESSION_TIMEOUT: Seconds = Seconds::new(3600);

/// Reads topics as a member of a consumer group. Takes the parameters of `kafka_client` and `kafka_source`.
/// `docs/kafka.md` is the guide.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The name of the consumer group. Required, unless `kafka_configs` has a `group.id`.
    consumer_group: Option<String>,
    /// A comma-separated list of topic names and `/patterns/`.
    topics: String,
    /// If the group has no offset for a partition, starts at its beginning instead of its end. The default is true, and
    /// false for `rdkafka_group`.
    start_from_beginning: Option<bool>,
    /// How often to look for new topics, if `topics` has patterns. The default is a minute.
    refresh_topic_interval: Option<Seconds>,
    /// How long the group waits for a silent member before it reassigns that member's partitions. At most an hour.
    #[serde(default = "seconds::<30>")]
    session_timeout: Seconds,
    /// How often the offsets of messages that are delivered or synced to disk are committed.
    #[serde(default = "seconds::<1>")]
    offset_commit_interval: Seconds,
}

fn seconds<const COUNT: u64>() -> Seconds {
    Seconds::new(COUNT)
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "kafka_group";
    const ALIASES: &'static [&'static str] = &["rdkafka_group"];

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let section = setup.section();
        let is_from_beginning = self.start_from_beginning.unwrap_or(!kafka::is_rdkafka(section));
        if self.session_timeout > MAX_SESSION_TIMEOUT {
            setup.warn(section.error_at("session_timeout", "`session_timeout` is cut to one hour"));
        }
        let mut properties = super::properties(setup, |properties| {
            properties.set_if("group.id", self.consumer_group.as_ref());
            properties.set("auto.offset.reset", if is_from_beginning { "earliest" } else { "latest" });
            properties.set_millis("session.timeout.ms", Some(self.session_timeout.min(MAX_SESSION_TIMEOUT)));
            properties.set("heartbeat.interval.ms", (self.session_timeout.0.as_millis() / 4).clamp(1, 3000));
            properties.set("auto.commit.interval.ms", self.offset_commit_interval.0.as_millis().max(100));
            properties.set("topic.metadata.refresh.interval.ms", 30_000);
        })?;
        if properties.0.get("group.id").is_none_or(str::is_empty) {
            return Err(section.error("`consumer_group` is required"));
        }
        // librdkafka does not start with a poll interval below the session's timeout.
        let poll_interval = properties.number("max.poll.interval.ms").max(properties.number("session.timeout.ms"));
        properties.set_if("max.poll.interval.ms", poll_interval);
        properties.set("enable.auto.commit", true);
        super::input(setup, properties, self.group(section)?)
    }
}

impl Params {
    fn group(&self, section: SectionReader<'_>) -> Result<Group, config::Error> {
        let invalid = |message: String| section.error_at("topics", message);
        let mut names = Vec::new();
        let mut patterns = Vec::new();
        let mut rest = self.topics.trim();
        while !rest.is_empty() {
            // A pattern may hold commas.
            let mut commas = rest.match_indices(',').map(|(at, _)| at);
            let end = commas.find(|&at| !rest.starts_with('/') || rest[1..at].trim_end().ends_with('/'));
            let (item, after) = end.map_or((rest, ""), |at| (rest[..at].trim_end(), &rest[at + 1..]));
            let pattern = item.strip_prefix('/').and_then(|item| item.strip_suffix('/'));
            match pattern.or(item.starts_with('^').then_some(item)) {
                Some(source) => {
                    let source = if kafka::is_rdkafka(section) { format!("^{source}") } else { source.into() };
                    let regex = Regex::new(&source, Flags::default()).map_err(|why| section.error_at("topics", why))?;
                    patterns.push(regex.matcher());
                }
                None if item.is_empty() => {}
                None if kafka::is_topic_name(item.as_bytes()) => names.push(item.to_owned()),
                None => return Err(invalid(format!("`{item}` is not a valid topic: {}", kafka::TOPIC_NAMES))),
            }
            rest = after.trim_start();
        }
        if names.is_empty() && patterns.is_empty() {
            return Err(section.error_at("topics", "`topics` names no topic"));
        }
        let interval = self.refresh_topic_interval.filter(|interval| !interval.0.is_zero()).unwrap_or(Seconds::new(60));
        Ok(Group { names, patterns, interval: interval.0, next_listing: Instant::now(), subscribed: Vec::new() })
    }
}

struct Group {
    names: Vec<String>,
    /// The patterns are matched here, since librdkafka's regex dialect differs from Ruby's.
    patterns: Vec<Matcher>,
    interval: Duration,
    next_listing: Instant,
    subscribed: Vec<String>,
}

impl Group {
    fn subscribe(&mut self, consumer: &Consumer, mut topics: Vec<String>) -> rdkafka::error::KafkaResult<()> {
        topics.extend_from_slice(&self.names);
        topics.sort();
        topics.dedup();
        if topics != self.subscribed && !topics.is_empty() {
            consumer.subscribe(&Vec::from_iter(topics.iter().map(String::as_str)))?;
            self.subscribed = topics;
        }
        Ok(())
    }

    fn look_for_topics(&mut self, consumer: &Consumer) -> rdkafka::error::KafkaResult<()> {
        let metadata = consumer.fetch_metadata(None, LISTING_TIMEOUT)?;
        let names = metadata.topics().iter().map(|topic| topic.name()).filter(|name| !name.starts_with("__"));
        let matches = |pattern: &mut Matcher, topic: &str| {
            let verdict = pattern.is_match(topic.as_bytes());
            verdict.inspect_err(|error| warn_throttled!(topic; topic, %error, "skipped a topic")) == Ok(true)
        };
        let matching = names.filter(|name| self.patterns.iter_mut().any(|pattern| matches(pattern, name)));
        let topics = matching.map(String::from).collect();
        self.subscribe(consumer, topics)
    }
}

impl Assignment for Group {
    fn begin(&mut self, consumer: &Consumer) -> Result<(), StartError> {
        let subscribed = if self.patterns.is_empty() { self.subscribe(consumer, Vec::new()) } else { Ok(()) };
        subscribed.map_err(|error| StartError::cannot("subscribe to the topics", error))
    }

    fn maintain(&mut self, consumer: &Consumer, has_moved: bool, is_final: bool) {
        if has_moved {
            consumer.context().store_positions(consumer);
        }
        if !self.patterns.is_empty() && !is_final && Instant::now() >= self.next_listing {
            let is_settled = self.look_for_topics(consumer).is_ok() && !self.subscribed.is_empty();
            self.next_listing =
                Instant::now() + if is_settled { self.interval } else { LISTING_TIMEOUT.min(self.interval) };
        }
    }
}
