//! Detects a duplicate message, which a sender sends again because the ack was lost or late.
//!
//! A resend has the same sender and the same bytes, including tag and chunk id, and comes on another connection. The
//! chunk id alone is not enough, since Fluent Bit uses a hash of the entries as the id. When in doubt, both messages
//! are kept.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use twox_hash::{XxHash3_64, XxHash3_128};

use crate::event::Receipt;

/// Messages are remembered in two generations. The older one is dropped when the newer is this large or this old.
const GENERATION_SIZE: usize = 50_000;
/// This is much longer than Fluentd's default `ack_response_timeout` of 190 s.
const GENERATION_AGE: Duration = Duration::from_secs(600);

pub type Fingerprint = u128;

#[derive(Clone, Copy, PartialEq)]
enum Seen {
    /// The number of the connection on which the message last arrived.
    On(u64),
    /// The message arrived twice on one connection, so this sender does send identical messages on purpose.
    Repeatedly,
}

pub struct Resends {
    seed: u64,
    recent: Arc<Mutex<RecentMessages>>,
}

#[derive(Default)]
struct RecentMessages {
    connections: u64,
    newer: HashMap<Fingerprint, Seen>,
    older: HashMap<Fingerprint, Seen>,
    newer_since: Option<Instant>,
    /// The messages that are not settled yet, with a receipt for each resend that waits for them.
    unsettled: HashMap<Fingerprint, Vec<Receipt>>,
}

/// Classifies the messages of one connection.
pub struct ResendDetector {
    recent: Arc<Mutex<RecentMessages>>,
    identity: u64,
    connection: u64,
}

pub enum Arrival {
    /// The message must be emitted.
    New(Option<Original>),
    Resend,
}

/// A message that is not settled yet. If this is dropped unconfirmed, the message is forgotten and its resends fail.
pub struct Original {
    recent: Arc<Mutex<RecentMessages>>,
    fingerprint: Fingerprint,
    is_settled: bool,
}

impl Default for Resends {
    fn default() -> Self {
        Self { seed: fastrand::u64(..), recent: Arc::default() }
    }
}

impl Resends {
    /// `name` is from the handshake, and distinguishes senders that share an address.
    pub fn connect(&self, address: IpAddr, name: &[u8]) -> ResendDetector {
        let host = XxHash3_64::oneshot_with_seed(self.seed, address.to_string().as_bytes());
        let identity = XxHash3_64::oneshot_with_seed(host, name);
        let mut recent = self.recent.lock();
        recent.connections += 1;
        ResendDetector { recent: Arc::clone(&self.recent), identity, connection: recent.connections }
    }
}

impl ResendDetector {
    pub fn fingerprint(&self, message: &[u8]) -> Fingerprint {
        XxHash3_128::oneshot_with_seed(self.identity, message)
    }

    /// Gives the same fingerprint for a message that arrives in parts.
    pub fn hasher(&self) -> XxHash3_128 {
        XxHash3_128::with_seed(self.identity)
    }

    /// For a resend, a part of `receipt` is held until the original message is settled.
    pub fn classify(&self, fingerprint: Fingerprint, receipt: &Receipt, now: Instant) -> Arrival {
        let here = Seen::On(self.connection);
        let mut recent = self.recent.lock();
        recent.age(now);
        match recent.newer.get(&fingerprint).or(recent.older.get(&fingerprint)).copied() {
            Some(seen) if seen == here || seen == Seen::Repeatedly => {
                recent.newer.insert(fingerprint, Seen::Repeatedly);
                Arrival::New(None)
            }
            Some(_) => {
                recent.newer.insert(fingerprint, here);
                if let Some(waiting) = recent.unsettled.get_mut(&fingerprint) {
                    waiting.push(receipt.split());
                }
                Arrival::Resend
            }
            None if recent.unsettled.len() >= GENERATION_SIZE || recent.unsettled.contains_key(&fingerprint) => {
                Arrival::New(None)
            }
            None => {
                recent.newer.insert(fingerprint, here);
                recent.unsettled.insert(fingerprint, Vec::new());
                Arrival::New(Some(Original { recent: Arc::clone(&self.recent), fingerprint, is_settled: false }))
            }
        }
    }
}

impl RecentMessages {
    fn age(&mut self, now: Instant) {
        let age = now.saturating_duration_since(*self.newer_since.get_or_insert(now));
        if age >= GENERATION_AGE || self.newer.len() >= GENERATION_SIZE {
            let newer = std::mem::take(&mut self.newer);
            self.older = if age < 2 * GENERATION_AGE { newer } else { HashMap::new() };
            self.newer_since = Some(now);
        }
    }
}

impl Original {
    pub fn confirm(mut self) {
        self.is_settled = true;
    }
}

impl Drop for Original {
    fn drop(&mut self) {
        let mut recent = self.recent.lock();
        let waiting = recent.unsettled.remove(&self.fingerprint).unwrap_or_default();
        if self.is_settled {
            waiting.into_iter().for_each(Receipt::settle);
        } else {
            recent.newer.remove(&self.fingerprint);
            recent.older.remove(&self.fingerprint);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Guarantee, Outcome};

    const ADDRESS: [u8; 4] = [127, 0, 0, 1];

    fn is_stored(sender: &ResendDetector, message: &[u8], now: Instant) -> bool {
        let Arrival::New(original) =
            sender.classify(sender.fingerprint(message), &Receipt::issue(Guarantee::Buffered).0, now)
        else {
            return false;
        };
        original.into_iter().for_each(Original::confirm);
        true
    }

    #[test]
    fn only_the_same_bytes_from_the_same_sender_are_a_resend() {
        let (resends, now) = (Resends::default(), Instant::now());
        let stores = |address: [u8; 4], name, message| is_stored(&resends.connect(address.into(), name), message, now);
        assert!(stores(ADDRESS, b"web1", b"a"));
        assert!(stores(ADDRESS, b"web1", b"b") && stores(ADDRESS, b"web2", b"a"));
        assert!(stores([127, 0, 0, 2], b"web1", b"a"));
        assert!(!stores(ADDRESS, b"web1", b"a") && !stores(ADDRESS, b"web1", b"a"));
    }

    #[test]
    fn what_one_connection_repeats_is_always_kept() {
        let (resends, now) = (Resends::default(), Instant::now());
        let [first, second] = [(); 2].map(|()| resends.connect(ADDRESS.into(), b""));
        assert_eq!([&first, &second, &second, &first].map(|on| is_stored(on, b"a", now)), [true, false, true, true]);
    }

    #[test]
    fn a_resend_shares_the_fate_of_an_original_that_is_not_safe_yet() {
        for outcome in [Outcome::Settled, Outcome::Failed] {
            let (resends, now) = (Resends::default(), Instant::now());
            let [first, second, third] = [(); 3].map(|()| resends.connect(ADDRESS.into(), b""));
            let (receipt, claim) = Receipt::issue(Guarantee::Buffered);
            let Arrival::New(Some(original)) = first.classify(first.fingerprint(b"a"), &receipt, now) else {
                panic!("not new")
            };
            assert!(matches!(second.classify(second.fingerprint(b"a"), &receipt, now), Arrival::Resend));
            receipt.settle();
            assert_eq!(claim.outcome(), None);
            if outcome == Outcome::Settled {
                original.confirm()
            } else {
                drop(original)
            }
            assert_eq!((claim.outcome(), is_stored(&third, b"a", now)), (Some(outcome), outcome == Outcome::Failed));
        }
    }

    #[test]
    fn the_memory_is_bounded_in_age_and_size() {
        let (resends, start) = (Resends::default(), Instant::now());
        let stores = |message: usize, generations: u32| {
            let sender = resends.connect(ADDRESS.into(), b"");
            is_stored(&sender, &message.to_le_bytes(), start + generations * GENERATION_AGE)
        };
        assert_eq!([stores(0, 0), stores(0, 1), stores(0, 3)], [true, false, true]);
        assert!((1..=2 * GENERATION_SIZE).all(|message| stores(message, 3)));
        assert_eq!([stores(GENERATION_SIZE, 3), stores(0, 3)], [false, true]);
    }
}
