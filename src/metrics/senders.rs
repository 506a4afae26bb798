//! How many events each sender of a listening input has sent, and when it was last heard.
//!
//! Addresses are unlimited and can be spoofed, so the table is bounded. Only time removes a sender: if new addresses
//! did, a flood would push out the silent hosts, which are the ones that an operator is looking for.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::report::SenderReport;

pub const MAX_SENDERS: usize = 4096;
/// Long enough for a host that fell silent on a Friday to be listed on Monday.
const RETENTION: Duration = Duration::from_secs(4 * 86_400);
/// A rate covers this many minutes, of which the last is the current one. Many senders flush only once a minute.
const RATE_MINUTES: usize = 5;
const MAX_HOSTNAME_BYTES: usize = 253;

/// The name that a sender gives in its handshake. It is not verified, so it never identifies a sender.
#[derive(Clone)]
pub struct ClaimedHostname(Arc<str>);

impl ClaimedHostname {
    /// `None` unless the text has the form of a host name.
    pub fn new(text: &[u8]) -> Option<Self> {
        let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_".contains(byte);
        let is_valid = (1..=MAX_HOSTNAME_BYTES).contains(&text.len()) && text.iter().all(is_allowed);
        is_valid.then(|| Self(String::from_utf8_lossy(text).into()))
    }
}

pub struct SenderTable {
    /// All times in the table count from here.
    created: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    listed: HashMap<IpAddr, Sender>,
    /// The sum of the senders that found the table full.
    others: Option<Sender>,
    /// The minute of the last search for expired senders.
    expired_in: u64,
}

#[derive(Default)]
struct Sender {
    hostname: Option<ClaimedHostname>,
    events: u64,
    last_heard: Duration,
    /// The events of each minute, starting with that of `last_heard` and going back.
    recent: [u64; RATE_MINUTES],
}

impl Default for SenderTable {
    fn default() -> Self {
        Self { created: Instant::now(), state: Mutex::default() }
    }
}

impl SenderTable {
    /// Counts the events of one batch. A batch without events does not count as hearing from the sender.
    pub fn add(&self, address: IpAddr, hostname: Option<&ClaimedHostname>, events: usize) {
        let now = self.created.elapsed();
        self.state.lock().add(address, hostname, events, now);
    }

    /// Counts one event for each address, with one lock for them all.
    pub fn add_each(&self, addresses: impl Iterator<Item = IpAddr>) {
        let now = self.created.elapsed();
        let mut state = self.state.lock();
        addresses.for_each(|address| state.add(address, None, 1, now));
    }

    /// The listed senders, the longest silent first, and then the sum of the others.
    pub fn reports(&self) -> Vec<SenderReport> {
        self.state.lock().reports(self.created.elapsed())
    }
}

impl State {
    fn add(&mut self, address: IpAddr, hostname: Option<&ClaimedHostname>, events: usize, now: Duration) {
        if events == 0 {
            return;
        }
        self.expire(now);
        if self.listed.len() >= MAX_SENDERS && !self.listed.contains_key(&address) {
            return self.others.get_or_insert_default().add(events as u64, now);
        }
        let sender = self.listed.entry(address).or_default();
        sender.hostname = hostname.cloned();
        sender.add(events as u64, now);
    }

    /// Passes over the table at most once a minute.
    fn expire(&mut self, now: Duration) {
        if self.expired_in < minute(now) {
            self.expired_in = minute(now);
            self.listed.retain(|_, sender| sender.silence(now) < RETENTION);
            self.others.take_if(|others| others.silence(now) >= RETENTION);
        }
    }

    fn reports(&mut self, now: Duration) -> Vec<SenderReport> {
        self.expire(now);
        let mut reports =
            Vec::from_iter(self.listed.iter().map(|(&address, sender)| sender.report(Some(address), now)));
        reports.sort_unstable_by_key(|report| (std::cmp::Reverse(report.silent_seconds), report.address));
        reports.extend(self.others.as_ref().map(|others| others.report(None, now)));
        reports
    }
}

impl Sender {
    fn add(&mut self, events: u64, now: Duration) {
        let passed = self.minutes_passed(now);
        self.recent.rotate_right(passed);
        self.recent[..passed].fill(0);
        self.recent[0] += events;
        self.events += events;
        // Threads read the clock before they get the lock, so their times may arrive out of order.
        self.last_heard = self.last_heard.max(now);
    }

    fn silence(&self, now: Duration) -> Duration {
        now.saturating_sub(self.last_heard)
    }

    /// How many of the minutes in `recent` are too old for the rate by now.
    fn minutes_passed(&self, now: Duration) -> usize {
        minute(now).saturating_sub(minute(self.last_heard)).min(RATE_MINUTES as u64) as usize
    }

    fn report(&self, address: Option<IpAddr>, now: Duration) -> SenderReport {
        let events: u64 = self.recent[..RATE_MINUTES - self.minutes_passed(now)].iter().sum();
        let first_minute = minute(now).saturating_sub(RATE_MINUTES as u64 - 1);
        let seconds = now.as_secs_f64() - 60.0 * first_minute as f64;
        SenderReport {
            address,
            hostname: self.hostname.as_ref().map(|name| name.0.to_string()),
            events: self.events,
            events_per_second: events as f64 / seconds.max(1.0),
            silent_seconds: self.silence(now).as_secs(),
        }
    }
}

fn minute(time: Duration) -> u64 {
    time.as_secs() / 60
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(number: usize) -> IpAddr {
        IpAddr::from((number as u32).to_be_bytes())
    }

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    #[test]
    fn a_flood_is_summed_and_pushes_out_no_silent_host() {
        let mut state = State::default();
        state.add(address(0), None, 7, at(0));
        (1..100_000).for_each(|number| state.add(address(number), None, 1, at(3600)));
        state.add(address(1), None, 1, at(3601));
        let reports = state.reports(at(3602));
        assert_eq!(reports.len(), MAX_SENDERS + 1);
        let figures = |report: &SenderReport| (report.address, report.events, report.silent_seconds);
        assert_eq!(figures(&reports[0]), (Some(address(0)), 7, 3602));
        assert_eq!(figures(&reports[MAX_SENDERS - 1]), (Some(address(1)), 2, 1));
        assert_eq!(figures(&reports[MAX_SENDERS]), (None, 100_000 - MAX_SENDERS as u64, 2));
    }

    #[test]
    fn expired_senders_make_room() {
        let mut state = State::default();
        (0..=MAX_SENDERS).for_each(|number| state.add(address(number), None, 1, at(0)));
        state.add(address(0), None, 1, at(100));
        state.add(address(MAX_SENDERS), None, 1, RETENTION);
        let addresses = Vec::from_iter(state.reports(RETENTION).iter().map(|report| report.address));
        assert_eq!(addresses, [Some(address(0)), Some(address(MAX_SENDERS))]);
    }

    #[test]
    fn the_rate_follows_the_last_minutes_and_an_empty_batch_is_not_heard() {
        let mut state = State::default();
        (0..30).for_each(|second| state.add(address(0), None, 10, at(second)));
        assert_eq!(state.reports(at(30))[0].events_per_second, 10.0);
        (30..630).for_each(|second| state.add(address(0), None, 2, at(second)));
        assert_eq!(state.reports(at(630))[0].events_per_second, 2.0);
        assert_eq!(state.reports(at(840))[0].events_per_second, 0.25);
        state.add(address(0), None, 0, at(899));
        let silent = &state.reports(at(900))[0];
        assert_eq!((silent.events_per_second, silent.silent_seconds), (0.0, 271));
    }

    #[test]
    fn only_a_host_name_is_kept() {
        assert!(ClaimedHostname::new(b"web-7.example.com").is_some());
        for text in [&b""[..], b"a b", b"a\x1b[2J", b"a): 1 event", b"\xff", &[b'a'; 254]] {
            assert!(ClaimedHostname::new(text).is_none(), "{text:?}");
        }
    }
}
