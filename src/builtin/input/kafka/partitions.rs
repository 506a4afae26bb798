//! The state of each partition: how far it has been read, how far it is settled, and whether it is paused.
//!
//! A position never passes an unsettled batch. After a failed batch the partition is read again from that batch.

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
use crate::net::kafka::ErrorLog;
use crate::plugin::Pressure;

const SEEK_TIMEOUT: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_millis(1500);

pub type Consumer = BaseConsumer<PartitionStates>;

/// A topic and one of its partitions.
pub type PartitionId = (String, i32);

pub struct PartitionStates {
    pub error_log: ErrorLog,
    /// Whether a partition for which the group has no offset is read from its end.
    starts_at_end: bool,
    /// This lock is never held while the consumer is polled, since a rebalance takes it.
    states: Mutex<BTreeMap<PartitionId, PartitionState>>,
}

#[derive(Default)]
pub struct PartitionState {
    /// The next offset to emit, and (`position`) the first unsettled one. Both are `None` before the first message.
    next: Option<i64>,
    position: Option<i64>,
    has_moved: bool,
    /// The batches between `position` and `next`, each with its offsets and size.
    pending: Pending<(Range<i64>, usize)>,
    /// The state of a revoked partition is kept through the rebalance, which usually assigns it again.
    is_revoked: bool,
    /// The backpressure and the time that a paused partition waits for. Its messages are ignored until then.
    pause: Option<(Pressure, Instant)>,
    failures: Failures,
    /// The messages before this offset have failed too often, and become dead letters without being parsed.
    dead_letters_until: Option<i64>,
    end: Option<i64>,
}

fn list_of((topic, partition): &PartitionId) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition(topic, *partition);
    list
}

impl PartitionState {
    fn at(position: Option<i64>) -> Self {
        Self { next: position, position, has_moved: true, ..Self::default() }
    }

    fn pause(&mut self, name: &PartitionId, consumer: &Consumer, pressure: Pressure, until: Instant) {
        if self.pause.replace((pressure, until)).is_none() {
            let _ = consumer.pause(&list_of(name));
        }
    }

    fn resume_if_due(&mut self, name: &PartitionId, consumer: &Consumer, waker: &Waker) {
        let Some((pressure, until)) = &mut self.pause else { return };
        if Instant::now() >= *until && pressure.poll(waker).is_ready() {
            let seek = |next| consumer.seek(&name.0, name.1, Offset::Offset(next), SEEK_TIMEOUT);
            if consumer.resume(&list_of(name)).and_then(|()| self.next.map_or(Ok(()), seek)).is_ok() {
                self.pause = None;
            }
        }
    }

    fn advance_position(&mut self) {
        while let Some((offsets, _)) = self.pending.pop_settled(Waker::noop()) {
            self.position = Some(offsets.end);
            self.has_moved = true;
            self.failures = Failures::default();
            self.dead_letters_until.take_if(|until| offsets.end >= *until);
        }
    }

    /// If the oldest batch has failed, returns how long to wait before reading it again.
    fn rewind_after_failure(&mut self) -> Option<Duration> {
        let (offsets, _) = self.pending.pop_failed()?;
        let back_off = self.failures.add();
        self.next = Some(offsets.start);
        if self.failures.are_too_many() {
            self.dead_letters_until = Some(offsets.end);
        }
        Some(back_off)
    }
}

impl PartitionStates {
    pub fn new(starts_at_end: bool) -> Self {
        Self { error_log: ErrorLog::new(), starts_at_end, states: Mutex::default() }
    }

    pub fn open(&self, topic: &str, partition: i32, position: Option<i64>) {
        self.states.lock().insert((topic.into(), partition), PartitionState::at(position));
    }

    pub fn position(&self, topic: &str, partition: i32) -> Option<i64> {
        self.states.lock().get(&(topic.into(), partition))?.position
    }

    /// Called before a run of messages that starts at `offset`. Returns `None` if the messages must be ignored, and
    /// otherwise the offset before which they become dead letters.
    pub fn begin_run(&self, name: &PartitionId, offset: i64) -> Option<i64> {
        let mut states = self.states.lock();
        let state = states.get_mut(name).filter(|state| !state.is_revoked && state.pause.is_none())?;
        if state.next.is_none() {
            state.next = Some(offset);
            state.position = Some(offset);
            state.has_moved = true;
        }
        Some(state.dead_letters_until.unwrap_or(0))
    }

    /// Records an emitted batch. Returns false instead if the partition has been revoked since the run began.
    pub fn add(&self, name: &PartitionId, offsets: Range<i64>, size: usize, claim: Claim) -> bool {
        let mut states = self.states.lock();
        let Some(state) = states.get_mut(name).filter(|state| !state.is_revoked) else { return false };
        state.next = Some(offsets.end);
        state.pending.push((offsets, size), claim);
        true
    }

    pub fn pause(&self, name: &PartitionId, consumer: &Consumer, pressure: Pressure) {
        if let Some(state) = self.states.lock().get_mut(name) {
            state.pause(name, consumer, pressure, Instant::now());
        }
    }

    /// Applies the outcomes of the pending batches. Returns whether any position has moved.
    pub fn collect(&self, consumer: &Consumer) -> bool {
        let mut has_moved = false;
        for (name, state) in self.states.lock().iter_mut().filter(|(_, state)| !state.is_revoked) {
            state.advance_position();
            if let Some(back_off) = state.rewind_after_failure() {
                warn_throttled!(name; topic = name.0, partition = name.1, "messages were not delivered, and will be read again");
                state.pause(name, consumer, Pressure::default(), Instant::now() + back_off);
            }
            has_moved |= std::mem::take(&mut state.has_moved);
        }
        has_moved
    }

    /// The size of the unsettled messages.
    pub fn pending_size(&self) -> usize {
        self.states.lock().values().flat_map(|state| state.pending.open()).map(|(_, size)| size).sum()
    }

    pub fn resume_due_partitions(&self, consumer: &Consumer, waker: &Waker) {
        for (name, state) in self.states.lock().iter_mut().filter(|(_, state)| !state.is_revoked) {
            state.resume_if_due(name, consumer, waker);
        }
    }

    /// Stores the offsets, which librdkafka commits at intervals, before it releases a partition, and on closing.
    pub fn store_positions(&self, consumer: &Consumer) {
        let mut positions = TopicPartitionList::new();
        for ((topic, partition), state) in self.states.lock().iter().filter(|(_, state)| !state.is_revoked) {
            let Some(position) = state.position else { continue };
            let _ = positions.add_partition_offset(topic, *partition, Offset::Offset(position));
        }
        let _ = consumer.store_offsets(&positions);
    }

    /// Blocks while it asks the brokers for the end offsets, since these are not updated for a paused partition.
    pub fn report(&self, consumer: &Consumer) -> Vec<PartitionReport> {
        let mut asked = TopicPartitionList::new();
        for ((topic, partition), _) in self.states.lock().iter().filter(|(_, state)| !state.is_revoked) {
            let _ = asked.add_partition_offset(topic, *partition, Offset::End);
        }
        let ends =
            consumer.offsets_for_times(asked, REQUEST_TIMEOUT).map(|ends| ends.to_topic_map()).unwrap_or_default();
        if !ends.is_empty() {
            self.error_log.clear();
        }
        let report = |(name, state): (&PartitionId, &mut PartitionState)| {
            if let Some(&Offset::Offset(end)) = ends.get(name) {
                state.end = Some(end);
            }
            let lag =
                state.end.map(|end| (end.max(state.next.unwrap_or(0)) - state.position.unwrap_or(end)).max(0) as u64);
            let (topic, partition) = name.clone();
            PartitionReport { topic, partition, position: state.position, lag, is_paused: state.pause.is_some() }
        };
        self.states.lock().iter_mut().filter(|(_, state)| !state.is_revoked).map(report).collect()
    }

    fn revoke(&self, consumer: &Consumer, partitions: &TopicPartitionList) {
        self.states.lock().values_mut().for_each(PartitionState::advance_position);
        self.store_positions(consumer);
        let _ = consumer.resume(partitions);
        let mut states = self.states.lock();
        let is_lost = consumer.assignment_lost();
        for name in partitions.to_topic_map().into_keys() {
            match states.get_mut(&name) {
                // Other members may have read further in the meantime, so their committed offsets apply.
                Some(_) if is_lost => drop(states.remove(&name)),
                Some(state) => {
                    state.is_revoked = true;
                    state.pause = None;
                }
                None => {}
            }
        }
    }

    /// Returns the end offsets of the partitions that have no committed offset. These are committed at once, so that
    /// messages which reach a quiet partition during a restart are not skipped.
    fn starts(consumer: &Consumer, partitions: &TopicPartitionList) -> KafkaResult<HashMap<PartitionId, Offset>> {
        let mut fresh = consumer.committed_offsets(partitions.clone(), REQUEST_TIMEOUT)?.to_topic_map();
        fresh.retain(|_, offset| std::mem::replace(offset, Offset::End) == Offset::Invalid);
        if fresh.is_empty() {
            return Ok(fresh);
        }
        Ok(consumer.offsets_for_times(TopicPartitionList::from_topic_map(&fresh)?, REQUEST_TIMEOUT)?.to_topic_map())
    }

    fn assign(&self, consumer: &Consumer, partitions: &TopicPartitionList) {
        let ask = |_| Self::starts(consumer, partitions).ok();
        let starts = if self.starts_at_end { (0..3).find_map(ask) } else { Some(HashMap::new()) };
        let starts = starts.unwrap_or_else(|| {
            tracing::warn!("the brokers do not answer, so partitions without an offset are read from their beginning");
            HashMap::new()
        });
        let mut states = self.states.lock();
        for mut partition in partitions.elements() {
            let name = (partition.topic().into(), partition.partition());
            let start = starts.get(&name).and_then(|offset| offset.to_raw()).filter(|&offset| offset >= 0);
            let state = states.entry(name).or_insert_with(|| PartitionState::at(start));
            state.is_revoked = false;
            state.has_moved = true;
            // The messages between the committed offset and `next` are in the buffers already.
            let _ = state.next.map(|next| partition.set_offset(Offset::Offset(next)));
        }
        states.retain(|_, state| !state.is_revoked);
    }
}

impl ClientContext for PartitionStates {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.error_log.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.error_log.record(&error, reason);
    }
}

impl ConsumerContext for PartitionStates {
    fn pre_rebalance(&self, consumer: &Consumer, rebalance: &Rebalance<'_>) {
        match rebalance {
            Rebalance::Assign(partitions) => self.assign(consumer, partitions),
            Rebalance::Revoke(partitions) => self.revoke(consumer, partitions),
            Rebalance::Error(error) => self.error_log.record(error, &error.to_string()),
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        use RDKafkaErrorCode::{NoOffset, RebalanceInProgress};
        match result {
            Err(error) if !matches!(error.rdkafka_error_code(), Some(NoOffset | RebalanceInProgress)) => {
                self.error_log
                    .record(&error, &format!("cannot commit offsets, so messages may be duplicated: {error}"));
            }
            _ => {}
        }
    }
}
