//! Detects a duplicate message, which a sender sends again because the ack was lost or late.
//!
//! A resend has the same sender and the same bytes, including tag and chunk id, and comes on another connection. When
//! in doubt, both messages are kept.
//!
//! If the id is a hash of the entries, equal bytes may be another chunk. Such a message is therefore a resend only of
//! an original whose ack can never be written, and only once. So no more copies are acknowledged than are stored.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use twox_hash::{XxHash3_64, XxHash3_128};

use crate::event::Receipt;
use crate::net::forward::IdKind;

/// Messages are remembered in two generations. The older one is dropped when the newer is this large or this old.
const GENERATION_SIZE: usize = 50_000;
/// This is much longer than Fluentd's default `ack_response_timeout` of 190 s.
const GENERATION_AGE: Duration = Duration::from_secs(600);

pub type Fingerprint = u128;

#[derive(Clone)]
enum Seen {
    /// The number of the connection on which the message last arrived.
    On(u64),
    /// The message arrived twice on one connection, so this sender does send identical messages on purpose.
    Repeatedly,
    /// The id is a hash, and the ack has not been written. This holds the `is_disconnected` of the message's connection.
    Unanswered(Arc<AtomicBool>),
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
    is_disconnected: Arc<AtomicBool>,
}

pub enum Arrival {
    /// The message must be emitted.
    New(Option<Original>),
    Resend,
}

/// A message that is not acknowledged yet. If this is dropped unconfirmed, the message is forgotten and its resends fail.
pub struct Original {
    recent: Arc<Mutex<RecentMessages>>,
    fingerprint: Fingerprint,
    is_settled: bool,
    /// If the id is a hash, the `is_disconnected` of the message's connection.
    is_disconnected: Option<Arc<AtomicBool>>,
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
        ResendDetector {
            recent: Arc::clone(&self.recent),
            identity,
            connection: recent.connections,
            is_disconnected: Arc::default(),
        }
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

    /// Records that no further ack can be written to this connection. A sender that has only closed its own half can
    /// still read acks.
    pub fn note_disconnected(&self) {
        self.is_disconnected.store(true, Ordering::Relaxed);
    }

    /// For a resend, a part of `receipt` is held until the original message is settled.
    pub fn classify(&self, fingerprint: Fingerprint, id_kind: IdKind, receipt: &Receipt, now: Instant) -> Arrival {
        let mut recent = self.recent.lock();
        recent.age(now);
        match recent.newer.get(&fingerprint).or(recent.older.get(&fingerprint)).cloned() {
            Some(Seen::On(connection)) if connection != self.connection => {
                recent.newer.insert(fingerprint, Seen::On(self.connection));
                recent.follow_original(fingerprint, receipt)
            }
            Some(Seen::On(_) | Seen::Repeatedly) => {
                recent.newer.insert(fingerprint, Seen::Repeatedly);
                Arrival::New(None)
            }
            Some(Seen::Unanswered(is_disconnected)) if is_disconnected.load(Ordering::Relaxed) => {
                recent.forget(fingerprint);
                recent.follow_original(fingerprint, receipt)
            }
            Some(Seen::Unanswered(_)) => Arrival::New(None),
            None if recent.unsettled.len() >= GENERATION_SIZE || recent.unsettled.contains_key(&fingerprint) => {
                Arrival::New(None)
            }
            None => {
                let is_disconnected = (id_kind == IdKind::ContentHash).then(|| Arc::clone(&self.is_disconnected));
                let seen = is_disconnected.clone().map_or(Seen::On(self.connection), Seen::Unanswered);
                recent.newer.insert(fingerprint, seen);
                recent.unsettled.insert(fingerprint, Vec::new());
                let recent = Arc::clone(&self.recent);
                Arrival::New(Some(Original { recent, fingerprint, is_settled: false, is_disconnected }))
            }
        }
    }
}

impl RecentMessages {
    fn follow_original(&mut self, fingerprint: Fingerprint, receipt: &Receipt) -> Arrival {
        if let Some(waiting) = self.unsettled.get_mut(&fingerprint) {
            waiting.push(receipt.split());
        }
        Arrival::Resend
    }

    fn forget(&mut self, fingerprint: Fingerprint) {
        self.newer.remove(&fingerprint);
        self.older.remove(&fingerprint);
    }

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
    /// Records that the message is settled. It must then be kept until the write of its ack has ended.
    pub fn confirm(&mut self) {
        if !std::mem::replace(&mut self.is_settled, true) {
            let waiting = self.recent.lock().unsettled.remove(&self.fingerprint);
            waiting.into_iter().flatten().for_each(Receipt::settle);
        }
    }
}

impl Drop for Original {
    fn drop(&mut self) {
        if !self.is_settled {
            let mut recent = self.recent.lock();
            recent.unsettled.remove(&self.fingerprint);
            recent.forget(self.fingerprint);
        } else if self.is_disconnected.as_ref().is_some_and(|flag| !flag.load(Ordering::Relaxed)) {
            self.recent.lock().forget(self.fingerprint);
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
            sender.classify(sender.fingerprint(message), IdKind::Unique, &Receipt::issue(Guarantee::Buffered).0, now)
        else {
            return false;
        };
        original.into_iter().for_each(|mut original| original.confirm());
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
            let Arrival::New(Some(mut original)) =
                first.classify(first.fingerprint(b"a"), IdKind::Unique, &receipt, now)
            else {
                panic!("not new")
            };
            assert!(matches!(
                second.classify(second.fingerprint(b"a"), IdKind::Unique, &receipt, now),
                Arrival::Resend
            ));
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

    fn classify_hashed(sender: &ResendDetector) -> Arrival {
        let (receipt, _) = Receipt::issue(Guarantee::Buffered);
        sender.classify(sender.fingerprint(b"a"), IdKind::ContentHash, &receipt, Instant::now())
    }

    #[test]
    fn a_hashed_id_makes_one_resend_and_only_of_a_stored_message_whose_ack_was_never_written() {
        for (steps, is_resend) in [
            (&[][..], false),
            (&["settle"], false),
            (&["settle", "drop"], false),
            (&["settle", "drop", "disconnect"], false),
            (&["disconnect", "drop"], false),
            (&["disconnect"], true),
            (&["settle", "disconnect", "drop"], true),
        ] {
            let resends = Resends::default();
            let [first, second, third] = [(); 3].map(|()| resends.connect(ADDRESS.into(), b""));
            let Arrival::New(mut original) = classify_hashed(&first) else { panic!("not new") };
            for &step in steps {
                match step {
                    "settle" => original.as_mut().unwrap().confirm(),
                    "disconnect" => first.note_disconnected(),
                    _ => drop(original.take()),
                }
            }
            assert_eq!(matches!(classify_hashed(&second), Arrival::Resend), is_resend, "{steps:?}");
            assert!(matches!(classify_hashed(&third), Arrival::New(_)), "{steps:?}");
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
