//! Recognises a message that is sent again because its ack was lost or late.
//!
//! A resend has the same sender and the same bytes (tag and id among them), and comes on another connection. The id
//! alone proves nothing, since Fluent Bit's is a hash of the entries. In doubt, both messages are kept.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use twox_hash::{XxHash3_64, XxHash3_128};

use crate::event::Receipt;

/// Messages are remembered in two generations. The older one is dropped when the newer is this large or this old.
const GENERATION_SIZE: usize = 50_000;
/// Well beyond Fluentd's `ack_response_timeout`, 190 s.
const GENERATION_AGE: Duration = Duration::from_secs(600);

type Fingerprint = u128;

#[derive(Clone, Copy, PartialEq)]
enum Seen {
    /// The connection that brought it last.
    On(u64),
    /// One connection brought it twice, so this sender does say the same thing again.
    Repeatedly,
}

pub struct Resends {
    seed: u64,
    memory: Arc<Mutex<Memory>>,
}

#[derive(Default)]
struct Memory {
    connections: u64,
    newer: HashMap<Fingerprint, Seen>,
    older: HashMap<Fingerprint, Seen>,
    newer_since: Option<Instant>,
    /// The messages that are not safe yet, with a receipt for each resend that waits for them.
    unsettled: HashMap<Fingerprint, Vec<Receipt>>,
}

/// One connection's access to the memory.
pub struct Sender {
    memory: Arc<Mutex<Memory>>,
    identity: u64,
    connection: u64,
}

pub enum Arrival {
    /// To be stored.
    New(Option<Original>),
    Resend,
}

/// A message on its way into the buffers. If this is dropped unconfirmed, its resends fail and it is forgotten.
pub struct Original {
    memory: Arc<Mutex<Memory>>,
    fingerprint: Fingerprint,
    is_safe: bool,
}

impl Default for Resends {
    fn default() -> Self {
        Self { seed: fastrand::u64(..), memory: Arc::default() }
    }
}

impl Resends {
    /// `name` is from the handshake, and tells apart senders behind one address.
    pub fn connect(&self, address: IpAddr, name: &[u8]) -> Sender {
        let host = XxHash3_64::oneshot_with_seed(self.seed, address.to_string().as_bytes());
        let identity = XxHash3_64::oneshot_with_seed(host, name);
        let mut memory = self.memory.lock();
        memory.connections += 1;
        Sender { memory: Arc::clone(&self.memory), identity, connection: memory.connections }
    }
}

impl Sender {
    /// For a resend, `receipt` is not settled before the original is safe.
    pub fn classify(&self, message: &[u8], receipt: &Receipt, now: Instant) -> Arrival {
        let (fingerprint, here) = (XxHash3_128::oneshot_with_seed(self.identity, message), Seen::On(self.connection));
        let mut memory = self.memory.lock();
        memory.age(now);
        match memory.newer.get(&fingerprint).or(memory.older.get(&fingerprint)).copied() {
            Some(seen) if seen == here || seen == Seen::Repeatedly => {
                memory.newer.insert(fingerprint, Seen::Repeatedly);
                Arrival::New(None)
            }
            Some(_) => {
                memory.newer.insert(fingerprint, here);
                if let Some(waiting) = memory.unsettled.get_mut(&fingerprint) {
                    waiting.push(receipt.split());
                }
                Arrival::Resend
            }
            None if memory.unsettled.len() >= GENERATION_SIZE || memory.unsettled.contains_key(&fingerprint) => {
                Arrival::New(None)
            }
            None => {
                memory.newer.insert(fingerprint, here);
                memory.unsettled.insert(fingerprint, Vec::new());
                Arrival::New(Some(Original { memory: Arc::clone(&self.memory), fingerprint, is_safe: false }))
            }
        }
    }
}

impl Memory {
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
        self.is_safe = true;
    }
}

impl Drop for Original {
    fn drop(&mut self) {
        let mut memory = self.memory.lock();
        let waiting = memory.unsettled.remove(&self.fingerprint).unwrap_or_default();
        if self.is_safe {
            waiting.into_iter().for_each(Receipt::settle);
        } else {
            memory.newer.remove(&self.fingerprint);
            memory.older.remove(&self.fingerprint);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Guarantee, Outcome};

    const ADDRESS: [u8; 4] = [127, 0, 0, 1];

    fn is_stored(sender: &Sender, message: &[u8], now: Instant) -> bool {
        let Arrival::New(original) = sender.classify(message, &Receipt::issue(Guarantee::Buffered).0, now) else {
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
            let Arrival::New(Some(original)) = first.classify(b"a", &receipt, now) else { panic!("not new") };
            assert!(matches!(second.classify(b"a", &receipt, now), Arrival::Resend));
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
