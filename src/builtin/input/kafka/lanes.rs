//! Where each partition stands: what has been read of it, what is safe, and whether it is paused.
//!
//! A position moves only over the unbroken run of settled batches. After a failed one the partition is read again from
//! there.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use crate::builtin::input::pending::{Failures, Pending};
use crate::event::Claim;
use crate::metrics::report::PartitionReport;
use crate::metrics::warn_throttled;
use crate::net::kafka::Complaints;
use crate::plugin::Pressure;

const SEEK_PATIENCE: Duration = Duration::from_secs(1);
const ASKING_PATIENCE: Duration = Duration::from_millis(1500);

pub type Consumer = BaseConsumer<Lanes>;

/// A topic and one of its partitions.
pub type Name = (String, i32);

pub struct Lanes {
    pub complaints: Complaints,
    /// A partition that the group has no offset for is read from its end.
    starts_at_end: bool,
    /// Its lock is never held while the consumer is polled, since a rebalance takes it.
    lanes: Mutex<BTreeMap<Name, Lane>>,
}

#[derive(Default)]
pub struct Lane {
    /// The next offset to hand on, and the first that is not safe. `None` before the first message.
    next: Option<i64>,
    position: Option<i64>,
    has_moved: bool,
    /// The batches in between, each with its offsets and size.
    pending: Pending<(Range<i64>, usize)>,
    /// It is kept through a rebalance, which usually gives the partition back.
    is_revoked: bool,
    /// What a paused partition waits for. Its messages are passed over, since it resumes from `next`.
    pause: Option<(Pressure, Instant)>,
    failures: Failures,
    /// The messages before this offset have failed too often to be parsed again.
    condemned_until: Option<i64>,
    end: Option<i64>,
}

fn list_of((topic, partition): &Name) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition(topic, *partition);
    list
}

impl Lane {
    fn pause(&mut self, name: &Name, consumer: &Consumer, pressure: Pressure, until: Instant) {
        if self.pause.replace((pressure, until)).is_none() {
            let _ = consumer.pause(&list_of(name));
        }
    }

    fn resume_if_due(&mut self, name: &Name, consumer: &Consumer, waker: &Waker) {
        let Some((pressure, until)) = &mut self.pause else { return };
        if Instant::now() >= *until && pressure.poll(waker).is_ready() {
            let seek = |next| consumer.seek(&name.0, name.1, Offset::Offset(next), SEEK_PATIENCE);
            if consumer.resume(&list_of(name)).and_then(|()| self.next.map_or(Ok(()), seek)).is_ok() {
                self.pause = None;
            }
        }
    }

    fn pass_settled(&mut self) {
        while let Some((offsets, _)) = self.pending.pop_settled(Waker::noop()) {
            (self.position, self.has_moved, self.failures) = (Some(offsets.end), true, Failures::default());
            self.condemned_until.take_if(|until| offsets.end >= *until);
        }
    }

    /// If the oldest batch has failed, returns how long to wait before reading it again.
    fn rewind_after_failure(&mut self) -> Option<Duration> {
        let (offsets, _) = self.pending.pop_failed()?;
        let back_off = self.failures.add();
        self.next = Some(offsets.start);
        if self.failures.are_too_many() {
            self.condemned_until = Some(offsets.end);
        }
        Some(back_off)
    }
}

impl Lanes {
    pub fn new(starts_at_end: bool) -> Self {
        Self { complaints: Complaints::new(), starts_at_end, lanes: Mutex::default() }
    }

    pub fn open(&self, topic: &str, partition: i32, position: Option<i64>) {
        self.lanes
            .lock()
            .insert((topic.into(), partition), Lane { next: position, position, has_moved: true, ..Lane::default() });
    }

    pub fn position(&self, topic: &str, partition: i32) -> Option<i64> {
        self.lanes.lock().get(&(topic.into(), partition))?.position
    }

    /// Precedes a run of messages from `offset` on. `None` if they are to be passed over, and else the offset before which
    /// they are to be set aside.
    pub fn admit(&self, name: &Name, offset: i64) -> Option<i64> {
        let mut lanes = self.lanes.lock();
        let lane = lanes.get_mut(name).filter(|lane| !lane.is_revoked && lane.pause.is_none())?;
        if lane.next.is_none() {
            (lane.next, lane.position, lane.has_moved) = (Some(offset), Some(offset), true);
        }
        Some(lane.condemned_until.unwrap_or(0))
    }

    /// Returns false, and notes nothing, if the partition has been taken away since the run began.
    pub fn add(&self, name: &Name, offsets: Range<i64>, size: usize, claim: Claim) -> bool {
        let mut lanes = self.lanes.lock();
        let Some(lane) = lanes.get_mut(name).filter(|lane| !lane.is_revoked) else { return false };
        lane.next = Some(offsets.end);
        lane.pending.push((offsets, size), claim);
        true
    }

    pub fn pause(&self, name: &Name, consumer: &Consumer, pressure: Pressure) {
        self.lanes
            .lock()
            .get_mut(name)
            .into_iter()
            .for_each(|lane| lane.pause(name, consumer, pressure.clone(), Instant::now()));
    }

    /// Takes note of receipts. Returns whether any position has moved.
    pub fn collect(&self, consumer: &Consumer) -> bool {
        let mut has_moved = false;
        for (name, lane) in self.lanes.lock().iter_mut().filter(|(_, lane)| !lane.is_revoked) {
            lane.pass_settled();
            if let Some(back_off) = lane.rewind_after_failure() {
                warn_throttled!(name; topic = name.0, partition = name.1, "messages were not delivered, and will be read again");
                lane.pause(name, consumer, Pressure::default(), Instant::now() + back_off);
            }
            has_moved |= std::mem::take(&mut lane.has_moved);
        }
        has_moved
    }

    /// The size of the messages that are not safe.
    pub fn pending_size(&self) -> usize {
        self.lanes.lock().values().flat_map(|lane| lane.pending.open()).map(|(_, size)| size).sum()
    }

    pub fn resume_those_due(&self, consumer: &Consumer, waker: &Waker) {
        let mut lanes = self.lanes.lock();
        lanes
            .iter_mut()
            .filter(|(_, lane)| !lane.is_revoked)
            .for_each(|(name, lane)| lane.resume_if_due(name, consumer, waker));
    }

    /// librdkafka commits what is stored: at intervals, before it gives a partition up, and when it closes.
    pub fn store_positions(&self, consumer: &Consumer) {
        let mut positions = TopicPartitionList::new();
        for ((topic, partition), lane) in self.lanes.lock().iter().filter(|(_, lane)| !lane.is_revoked) {
            let _ = lane
                .position
                .map(|position| positions.add_partition_offset(topic, *partition, Offset::Offset(position)));
        }
        let _ = consumer.store_offsets(&positions);
    }

    /// Asks the brokers where the partitions end, since a paused one hears nothing of it. Blocks.
    pub fn report(&self, consumer: &Consumer) -> Vec<PartitionReport> {
        let mut asked = TopicPartitionList::new();
        for ((topic, partition), _) in self.lanes.lock().iter().filter(|(_, lane)| !lane.is_revoked) {
            let _ = asked.add_partition_offset(topic, *partition, Offset::End);
        }
        let ends =
            consumer.offsets_for_times(asked, ASKING_PATIENCE).map(|ends| ends.to_topic_map()).unwrap_or_default();
        if !ends.is_empty() {
            self.complaints.clear();
        }
        let report = |(name, lane): (&Name, &mut Lane)| {
            if let Some(&Offset::Offset(end)) = ends.get(name) {
                lane.end = Some(end);
            }
            let lag =
                lane.end.map(|end| (end.max(lane.next.unwrap_or(0)) - lane.position.unwrap_or(end)).max(0) as u64);
            let (topic, partition) = name.clone();
            PartitionReport { topic, partition, position: lane.position, lag, is_paused: lane.pause.is_some() }
        };
        self.lanes.lock().iter_mut().filter(|(_, lane)| !lane.is_revoked).map(report).collect()
    }

    fn revoke(&self, consumer: &Consumer, partitions: &TopicPartitionList) {
        self.lanes.lock().values_mut().for_each(Lane::pass_settled);
        self.store_positions(consumer);
        let _ = consumer.resume(partitions);
        let (mut lanes, is_lost) = (self.lanes.lock(), consumer.assignment_lost());
        for name in partitions.to_topic_map().into_keys() {
            match lanes.get_mut(&name) {
                // Others may have read on since, and what they committed holds.
                Some(_) if is_lost => drop(lanes.remove(&name)),
                Some(lane) => (lane.is_revoked, lane.pause) = (true, None),
                None => {}
            }
        }
    }

    /// The ends of the partitions that have no offset yet. They are committed, or what comes to a quiet partition during a
    /// restart would be passed over.
    fn starts(&self, consumer: &Consumer, partitions: &TopicPartitionList) -> KafkaResult<HashMap<Name, Offset>> {
        let mut fresh = consumer.committed_offsets(partitions.clone(), ASKING_PATIENCE)?.to_topic_map();
        fresh.retain(|_, offset| std::mem::replace(offset, Offset::End) == Offset::Invalid);
        if fresh.is_empty() {
            return Ok(fresh);
        }
        Ok(consumer.offsets_for_times(TopicPartitionList::from_topic_map(&fresh)?, ASKING_PATIENCE)?.to_topic_map())
    }

    fn assign(&self, consumer: &Consumer, partitions: &TopicPartitionList) {
        let ask = || {
            let starts = (0..3).find_map(|_| self.starts(consumer, partitions).ok());
            if starts.is_none() {
                tracing::warn!(
                    "the brokers do not answer, so partitions without an offset are read from their beginning"
                );
            }
            starts
        };
        let starts = self.starts_at_end.then(ask).flatten().unwrap_or_default();
        let mut lanes = self.lanes.lock();
        for mut partition in partitions.elements() {
            let name = (partition.topic().into(), partition.partition());
            let start = starts.get(&name).and_then(|offset| offset.to_raw()).filter(|&offset| offset >= 0);
            let lane = lanes.entry(name).or_insert(Lane { next: start, position: start, ..Lane::default() });
            (lane.is_revoked, lane.has_moved) = (false, true);
            // What lies between the committed offset and this one is in the buffers already.
            let _ = lane.next.map(|next| partition.set_offset(Offset::Offset(next)));
        }
        lanes.retain(|_, lane| !lane.is_revoked);
    }
}

impl ClientContext for Lanes {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.complaints.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.complaints.note(&error, reason);
    }
}

impl ConsumerContext for Lanes {
    fn pre_rebalance(&self, consumer: &Consumer, rebalance: &Rebalance<'_>) {
        match rebalance {
            Rebalance::Assign(partitions) => self.assign(consumer, partitions),
            Rebalance::Revoke(partitions) => self.revoke(consumer, partitions),
            Rebalance::Error(error) => self.complaints.note(error, &error.to_string()),
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        use RDKafkaErrorCode::{NoOffset, RebalanceInProgress};
        match result {
            Err(error) if !matches!(error.rdkafka_error_code(), Some(NoOffset | RebalanceInProgress)) => {
                self.complaints.note(&error, &format!("cannot commit offsets, so messages may be repeated: {error}"));
            }
            _ => {}
        }
    }
}
