//! Matches the events of two agents as they arrive, and holds those that the other agent has yet to give.
//!
//! No timeout makes an event missing. An event is *confirmed* as unmatched once the other agent has caught up with a
//! moment at least `hold` after its arrival. It is judged once its own agent has done the same after that, since by then
//! any unequal event from the same line is confirmed too. All times count from the start of the comparison.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::difference::{self, Comparer, Difference};
use super::normalize::normalize;
use super::partners::PartnerIndex;
use super::protocol::{Captured, Side};
use crate::event::Record;

/// Fluentd reads a log at least once a second, so it loses the lines of no longer than this at a truncation.
const NEAR_TRUNCATION: Duration = Duration::from_secs(2);
const MAX_TRUNCATIONS: usize = 1024;

/// For each agent.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Past this the agent waits for the other. If both are past it, they go on, and past twice this only hashes are kept.
    pub bytes: usize,
    pub events: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { bytes: 16 << 20, events: 250_000 }
    }
}

pub enum Outcome {
    Equal(Captured),
    /// Fluentd's event, and how tailfwd's differs. `None` if only a hash of one of them was kept.
    Unequal(Option<(Captured, Vec<Difference>)>),
    /// Only this agent gave the event.
    Only(Side, Option<Captured>),
    /// Only tailfwd gave the event, just as a log was truncated. Fluentd loses such lines.
    AtTruncation,
}

struct Waiting {
    hash: u64,
    text_hash: u64,
    event: Option<Box<Captured>>,
    arrived: Duration,
    confirmed: Option<Duration>,
}

/// An output, and an event's serial number.
type Key = (usize, u64);

/// The unmatched events of one agent.
#[derive(Default)]
struct Backlog {
    events: BTreeMap<Key, Waiting>,
    by_hash: BTreeSet<(u64, u64)>,
    bytes: usize,
    /// The agent has given the events of all that was written by this time.
    caught_up: Duration,
}

impl Backlog {
    fn remove(&mut self, key: Key) -> Option<Waiting> {
        let waiting = self.events.remove(&key)?;
        self.by_hash.remove(&(waiting.hash, key.1));
        self.bytes -= waiting.event.as_ref().map_or(0, |event| event.size());
        Some(waiting)
    }
}

pub struct Window<'a> {
    comparer: &'a Comparer<'a>,
    hold: Duration,
    limits: Limits,
    backlogs: [Backlog; 2],
    serial: u64,
    /// When tailfwd has reported the latest truncations, in order.
    truncations: VecDeque<Duration>,
}

fn in_order<T>(side: Side, own: T, other: T) -> [T; 2] {
    if side == Side::Fluentd { [own, other] } else { [other, own] }
}

impl<'a> Window<'a> {
    pub fn new(comparer: &'a Comparer<'a>, hold: Duration, limits: Limits) -> Self {
        Self { comparer, hold, limits, backlogs: Default::default(), serial: 0, truncations: VecDeque::new() }
    }

    pub fn note_truncation(&mut self, now: Duration) {
        self.truncations.drain(..self.truncations.len().saturating_sub(MAX_TRUNCATIONS));
        self.truncations.push_back(now);
    }

    /// Returns the outcome if the other agent has given an event with the same tag, time and record.
    pub fn add(&mut self, side: Side, mut event: Captured, now: Duration) -> Option<Outcome> {
        let format = self.comparer.outputs.get(event.output).and_then(|output| output.format.as_deref());
        if let Some((format, text)) = format.zip(event.text.as_mut()) {
            normalize(format, text);
        }
        let hash = difference::event_hash(&event);
        let text_hash = difference::text_hash(&event);
        let other = &mut self.backlogs[side.other() as usize];
        let twin = other.by_hash.range((hash, 0)..=(hash, u64::MAX)).next().map(|&(_, serial)| (event.output, serial));
        if let Some(twin) = twin.and_then(|key| other.remove(key)) {
            return Some(if twin.text_hash == text_hash {
                Outcome::Equal(event)
            } else {
                self.unequal(side, Some(event), twin)
            });
        }
        self.serial += 1;
        let key = (event.output, self.serial);
        let backlog = &mut self.backlogs[side as usize];
        let event = (backlog.bytes < 2 * self.limits.bytes).then(|| Box::new(event));
        backlog.bytes += event.as_ref().map_or(0, |event| event.size());
        backlog.by_hash.insert((hash, self.serial));
        backlog.events.insert(key, Waiting { hash, text_hash, event, arrived: now, confirmed: None });
        None
    }

    fn unequal(&self, side: Side, own: Option<Captured>, other: Waiting) -> Outcome {
        Outcome::Unequal(own.zip(other.event).map(|(own, other)| {
            let [fluentd, tailfwd] = in_order(side, own, *other);
            let differences = self.comparer.differences([&fluentd, &tailfwd]);
            (fluentd, differences)
        }))
    }

    /// Whether no more events of this agent should be read for now.
    pub fn is_full(&self, side: Side) -> bool {
        let is_large = |side: Side| self.backlogs[side as usize].bytes >= self.limits.bytes;
        self.backlogs[side as usize].events.len() >= self.limits.events || (is_large(side) && !is_large(side.other()))
    }

    /// When the oldest unmatched event arrived.
    pub fn oldest(&self) -> Option<Duration> {
        let firsts = self.backlogs.iter().flat_map(|backlog| {
            let first_from = |output| backlog.events.range((output, 0)..).next();
            std::iter::successors(first_from(0), move |((output, _), _)| first_from(output + 1))
        });
        firsts.map(|(_, waiting)| waiting.arrived).min()
    }

    pub fn caught_up(&self, side: Side) -> Duration {
        self.backlogs[side as usize].caught_up
    }

    /// Notes that an agent has given the events of all that was written by `moment`.
    pub fn catch_up(&mut self, side: Side, moment: Duration) {
        self.backlogs[side as usize].caught_up = moment;
    }

    /// Reports the events that can no longer be matched, each with its output.
    pub fn judge(&mut self, now: Duration, mut report: impl FnMut(usize, Outcome)) {
        let hold = self.hold;
        for side in Side::BOTH {
            let caught_up = self.caught_up(side.other());
            let events = self.backlogs[side as usize].events.values_mut();
            events
                .filter(|waiting| waiting.arrived + hold <= caught_up)
                .for_each(|waiting| _ = waiting.confirmed.get_or_insert(now));
        }
        for side in Side::BOTH {
            // An agent that is not being read cannot catch up.
            let is_forced = self.is_full(side);
            let backlog = &self.backlogs[side as usize];
            let is_due =
                |waiting: &Waiting| waiting.confirmed.is_some_and(|at| is_forced || at + hold <= backlog.caught_up);
            let due = backlog.events.iter().filter(|(_, waiting)| is_due(waiting));
            // Events of which only a hash is kept come last, so that they take no other event's partner.
            let mut due =
                Vec::from_iter(due.map(|(&(output, serial), waiting)| (output, waiting.event.is_none(), serial)));
            due.sort_unstable();
            for lane in due.chunk_by(|first, second| first.0 == second.0) {
                let output = lane[0].0;
                let serials = lane.iter().map(|&(.., serial)| serial);
                self.judge_output(side, output, serials, is_forced, |outcome| report(output, outcome));
            }
        }
    }

    /// Pairs each of these events with one of the other agent's, if one is alike.
    fn judge_output(
        &mut self,
        side: Side,
        output: usize,
        serials: impl Iterator<Item = u64>,
        is_forced: bool,
        mut report: impl FnMut(Outcome),
    ) {
        let mut index = PartnerIndex::default();
        let mut whole = Vec::new();
        let mut hashed = Vec::new();
        let lane = self.backlogs[side.other() as usize].events.range((output, 0)..=(output, u64::MAX));
        for (&(_, serial), waiting) in lane.rev().filter(|(_, waiting)| is_forced || waiting.confirmed.is_some()) {
            match &waiting.event {
                Some(event) => {
                    index.insert(serial, event);
                    whole.push(serial);
                }
                None => hashed.push(serial),
            }
        }
        for serial in serials {
            let Some(waiting) = self.backlogs[side as usize].remove((output, serial)) else { continue };
            let event = waiting.event.map(|event| *event);
            // The true partner may be among the hashes, so only a close one is believed then.
            let farthest = if hashed.is_empty() { usize::MAX } else { 1 };
            let closest = event.as_ref().and_then(|event| self.closest(side, event, &index, farthest));
            let others = &mut self.backlogs[side.other() as usize];
            let mut unpaired =
                std::iter::from_fn(|| whole.pop()).filter(|&serial| others.events.contains_key(&(output, serial)));
            let partner =
                closest.or_else(|| hashed.pop()).or_else(|| if event.is_none() { unpaired.next() } else { None });
            match partner.and_then(|serial| Some((serial, others.remove((output, serial))?))) {
                Some((serial, partner)) => {
                    partner.event.iter().for_each(|event| index.remove(serial, event));
                    report(self.unequal(side, event, partner));
                }
                None if side == Side::Tailfwd
                    && self.truncations.iter().any(|at| at.abs_diff(waiting.arrived) <= NEAR_TRUNCATION) =>
                {
                    report(Outcome::AtTruncation)
                }
                None => report(Outcome::Only(side, event)),
            }
        }
    }

    /// The other agent's event that most likely comes from the same line, and differs in at most `farthest` fields.
    fn closest(&self, side: Side, event: &Captured, index: &PartnerIndex, farthest: usize) -> Option<u64> {
        let others = &self.backlogs[side.other() as usize].events;
        let has_several_fields = Record::new(&event.record).fields().nth(2).is_some();
        let mut best = None;
        for serial in index.candidates(event) {
            let events = in_order(side, event, others.get(&(event.output, serial))?.event.as_deref()?);
            let differences = self.comparer.differences(events);
            let distance = differences.iter().filter(|difference| difference.improvement.is_none()).count();
            if distance <= farthest
                && difference::are_alike(events, &differences)
                && best.is_none_or(|best| (distance, serial) < best)
            {
                best = Some((distance, serial));
                if distance == 0 || (differences.len() == 1 && has_several_fields) {
                    break;
                }
            }
        }
        best.map(|(_, serial)| serial)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cli::shadow::difference::OutputFacts;
    use crate::cli::shadow::improvements::SpecialFields;
    use crate::cli::shadow::protocol::Side::{Fluentd, Tailfwd};
    use crate::cli::shadow::protocol::tests::event;

    const fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn with_window(limits: Limits, test: impl FnOnce(&mut Window<'_>)) {
        let comparer =
            Comparer { outputs: &[OutputFacts::default()], special_fields: &SpecialFields::default(), reading_time: 0 };
        test(&mut Window::new(&comparer, at(2), limits));
    }

    fn name(outcome: Outcome) -> String {
        match outcome {
            Outcome::Equal(_) => "equal".into(),
            Outcome::Unequal(None) => "unequal".into(),
            Outcome::Unequal(Some((_, found))) => Vec::from_iter(found.into_iter().map(|found| found.field)).join(" "),
            Outcome::AtTruncation => "at a truncation".into(),
            Outcome::Only(side, _) => format!("only {}", side.name()),
        }
    }

    /// Lets `sides` catch up with `now`, and returns the outcomes.
    fn judged(window: &mut Window<'_>, sides: &[Side], now: u64) -> Vec<String> {
        sides.iter().for_each(|&side| window.catch_up(side, at(now)));
        let mut outcomes = Vec::new();
        window.judge(at(now), |_, outcome| outcomes.push(name(outcome)));
        outcomes
    }

    #[test]
    fn a_slow_agent_misses_nothing() {
        with_window(Limits::default(), |window| {
            assert!(window.add(Tailfwd, event(json!({"n": 1})), at(0)).is_none());
            assert_eq!([judged(window, &[Tailfwd], 1000), judged(window, &[Tailfwd], 2000)].concat(), [""; 0]);
            assert_eq!(window.add(Fluentd, event(json!({"n": 1})), at(3000)).map(name).unwrap(), "equal");
            assert_eq!(window.oldest(), None);
        });
    }

    #[test]
    fn an_event_is_missing_once_the_other_agent_has_caught_up_and_its_timers_have_run() {
        with_window(Limits::default(), |window| {
            [Fluentd, Tailfwd, Fluentd]
                .into_iter()
                .for_each(|side| _ = window.add(side, event(json!({"n": 1})), at(10)));
            assert_eq!([11, 12, 13].map(|now| judged(window, &Side::BOTH, now)).concat(), [""; 0]);
            assert_eq!(judged(window, &Side::BOTH, 14), ["only Fluentd"]);
        });
    }

    #[test]
    fn a_truncation_explains_only_tailfwds_events_of_that_moment() {
        with_window(Limits::default(), |window| {
            window.add(Tailfwd, event(json!({"n": 1})), at(5));
            window.add(Tailfwd, event(json!({"n": 2})), at(10));
            window.add(Fluentd, Captured { tag: b"other".into(), ..event(json!({"m": 3})) }, at(10));
            window.note_truncation(at(10));
            let outcomes = [20, 30].map(|now| judged(window, &Side::BOTH, now)).concat();
            assert_eq!(outcomes, ["only Fluentd", "only tailfwd", "at a truncation"]);
        });
    }

    #[test]
    fn unequal_events_pair_up_in_any_order_but_not_with_one_in_flight() {
        with_window(Limits::default(), |window| {
            for line in [1, 2, 3] {
                window.add(Fluentd, event(json!({"line": line, "code": "200"})), at(0));
            }
            for line in [2, 1] {
                window.add(Tailfwd, event(json!({"line": line, "code": 200})), at(1));
            }
            judged(window, &Side::BOTH, 3);
            window.add(Tailfwd, event(json!({"line": 4, "code": "200"})), at(4));
            assert_eq!(judged(window, &Side::BOTH, 5), ["record.code", "record.code", "only Fluentd"]);
            assert_eq!(window.oldest(), Some(at(4)));
        });
    }

    #[test]
    fn a_partner_is_found_far_down_the_queue() {
        with_window(Limits::default(), |window| {
            for line in 0..2000 {
                window.add(Fluentd, event(json!({"host": "a", "line": line, "code": "200"})), at(0));
                window.add(Tailfwd, event(json!({"host": "a", "line": 1999 - line, "code": 200})), at(0));
            }
            judged(window, &Side::BOTH, 2);
            assert_eq!(judged(window, &Side::BOTH, 4), vec!["record.code"; 2000]);
        });
    }

    #[test]
    fn the_agent_that_is_ahead_waits_until_the_other_has_caught_up() {
        with_window(Limits { bytes: 1000, events: 100 }, |window| {
            let count = (0..)
                .take_while(|n| {
                    !window.is_full(Tailfwd) && window.add(Tailfwd, event(json!({"n": n})), at(0)).is_none()
                })
                .count();
            assert!(count < 20 && !window.is_full(Fluentd));
            assert_eq!(judged(window, &[], 100), [""; 0]);
            assert_eq!(judged(window, &[Fluentd], 100), vec!["only tailfwd"; count]);
            assert!(!window.is_full(Tailfwd));
        });
    }

    #[test]
    fn agents_that_read_in_different_orders_are_matched_by_hashes() {
        with_window(Limits { bytes: 1000, events: 100 }, |window| {
            for n in 0..99 {
                window.add(Fluentd, event(json!({"a": n})), at(0));
                window.add(Tailfwd, event(json!({"b": n})), at(0));
            }
            assert!(window.backlogs.iter().all(|backlog| backlog.bytes < 2200));
            assert!(!window.is_full(Fluentd) && !window.is_full(Tailfwd));
            for n in 0..99 {
                assert_eq!(window.add(Fluentd, event(json!({"b": n})), at(1)).map(name).unwrap(), "equal");
                assert_eq!(window.add(Tailfwd, event(json!({"a": n})), at(1)).map(name).unwrap(), "equal");
            }
        });
    }
}
